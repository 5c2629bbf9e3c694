package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	// buildTarget is in multiples of the same build outside.
	buildTarget = 1.05
	buildPairs  = 5
)

func benchBuild(ctx context.Context, l lab) error {
	var all []*series
	for _, way := range []struct {
		name    string
		sandbox []string
	}{{"outside", nil}, {"inside", []string{l.program("hutch"), "run", "--"}}} {
		p, err := l.newProject(ctx)
		if err != nil {
			return err
		}
		// Inside, this path is in the private home, where Go keeps its cache by default.
		cache := filepath.Join(filepath.Dir(p.dir), "home", "cache")
		run := func(argv ...string) (time.Duration, error) { return p.time(ctx, slices.Concat(way.sandbox, argv)) }
		all = append(all, &series{name: way.name, once: func() (time.Duration, error) {
			syncDisks()
			took, err := run("env", "GOCACHE="+cache, "CGO_ENABLED=0", "GOTOOLCHAIN=local", "go", "build", "std")
			if err != nil {
				return 0, err
			}
			// This fails if nothing was built, and makes the next build cold.
			if _, err := run("rm", "-r", cache); err != nil {
				return 0, err
			}
			fmt.Fprintf(os.Stderr, "%s: %.1f s\n", way.name, took.Seconds())
			return took, nil
		}})
	}
	if err := interleave(all, buildPairs, 0, 1); err != nil {
		return err
	}
	return report(all, all[0], all[1], buildTarget)
}
