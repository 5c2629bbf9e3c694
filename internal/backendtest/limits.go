package backendtest

import (
	"testing"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

var limitChecks = []check{
	{"ACrowdIsStopped", func(t *testing.T, f *fixture) {
		// The crowd is well over the limit and the guest's own threads. Where a watcher enforces that, it needs time to look.
		out, err := f.try(hutch.Policy{Pids: "64"}, nil, "crowd", "150", "90s")
		testkit.Check(t, err)
		contains(t, out.stdout, "began")
		if out.Status == 0 {
			t.Error("150 threads have lasted under a limit of 64")
		}
		f.can(hutch.Policy{Pids: "2000"}, "crowd", "150", "0s")
	}},
}
