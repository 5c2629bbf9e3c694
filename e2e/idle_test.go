//go:build linux

package e2e

import (
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

func TestASocketThatAppearsWhileNothingRunsIsCoveredForTheNextCommand(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box", "-C", ".")
	for _, state := range []string{"wake", "sleep"} {
		u.must(state, "box")
		testkit.Serve(t, "unix", u.abs(state), testkit.Greet)
		u.outside("test -S " + state)
		testkit.Eventually(t, "the socket is covered from a command's start", func() bool {
			time.Sleep(1500 * time.Millisecond) // a new socket has a second
			return u.in("box", "test -f "+state+" && echo covered; true") == "covered"
		})
	}
}
