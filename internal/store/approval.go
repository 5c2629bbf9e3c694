package store

import (
	"errors"
	"io/fs"
	"path/filepath"
)

// Approval is what the user has granted one project, where no sandbox can change it.
type Approval struct {
	Versioned
	// Trusted means that its hutch.toml may hold Content. Inputs has the hashes of the certificate files that this names.
	Trusted bool              `json:"trusted,omitempty"`
	Content []byte            `json:"content,omitempty"`
	Inputs  map[string]string `json:"inputs,omitempty"`
	// Allowed are the rules of `hutch allow --always`.
	Allowed []string `json:"allowed,omitempty"`
}

func (s *Store) approvalFile(project string) string {
	return filepath.Join(s.ProjectDir(project), "approval.json")
}

// Approval returns that of the project at a real path, which may be empty.
func (s *Store) Approval(project string) (a Approval, err error) {
	if err = Read(s.approvalFile(project), &a); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return a, err
}

// UpdateApproval calls change under a lock, and saves the result unless it fails.
func (s *Store) UpdateApproval(project string, change func(*Approval) error) error {
	held, err := lock(s.ProjectDir(project), true)
	if err != nil {
		return err
	}
	defer held.Close()
	a, err := s.Approval(project)
	if err == nil {
		err = change(&a)
	}
	if err != nil {
		return err
	}
	return WriteDurably(s.approvalFile(project), &a)
}
