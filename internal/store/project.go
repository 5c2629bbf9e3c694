package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hutch/hutch/internal/hostpath"
)

// Project is what hutch remembers of one workspace between runs.
type Project struct {
	Versioned
	Path hostpath.Name `json:"path"`
	// Masked lists the files that were ever masked, so that no sandbox can
	// unmask one for the next run. Announced are those that the user was told of.
	Masked    []hostpath.Name `json:"masked,omitempty"`
	Announced []hostpath.Name `json:"announced,omitempty"`
	// Tracked lists the .env* files that git tracked before the first run.
	Tracked []hostpath.Name `json:"tracked,omitempty"`
	// Vouched lists the folders elsewhere that the project's .git is known to lead to.
	Vouched []hostpath.Name `json:"vouched,omitempty"`
	// Remotes are the URLs of its remote from before any sandbox could write it, or as the user has approved them.
	Remotes []string `json:"remotes,omitempty"`
	// Seeded says, by group and file, which version was last put in the home.
	Seeded map[string]map[string]string `json:"seeded,omitempty"`
}

// SharedVaultFile is where the shared vault of this name is.
func (s *Store) SharedVaultFile(name string) string {
	return filepath.Join(s.Dir, "vault", "shared", key(name)+".json")
}

// ProjectDir holds a project's private home and its other folders.
func (s *Store) ProjectDir(path string) string { return filepath.Join(s.Dir, "projects", key(path)) }

// Project returns what is known of the workspace at path, which may be nothing.
func (s *Store) Project(path string) (*Project, error) {
	project := &Project{Path: hostpath.Name(path)}
	err := Read(filepath.Join(s.ProjectDir(path), "project.json"), project)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return project, err
}

// UpdateProject calls change under a lock, and saves the project if it returns true.
func (s *Store) UpdateProject(path string, change func(*Project) bool) error {
	held, err := lock(s.ProjectDir(path), true)
	if err != nil {
		return err
	}
	defer held.Close()
	project, err := s.Project(path)
	if err != nil || !change(project) {
		return err
	}
	return Write(filepath.Join(s.ProjectDir(path), "project.json"), project)
}

type writtenList struct {
	Versioned
	Paths []hostpath.Name `json:"paths"`
}

func (s *Store) writtenFile() string { return filepath.Join(s.Root(), "projects", "written.json") }

// Written lists the host's folders that a sandbox has been able to write.
func (s *Store) Written() ([]string, error) {
	var list writtenList
	err := Read(s.writtenFile(), &list)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return hostpath.Strings(list.Paths), err
}

// AddWritten adds to Written, and forgets the folders that are gone.
func (s *Store) AddWritten(dirs []string) error {
	held, err := lock(filepath.Dir(s.writtenFile()), true)
	if err != nil {
		return err
	}
	defer held.Close()
	known, err := s.Written()
	if err != nil {
		return err
	}
	known = slices.DeleteFunc(known, func(dir string) bool {
		_, err := os.Lstat(dir)
		return errors.Is(err, fs.ErrNotExist)
	})
	return Write(s.writtenFile(), &writtenList{Paths: hostpath.Names(append(known, dirs...))})
}

// ForgetProject removes the private home, and all else that is kept, of a project that is about to be deleted.
func (s *Store) ForgetProject(path string) error { return removeAll(s.ProjectDir(path)) }
