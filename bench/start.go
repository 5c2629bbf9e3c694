package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// startTarget is the most that hutch may take, in multiples of bwrap's time.
const startTarget = 2.0

func bwrapCommand() ([]string, error) {
	bwrap, err := exec.LookPath("bwrap")
	if err != nil {
		return nil, fmt.Errorf("%w\nhint: install bubblewrap, which is the baseline", err)
	}
	return []string{bwrap, "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"}, nil
}

func benchStart(ctx context.Context, l lab) error {
	bwrap, err := bwrapCommand()
	if err != nil {
		return err
	}
	sandboxes := []struct {
		name    string
		argv    []string // the program is "" if it is missing
		install string
	}{
		{"bwrap", bwrap, ""},
		{"hutch", []string{l.program("hutch"), "run", "--"}, ""},
		{"codex", []string{findCodex(), "sandbox", "--"}, "npm install -g @openai/codex"},
		{"srt", []string{findSrt()}, "npm install -g @anthropic-ai/sandbox-runtime, and install socat and ripgrep"},
	}
	var all []*series
	for _, s := range sandboxes {
		if s.argv[0] == "" {
			fmt.Printf("%s is left out, as uid %d does not find it on PATH: %s\n", s.name, os.Getuid(), s.install)
			continue
		}
		timed, err := startSeries(ctx, l, s.name, s.argv)
		if err != nil {
			return err
		}
		all = append(all, timed)
	}
	floor, err := l.floorSeries(ctx)
	if err != nil {
		return err
	}
	all = append(all, floor)
	if err := interleave(all, rounds, warmUps, blockRuns); err != nil {
		return err
	}
	return report(all, all[0], all[1], startTarget)
}

// floorSeries times hutch's program when it only starts and ends, which no command can undercut.
func (l lab) floorSeries(ctx context.Context) (*series, error) {
	p, err := l.newProject(ctx)
	return &series{name: "hutch version", once: func() (time.Duration, error) { return p.hutch(ctx, l, "version") }}, err
}

// startSeries prepares to time `true` behind a sandbox's command line.
func startSeries(ctx context.Context, l lab, name string, sandbox []string) (*series, error) {
	p, err := l.newProject(ctx)
	if err != nil {
		return nil, err
	}
	return p.series(ctx, name, sandbox)
}

func (p project) series(ctx context.Context, name string, sandbox []string) (*series, error) {
	// Status 0 alone does not show that the command ran: printing help gives it too.
	_, err := p.time(ctx, slices.Concat(sandbox, []string{"false"}))
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		return nil, errors.Join(fmt.Errorf("%s does not pass on the status of `false`", name), err)
	}
	argv := slices.Concat(sandbox, []string{"true"})
	return &series{name: name, once: func() (time.Duration, error) { return p.time(ctx, argv) }}, nil
}

// findCodex returns codex's native binary, or "". The command that npm installs
// is a Node script, whose start is no part of the sandbox.
func findCodex() string {
	path, err := exec.LookPath("codex")
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return ""
	}
	if filepath.Ext(path) != ".js" {
		return path
	}
	// A global install nests the platform's package; a local one puts it alongside.
	for _, scope := range []string{"../node_modules/@openai", "../.."} {
		found, _ := filepath.Glob(filepath.Join(filepath.Dir(path), scope, "codex-linux-*/vendor/*/bin/codex"))
		if len(found) > 0 {
			return found[0]
		}
	}
	return ""
}

// findSrt returns srt's path, or "" if it or a program that it needs is missing.
func findSrt() (path string) {
	for _, name := range []string{"socat", "rg", "srt"} {
		var err error
		if path, err = exec.LookPath(name); err != nil {
			return ""
		}
	}
	return path
}
