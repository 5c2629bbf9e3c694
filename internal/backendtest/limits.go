package backendtest

import (
	"strings"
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
		if out.Status == 0 || out.Limit != "pids" && !strings.Contains(out.stderr, "failed to create new OS thread") && !strings.Contains(out.stderr, "fork/exec") {
			t.Errorf("under a limit of 64, 150 threads ended with the status %d, the limit %q and: %.300s", out.Status, out.Limit, out.stderr)
		}
		f.can(hutch.Policy{Pids: "2000"}, "crowd", "150", "0s")
	}},
}
