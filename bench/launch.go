package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// launch builds a lab and runs this program again in it, isolated.
func launch(ctx context.Context, chosen []benchmark) error {
	// Not /tmp, where codex refuses to keep its state.
	dir, err := os.MkdirTemp("/var/tmp", "hutch-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	l := lab{dir}
	// bench too: `go run` leaves its own copy where only the caller can reach it.
	if err := l.build(ctx, "cmd/hutch", "cmd/hutchd", "bench"); err != nil {
		return err
	}
	var names []string
	for _, b := range chosen {
		names = append(names, b.name)
	}
	// First, while the programs are still root's own.
	if slices.Contains(names, rootBenchmark) && os.Geteuid() == 0 {
		err = l.measure(ctx, true, rootBenchmark)
	} else if slices.Contains(names, rootBenchmark) {
		fmt.Printf("%s is left out: run this as root\n\n", rootBenchmark)
	}
	if names = slices.DeleteFunc(names, func(name string) bool { return name == rootBenchmark }); len(names) > 0 {
		err = errors.Join(err, l.measure(ctx, false, names...))
	}
	return err
}

func (l lab) measure(ctx context.Context, asRoot bool, names ...string) error {
	measure := exec.CommandContext(ctx, l.program("bench"), names...)
	measure.Dir, measure.Stdout, measure.Stderr = l.dir, os.Stdout, os.Stderr
	cgroups := lendCgroups("lent-to-" + filepath.Base(l.dir))
	for _, cgroup := range cgroups {
		defer os.Remove(cgroup)
	}
	measure.Env = []string{labVariable + "=" + l.dir, cgroupsVariable + "=" + strings.Join(cgroups, ":")}
	for _, name := range []string{"PATH", "DOCKER_HOST", loadVariable, kernelVariable} {
		measure.Env = append(measure.Env, name+"="+os.Getenv(name))
	}
	err := runIsolated(measure, asRoot)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return errReported
	}
	return err
}
