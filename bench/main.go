// Command bench measures hutch beside its peers and checks it against its targets.
//
//	go run ./bench          # every benchmark
//	go run ./bench start    # the named ones
//
// It builds hutch from this checkout, then measures in a network namespace that
// has only loopback, and all but `root` without privileges. The status is 1 if a target is
// missed or a measurement fails. docs/performance.md describes the method.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

// A benchmark prints its results, and returns an error if hutch misses its target.
type benchmark struct {
	name, about string
	run         func(context.Context, lab) error
}

var benchmarks = []benchmark{
	{"start", "time to run `true` in a new sandbox", benchStart},
	{rootBenchmark, "the same as root, with limits, beside `crun run`", benchRoot},
	{"build", "time for `go build std` in a sandbox, beside outside", benchBuild},
	{"large", "time to start in a large repository, beside an empty one", benchLarge},
	{"copy", "time to run in a copy of a project, beside `git worktree add`", benchCopy},
	{"plan", "time for a batch of trivial tasks, beside a loop of `git worktree add` and merge", benchPlan},
	{"exec", "time to run `true` in a lasting sandbox, awake and asleep", benchExec},
	{"client", "the same from a running Go program, beside a bare fork and exec", benchClient},
	{"code", "time for a call to a warm Python context, beside starting `python3 -c`", benchCode},
	{"image", "time to run `true` on a small and a large image, beside `docker run --rm`", benchImage},
	{"container", "time to run `true` in a sandbox on Docker, beside `docker exec`", benchContainer},
	{"machine", "time to run `true` in an emulated machine, cold and from the template, beside bare QEMU", benchMachine},
	{"idle", "memory of an idle sandbox among many, and how `ls` and `create` grow with them", benchIdle},
	{"download", "speed of a download through the gate, beside a direct one", benchDownload},
	{"crowd", "many connections at once", benchCrowd},
	{"rules", "time for a request under many rules, beside under few", benchRules},
	{"server", "time to create a sandbox, run `true` and delete it over HTTP, beside `docker run --rm`", benchServer},
	{"command", "time to run `true` in a running sandbox over HTTP, beside a bare fork and exec", benchCommand},
	{"load", "errors and leaks of hutchd under many clients at once", benchLoad},
	{"fleet", "what a member and a sandbox cost one replica and its PostgreSQL", benchFleet},
}

// labVariable holds the lab's folder, and marks the process that measures.
const labVariable = "HUTCH_BENCH_LAB"

func main() {
	if len(os.Args) > 1 && helpers[os.Args[1]] != nil {
		if err := helpers[os.Args[1]](os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err == nil {
		return
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(os.Stderr, "bench:", err)
	}
	os.Exit(1)
}

// errReported is a failure that the measuring process has printed itself.
var errReported = errors.New("the measurement failed")

func run(ctx context.Context, names []string) error {
	chosen, err := choose(names)
	if err != nil {
		return err
	}
	dir := os.Getenv(labVariable)
	if dir == "" {
		return launch(ctx, chosen)
	}
	if err := finishIsolation(); err != nil {
		return err
	}
	var failures error
	for _, b := range chosen {
		fmt.Printf("%s: %s\n\n", b.name, b.about)
		if err := b.run(ctx, lab{dir}); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", b.name, err))
		}
	}
	return failures
}

func choose(names []string) ([]benchmark, error) {
	if len(names) == 0 {
		return benchmarks, nil
	}
	var chosen []benchmark
	for _, name := range names {
		i := slices.IndexFunc(benchmarks, func(b benchmark) bool { return b.name == name })
		if i < 0 {
			var known []string
			for _, b := range benchmarks {
				known = append(known, b.name)
			}
			return nil, fmt.Errorf("no benchmark is named %q\nhint: choose from: %s", name, strings.Join(known, ", "))
		}
		chosen = append(chosen, benchmarks[i])
	}
	return chosen, nil
}
