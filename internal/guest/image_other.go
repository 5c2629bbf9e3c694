//go:build !linux

package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"syscall"

	"github.com/hutch/hutch/internal/link"
)

// people has only the guest's own account: images and containers are Linux's.
type people struct {
	ownKill func(int, syscall.Signal) error
}

func newPeople(options Options) *people { return &people{ownKill: options.Kill} }

func (*people) find(user string) (link.Account, error) {
	if user != "" {
		return link.Account{}, errOneAccount
	}
	return link.Account{}, nil
}

func (*people) asUsual(do func() error) error { return do() }
func (*people) giveBack()                     {}

func unsupported(what string) error {
	return fmt.Errorf("%s on %s: %w", what, runtime.GOOS, errors.ErrUnsupported)
}

func (*guest) moveIn(setup link.Setup) error {
	if setup.Account != nil {
		return unsupported("fit out an image")
	}
	return nil
}

// look is for a keeper that does not share the guest's kernel, and here each does.
func (*guest) look(*link.Channel, link.Frame) error {
	return unsupported("look at processes from inside")
}

// listening has nothing to publish: the ports are the host's own.
func (*guest) listening() []uint16 { return nil }

func (c *children) expectThreads(threads int64) error { return c.limitThreads(threads) }

// limitThreads cannot count the sandbox's apart from the user's others.
func (*children) limitThreads(threads int64) error {
	if threads != 0 {
		return unsupported("limit threads from inside")
	}
	return nil
}

func appendFile(out *os.File, path string) error {
	body, err := os.Open(path)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(out, body)
	return err
}
