package store

import (
	"os"
	"path/filepath"
)

// membersDir holds a state folder for each member of a server's organisations.
const membersDir = "hutch-members"

// Member returns the state folder of one, which need not exist.
func (s *Store) Member(id string) *Store { return &Store{filepath.Join(s.Root(), membersDir, id)} }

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
func (s *Store) AllFolders() []Folder {
	folders := (&Store{s.Root()}).Folders()
	for _, id := range s.Members() {
		folders = append(folders, s.Member(id).Folders()...)
	}
	return folders
}
