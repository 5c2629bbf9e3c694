package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch"
)

const (
	// fewSandboxes is the count from which growth is measured.
	fewSandboxes, idleSandboxes = 100, 1000
	idleTarget                  = 4_000_000 // bytes
	growthRuns                  = 21
	// idleFor outlasts a keeper's second collection, before which it looks a tenth smaller than it stays.
	idleFor = 45 * time.Second
)

func benchIdle(ctx context.Context, l lab) (failures error) {
	p, err := l.newProject(ctx)
	if err != nil {
		return err
	}
	defer func() { _, _ = p.hutch(context.WithoutCancel(ctx), l, "stop", "--all") }()
	var lists, creates []*series
	made := 0
	for _, count := range []int{fewSandboxes, idleSandboxes} {
		list, create := &series{name: fmt.Sprint("ls of ", count)}, &series{name: fmt.Sprint("create at ", count)}
		for ; made < count; made++ {
			took, err := p.hutch(ctx, l, "create", fmt.Sprint("box", made))
			if err == nil {
				_, err = p.hutch(ctx, l, "exec", fmt.Sprint("box", made), "true")
			}
			if err != nil {
				return err
			}
			if made >= count-growthRuns {
				create.times = append(create.times, took)
			}
		}
		slices.Sort(create.times)
		if made == idleSandboxes {
			failures = p.reportIdleMemory(ctx, l)
		}
		list.once = func() (time.Duration, error) { return p.hutch(ctx, l, "ls") }
		if err := interleave([]*series{list}, 1, warmUps, growthRuns); err != nil {
			return err
		}
		lists, creates = append(lists, list), append(creates, create)
	}
	const growth = idleSandboxes / fewSandboxes
	return errors.Join(failures, report(lists, lists[0], lists[1], growth), report(creates, creates[0], creates[1], growth))
}

func (p project) reportIdleMemory(ctx context.Context, l lab) error {
	time.Sleep(idleFor)
	client, err := p.client(l)
	if err != nil {
		return err
	}
	var keepers, guests int64
	for i := range idleSandboxes {
		keeper, guest, err := memoryOf(ctx, client, fmt.Sprint("box", i))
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
func memoryOf(ctx context.Context, client *hutch.Client, name string) (keeper, guest int64, err error) {
	stats, err := client.Stats(ctx, name)
	if err != nil {
		return 0, 0, err
	}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", stats.KeeperPID))
	var children []string
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		children = append(children, strings.Fields(string(text))...)
	}
	if len(children) != 1 {
		return 0, 0, fmt.Errorf("the keeper of %s has %d children, not just a guest", name, len(children))
	}
	keeper, keeperErr := pss(fmt.Sprint(stats.KeeperPID))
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
