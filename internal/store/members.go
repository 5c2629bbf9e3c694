package store

import (
	"os"
	"path/filepath"
)

const (
	// membersDir holds a state folder for each member of a server's organisations.
	membersDir = "hutch-members"
	// cappedFile, in one of those, only words refusals. The server enforces the ceiling.
	cappedFile = "hosts-capped"
)

// Member returns the state folder of one, which need not exist, or for "" the Root.
func (s *Store) Member(id string) *Store {
	if id == "" {
		return &Store{s.Root()}
	}
	return &Store{filepath.Join(s.Root(), membersDir, filepath.Clean("/"+id))}
}

// MemberID is "" for the Root.
func (s *Store) MemberID() string {
	if s.Dir == s.Root() {
		return ""
	}
	return filepath.Base(s.Dir)
}

// Members lists the ids of those that have one.
func (s *Store) Members() (ids []string) {
	entries, _ := os.ReadDir(filepath.Join(s.Root(), membersDir))
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids
}

// Root is Dir, or for a member's the server's own. It has what they share: settings, images, slots and the operator's secrets.
func (s *Store) Root() string {
	if parent := filepath.Dir(s.Dir); filepath.Base(parent) == membersDir {
		return filepath.Dir(parent)
	}
	return s.Dir
}

// AllFolders lists the Folders of the Root and of every member.
func (s *Store) AllFolders() (folders []Folder) {
	for _, id := range append(s.Members(), "") {
		folders = append(folders, s.Member(id).Folders()...)
	}
	return folders
}

// CapHosts records whether a member's ceiling keeps them from allowing a host.
func (s *Store) CapHosts(capped bool) error {
	if path := filepath.Join(s.Dir, cappedFile); capped {
		return os.WriteFile(path, nil, 0o600)
	} else if s.HostsAreCapped() {
		return os.Remove(path)
	}
	return nil
}

// HostsAreCapped reports what CapHosts has recorded.
func (s *Store) HostsAreCapped() bool {
	_, err := os.Lstat(filepath.Join(s.Dir, cappedFile))
	return err == nil
}
