package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	loadClients = 50
	// loadVariable may hold a time to go on for, in the place of the target's.
	loadVariable, loadTarget = "HUTCH_BENCH_LOAD", "2m"
	// cgroupsVariable lists the cgroups that root has lent to the benchmark's user.
	cgroupsVariable = "HUTCH_BENCH_CGROUPS"
)

// session is what a client does with one sandbox. It leaves a process there, for the removal to end.
func (d daemon) session(ctx context.Context, sandbox string) error {
	text := rand.Text()
	for _, step := range [][3]string{
		{"PUT", "/file?path=note", text}, {"POST", "/processes", `{"args": ["sleep", "600"]}`}, {"POST", "/exec/stream", `{"args": ["echo", "streamed"]}`},
		{"GET", "/processes"}, {"GET", "/logs"}, {"GET", ""}, {"POST", "/sleep"},
	} {
		// A stream that has begun reports a failure in its last line.
		if reply, err := d.call(ctx, step[0], sandbox+step[1], step[2]); err != nil || strings.Contains(reply, `{"error":`) {
			return cmp.Or(err, fmt.Errorf("%s %s: %s", step[0], step[1], reply))
		}
	}
	if _, err := d.exec(ctx, sandbox, "cp", "note", "copy"); err != nil {
		return err
	}
	copied, err := d.call(ctx, "GET", sandbox+"/file?path=copy", "")
	if err == nil && copied != text {
		return fmt.Errorf("%s has %q in the place of %q", sandbox, copied, text)
	}
	if err == nil {
		_, err = d.call(ctx, "GET", "/v1/sandboxes", "")
	}
	return err
}

func benchLoad(ctx context.Context, l lab) error {
	span, err := time.ParseDuration(cmp.Or(os.Getenv(loadVariable), loadTarget))
	if err != nil {
		return fmt.Errorf("%s: %w", loadVariable, err)
	}
	p, err := l.newProject(ctx)
	if err != nil {
		return err
	}
	d, root, stop, err := p.serve(ctx, l, l.program("bench"), "__adopt", os.Getenv(cgroupsVariable), l.program("hutchd"))
	if err != nil {
		return err
	}
	defer stop()
	take := func() (census, error) { return d.census(ctx, root, filepath.Join(filepath.Dir(p.dir), "state")) }
	// The first sandbox makes what all share. The count that is taken while it runs shows that the counts can rise.
	var during census
	err = d.within(ctx, `{}`, func(sandbox string) (err error) {
		if err = d.session(ctx, sandbox); err == nil {
			during, err = take()
		}
		return err
	})
	time.Sleep(time.Second)
	before, beforeErr := take()
	if err = cmp.Or(err, beforeErr); err != nil {
		return err
	}
	failed := d.load(ctx, span)
	after, err := take()
	for deadline := time.Now().Add(10 * time.Second); err == nil && after.beyond(before) != nil && time.Now().Before(deadline); after, err = take() {
		time.Sleep(settle)
	}
	if err != nil {
		return errors.Join(failed, err)
	}
	fmt.Printf("%14s  before  with one  after\n", "")
	for _, kind := range slices.Sorted(maps.Keys(before)) {
		fmt.Printf("%14s  %6d  %8d  %5d\n", kind, before[kind], during[kind], after[kind])
	}
	if fmt.Println(); during["cgroups"] == 0 {
		fmt.Print("the sandboxes had no cgroups, which takes root and cgroups v1\n\n")
	}
	return errors.Join(failed, after.beyond(before))
}

// load has every client go through sessions until span is over. A client stops at its first error.
func (d daemon) load(ctx context.Context, span time.Duration) error {
	var clients sync.WaitGroup
	var mu sync.Mutex
	var failures []error
	var sessions series
	began := time.Now()
	for range loadClients {
		clients.Go(func() {
			for err := error(nil); err == nil && time.Since(began) < span; {
				start := time.Now()
				err = d.within(ctx, `{}`, func(sandbox string) error { return d.session(ctx, sandbox) })
				mu.Lock()
				if sessions.times = append(sessions.times, time.Since(start)); err != nil {
					failures = append(failures, err)
				}
				mu.Unlock()
			}
		})
	}
	clients.Wait()
	slices.Sort(sessions.times)
	fmt.Printf("%d clients went through %d sandboxes in %.0f s, with %d errors; one took %.2f s (median), and at most %.2f s\n\n",
		loadClients, len(sessions.times), time.Since(began).Seconds(), len(failures), sessions.median().Seconds(), sessions.percentile(100).Seconds())
	return errors.Join(failures...)
}

// A census counts what could leak, by kind.
type census map[string]int

func (c census) beyond(before census) (leaks error) {
	for _, kind := range slices.Sorted(maps.Keys(c)) {
		if c[kind] > before[kind] {
			leaks = errors.Join(leaks, fmt.Errorf("%d %s have leaked", c[kind]-before[kind], kind))
		}
	}
	return leaks
}

// census takes the process that all of hutchd's descend from, and the state folder.
func (d daemon) census(ctx context.Context, root int, state string) (census, error) {
	d.client.CloseIdleConnections()
	time.Sleep(settle)
	metrics, metricsErr := d.call(ctx, "GET", "/metrics", "")
	mounts, err := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", root))
	c := census{"processes": descendants(fmt.Sprint(root)), "mounts": strings.Count(string(mounts), "\n"), "cgroups": 0}
	for kind, metric := range map[string]string{"goroutines": "go_goroutines", "descriptors": "process_open_fds"} {
		var count int
		_, rest, _ := strings.Cut(metrics, "\n"+metric+" ")
		_, scanErr := fmt.Sscan(rest, &count)
		c[kind], err = count, cmp.Or(err, scanErr)
	}
	for _, dir := range filepath.SplitList(os.Getenv(cgroupsVariable)) {
		found, _ := filepath.Glob(dir + "/hutch-*")
		c["cgroups"] += len(found)
	}
	_ = filepath.WalkDir(state, func(path string, _ fs.DirEntry, _ error) error {
		if c["state entries"]++; path == filepath.Join(state, "slots") {
			return fs.SkipDir // one lock file for each place in a queue, which the next holder takes
		}
		return nil
	})
	return c, cmp.Or(metricsErr, err)
}

// descendants counts zombies too.
func descendants(pid string) (count int) {
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(text)) {
			count += 1 + descendants(child)
		}
	}
	return count
}
