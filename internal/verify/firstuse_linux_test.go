package verify

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/testkit"
)

func TestMain(m *testing.M) { os.Exit(testkit.Main(m)) }

// unproven is a real wall that has yet to be proved. With a gap, it also lets that folder be read.
type unproven struct {
	backend.InPlace
	gap    string
	starts *int
}

func (unproven) Traits() backend.Traits { return backend.Traits{Unproven: true} }

func (u unproven) Start(ctx context.Context, plan backend.Plan) (backend.Wall, error) {
	if *u.starts++; u.gap != "" {
		plan.Mounts = append(plan.Mounts, backend.Mount{Kind: backend.Shared, Source: u.gap, Target: u.gap})
	}
	return u.InPlace.Start(ctx, plan)
}

func TestAnUnprovenBackendIsTriedOnceAndRefusedIfItLeaks(t *testing.T) {
	program := testkit.Hutch(t)
	t.Setenv("HOME", testkit.TempDir(t))
	t.Setenv("PATH", filepath.Dir(testkit.Require(t, "git", "install git")))
	state, err := store.Open(testkit.TempDir(t))
	testkit.Check(t, err)
	host, starts := keeper.NewHost(state, program, FirstUse), 0
	use := func(gap, name string) error {
		host.Local, host.Backends["new"] = []string{"new"}, unproven{host.Backends["landlock"].(backend.InPlace), gap, &starts}
		starts = 0
		_, err := keeper.Run(t.Context(), host, policy.Policy{Backend: name, Workspace: "private"}, keeper.Command{Args: []string{"true"}, Notify: func(string) {}})
		return err
	}
	for range 2 {
		if err := use(fixturesFolder, ""); err == nil || !strings.Contains(err.Error(), `"read a file that is not shared" succeeds`) {
			t.Fatalf("a wall with a gap gave %v", err)
		}
	}
	if err := use(fixturesFolder, "native"); err != nil || starts > 0 {
		t.Errorf("another backend gave %v after %d starts", err, starts)
	}
	if err := use("", ""); err != nil || starts < 2 {
		t.Fatalf("a sound wall gave %v after %d starts", err, starts)
	}
	if err := use("", "new"); err != nil || starts != 1 {
		t.Errorf("its second use gave %v after %d starts", err, starts)
	}
	testkit.Check(t, os.Chtimes(host.Program, time.Time{}, time.Now()))
	if use(fixturesFolder, "") == nil {
		t.Error("a new build was not tried again")
	}
	if host.Probe("new") == nil {
		t.Error("git's sandbox needs no proof")
	}
}
