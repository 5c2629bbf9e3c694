package main

import (
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/hutch/hutch/code"
)

// codeTarget is in multiples of Python's start.
const codeTarget = 0.1

func benchCode(ctx context.Context, l lab) error {
	// The system's own: a version manager's shim would flatter us.
	python, err := exec.LookPath("/usr/bin/python3")
	if err != nil {
		return fmt.Errorf("%w\nhint: run .ci/install", err)
	}
	p, err := l.newProject(ctx)
	if err != nil {
		return err
	}
	defer func() { _, _ = p.hutch(context.WithoutCancel(ctx), l, "stop", "--all") }()
	for _, args := range [][]string{{"create", "box", "-e", "PATH=/usr/bin:/bin"}, {"create", "project", "-C", ".", "-e", "PATH=/usr/bin:/bin"}} {
		if _, err := p.hutch(ctx, l, args...); err != nil {
			return err
		}
	}
	client, err := p.client(l)
	if err != nil {
		return err
	}
	const sum = "print(1 + 1)"
	callIn := func(name string) func() (time.Duration, error) {
		return func() (time.Duration, error) {
			began := time.Now()
			result, err := code.New(client, name).Run(ctx, code.Call{Code: sum})
			if err == nil && result.Stdout != "2\n" {
				err = fmt.Errorf("the answer is %q", result.Text())
			}
			return time.Since(began), err
		}
	}
	peer := &series{name: "python3 -c", once: func() (time.Duration, error) { return p.time(ctx, []string{python, "-c", sum}) }}
	warm := &series{name: "a warm call", once: callIn("box")}
	all := []*series{
		peer, warm, {name: "in a live repository", once: callIn("project")},
		{name: "hutch code", once: func() (time.Duration, error) { return p.hutch(ctx, l, "code", "box", "-c", sum) }},
	}
	if err := interleave(all, rounds, warmUps, blockRuns); err != nil {
		return err
	}
	return report(all, peer, warm, codeTarget)
}
