//go:build linux

package native

import (
	"fmt"
	"sync"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

// sight looks in from outside, and asks the guest nothing.
type sight struct {
	guestPID int
	opening  sync.Once
	proc     procs.Mount
}

func (s *sight) inside(path string) string { return fmt.Sprintf("/proc/%d/root%s", s.guestPID, path) }

// close follows the guest's death, after which its pid may soon be another's.
func (s *sight) close() {
	s.opening.Do(func() {})
	s.proc.Close()
}

// Processes is empty once the guest has gone.
func (s *sight) Processes() *procs.Table {
	s.opening.Do(func() { s.proc, _ = procs.Open(s.inside("/proc")) })
	return &procs.Table{Source: s.proc}
}

func (s *sight) Space(dirs ...string) []link.Space {
	spaces := make([]link.Space, len(dirs))
	for i, dir := range dirs {
		spaces[i].Used, spaces[i].Free, spaces[i].Known = procs.Space(s.inside(dir))
	}
	return spaces
}
