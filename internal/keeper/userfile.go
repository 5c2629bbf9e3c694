package keeper

import (
	"bytes"
	"fmt"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/store"
)

// userFile is config.toml as it was read. It needs no trust until a sandbox can write it, as one in a
// repository of dotfiles can. Then it is pinned as it was, and each change must be approved.
type userFile struct {
	path    string
	content []byte
}

func (f userFile) within(dirs []string) bool { return hostpath.LeadsInto(f.path, dirs) }

// pinned returns the content that is approved. That is its own if no sandbox has been able to write it.
func (f userFile) pinned(s *store.Store, written []string) ([]byte, error) {
	approval, err := s.Approval(f.path)
	if err != nil || approval.Trusted || f.within(written) {
		return approval.Content, err
	}
	return f.content, nil
}

func (f userFile) check(s *store.Store, written []string) error {
	pinned, err := f.pinned(s, written)
	if err == nil && !bytes.Equal(pinned, f.content) {
		return hint.Because(hint.Untrusted, fmt.Errorf("%s has changed, and a sandbox has been able to write it", f.path), "`hutch trust` shows what has changed, and approves it")
	}
	return err
}

func (f userFile) pin(s *store.Store) error {
	return s.UpdateApproval(f.path, func(a *store.Approval) error {
		a.Trusted, a.Content = true, f.content
		return nil
	})
}
