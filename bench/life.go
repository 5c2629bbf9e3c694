package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	// execTarget and wakeTarget are in multiples of bwrap's start. Waking may add one.
	execTarget, wakeTarget = 1.1, 1.0
	idleSandboxes          = 200
	idleTarget             = 6_000_000 // bytes
)

// hutch runs one of its commands in the project.
func (p project) hutch(ctx context.Context, l lab, args ...string) (time.Duration, error) {
	return p.time(ctx, append([]string{l.program("hutch")}, args...))
}

func benchExec(ctx context.Context, l lab) error {
	bwrap, err := bwrapCommand()
	if err != nil {
		return err
	}
	peer, err := startSeries(ctx, l, "bwrap", bwrap)
	if err != nil {
		return err
	}
	p, err := l.newProject(ctx)
	if err != nil {
		return err
	}
	defer func() { _, _ = p.hutch(context.WithoutCancel(ctx), l, "stop", "--all") }()
	// A process to freeze, or there would be nothing to wake.
	for _, args := range []string{"create box", "exec box -d sleep 3600", "create project -C ."} {
		if _, err := p.hutch(ctx, l, strings.Fields(args)...); err != nil {
			return err
		}
	}
	if _, err := p.hutch(ctx, l, "exec", "box", "--", "false"); err == nil {
		return errors.New("exec does not pass on the status of `false`")
	}
	execIn := func(name string) func() (time.Duration, error) {
		return func() (time.Duration, error) { return p.hutch(ctx, l, "exec", name, "--", "true") }
	}
	awake, live := &series{name: "hutch exec", once: execIn("box")}, &series{name: "in a live repository", once: execIn("project")}
	asleep := &series{name: "from sleep", once: func() (time.Duration, error) {
		if _, err := p.hutch(ctx, l, "sleep", "box"); err != nil {
			return 0, err
		}
		return awake.once()
	}}
	all := []*series{peer, awake, live, asleep}
	if err := interleave(all, rounds, warmUps, blockRuns); err != nil {
		return err
	}
	err = report(all, peer, awake, execTarget)
	added := float64(asleep.median()-awake.median()) / float64(peer.median())
	if added > wakeTarget {
		return errors.Join(err, fmt.Errorf("waking adds %.2fx bwrap, over its target of %gx", added, wakeTarget))
	}
	fmt.Printf("waking adds %.2fx bwrap, within its target of %gx\n\n", added, wakeTarget)
	return err
}

func benchIdle(ctx context.Context, l lab) error {
	p, err := l.newProject(ctx)
	if err != nil {
		return err
	}
	defer func() { _, _ = p.hutch(context.WithoutCancel(ctx), l, "stop", "--all") }()
	for i := range idleSandboxes {
		for _, args := range [][]string{{"create", fmt.Sprint("box", i)}, {"exec", fmt.Sprint("box", i), "true"}} {
			if _, err := p.hutch(ctx, l, args...); err != nil {
				return err
			}
		}
	}
	time.Sleep(10 * time.Second) // until they are idle
	var keepers, guests int64
	for i := range idleSandboxes {
		keeper, guest, err := p.memoryOf(ctx, l, fmt.Sprint("box", i))
		if err != nil {
			return err
		}
		keepers, guests = keepers+keeper, guests+guest
	}
	each := float64(keepers+guests) / idleSandboxes
	finding := fmt.Sprintf("each of %d idle sandboxes takes %.2f MB PSS (keeper %.2f, guest %.2f)",
		idleSandboxes, each/1e6, float64(keepers)/idleSandboxes/1e6, float64(guests)/idleSandboxes/1e6)
	if each > idleTarget {
		return fmt.Errorf("%s, over the target of %d MB", finding, idleTarget/1_000_000)
	}
	fmt.Printf("%s, within the target of %d MB\n\n", finding, idleTarget/1_000_000)
	return nil
}

// memoryOf fails unless the sandbox has both of its processes.
func (p project) memoryOf(ctx context.Context, l lab, name string) (keeper, guest int64, err error) {
	if _, err := p.hutch(ctx, l, "stats", name, "--json"); err != nil {
		return 0, 0, err
	}
	var stats struct {
		PID int `json:"keeper_pid"`
	}
	text, _ := os.ReadFile(p.output)
	if err := json.Unmarshal(text, &stats); err != nil {
		return 0, 0, err
	}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", stats.PID))
	var children []string
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		children = append(children, strings.Fields(string(text))...)
	}
	if len(children) != 1 {
		return 0, 0, fmt.Errorf("the keeper of %s has %d children, not just a guest", name, len(children))
	}
	keeper, keeperErr := pss(fmt.Sprint(stats.PID))
	guest, err = pss(children[0])
	return keeper, guest, errors.Join(keeperErr, err)
}

func pss(pid string) (bytes int64, err error) {
	text, err := os.ReadFile("/proc/" + pid + "/smaps_rollup")
	if _, rest, _ := strings.Cut(string(text), "\nPss:"); err == nil {
		_, err = fmt.Sscan(rest, &bytes)
	}
	return bytes << 10, err
}
