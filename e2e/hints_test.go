//go:build linux

package e2e

import (
	"net"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func TestARunMovesATakenPortThatOnlyAFileNames(t *testing.T) {
	u := newUser(t)
	_, taken, _ := net.SplitHostPort(testkit.Serve(t, "tcp", "127.0.0.1:0", testkit.Greet))
	moved := u.call("run", "--policy", u.write("~/ports.toml", "publish = ["+taken+"]"), "true")
	equal(t, moved.status, 0)
	contains(t, moved.stderr, "port "+taken+" cannot be used, so")
	contains(t, u.call("run", "-p", taken, "true").stderr, "address already in use")
}

func TestHintsFitALastingSandbox(t *testing.T) {
	u := newOwner(t)
	u.needs("curl", "curl")
	contains(t, u.call("create", "box", "--agent", "claude", "--deny", "bad.test").stderr, "hutch secret set ANTHROPIC_API_KEY")
	contains(t, u.call("exec", "box", "curl", "-s", "http://docs.test").stderr, "to allow it: hutch allow box docs.test")
	contains(t, u.call("allow", "box", "bad.test").stderr, "hutch set box --reset deny")
	u.must("set", "box", "--reset", "deny", "--deny", "worse.test")
	u.must("allow", "box", "bad.test")
	contains(t, u.call("allow", "box", "worse.test").stderr, "stays refused")
}

func TestDiscardTakesSeveralNames(t *testing.T) {
	u := newRepository(t)
	for _, name := range []string{"one", "two", "kept"} {
		u.must("run", "--copy", "--name", name, "touch", name)
	}
	u.must("discard", "one", "two")
	listed := u.must("ls")
	contains(t, listed, "kept")
	lacks(t, listed, "one ", "two ")
}

func TestAPlanThatDidNothingSuggestsNoMerge(t *testing.T) {
	u := newRepository(t)
	said := u.call("plan", "batch", "-i", "a", "false").stderr
	contains(t, said, "no task's work", "--retry")
	lacks(t, said, "hutch merge")
	contains(t, u.call("plan", "batch", "-i", "made", "touch", "{}").stderr, "hutch merge")
}
