package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/hutch/hutch"
)

const (
	// execTarget and wakeTarget are in multiples of bwrap's start. Waking may add one.
	execTarget, wakeTarget = 0.8, 1.0
	// clientTarget is in multiples of a bare fork and exec.
	clientTarget = 1.5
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
	floor, err := l.floorSeries(ctx)
	if err != nil {
		return err
	}
	all := []*series{peer, awake, live, asleep, floor}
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

// client opens the project's state from this process.
func (p project) client(l lab) (*hutch.Client, error) {
	return hutch.Open(hutch.Options{Program: l.program("hutch"), StateDir: filepath.Join(filepath.Dir(p.dir), "state")})
}

func benchClient(ctx context.Context, l lab) error {
	p, err := l.newProject(ctx)
	if err != nil {
		return err
	}
	defer func() { _, _ = p.hutch(context.WithoutCancel(ctx), l, "stop", "--all") }()
	if _, err := p.hutch(ctx, l, "create", "box"); err != nil {
		return err
	}
	client, err := p.client(l)
	if err != nil {
		return err
	}
	bare, bareErr := p.series(ctx, "fork and exec", nil)
	call, err := callSeries("Client.Exec", func(program string) error {
		result, err := client.Exec(ctx, "box", hutch.Exec{Args: []string{program}})
		if err == nil && result.Status != 0 {
			err = errStatus
		}
		return err
	})
	all := []*series{bare, call}
	if err = cmp.Or(bareErr, err); err == nil {
		err = interleave(all, rounds, warmUps, 10*blockRuns)
	}
	if err != nil {
		return err
	}
	return report(all, bare, call, clientTarget)
}
