package guest

import (
	"syscall"

	"github.com/hutch/hutch/internal/link"
)

func (*people) isStranger(link.Account) bool { return false }

func (*people) dress(*launch, link.Account, *streams) (done func(), err error) { return func() {}, nil }

func (p *people) kill(pid int, signal syscall.Signal) error {
	if p.ownKill != nil {
		return p.ownKill(pid, signal)
	}
	return syscall.Kill(pid, signal)
}

func (*guest) fitImage(_, env []string, _ link.Account) []string { return env }

func (*guest) hits() *link.Hits { return nil }
