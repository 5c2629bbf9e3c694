package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	// largeTarget is the most that a start in a large repository may take, in multiples of an empty one's.
	largeTarget = 1.4
	largeFiles  = 100_000
	// copyTarget is the most that a copy may take, in multiples of `git worktree add`.
	copyTarget = 1.0
	copyFiles  = 10_000
	copyRuns   = 9

	filesPerFolder = 50
)

// fill commits this many small, distinct source files, in two levels of folders.
func (p project) fill(ctx context.Context, files int) error {
	for i := range files {
		folder := i / filesPerFolder
		dir := filepath.Join(p.dir, fmt.Sprint("package", folder/filesPerFolder), fmt.Sprint("module", folder))
		content := strings.Repeat(fmt.Sprintf("export const value%d = compute(%[1]d);\n", i), 25)
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, fmt.Sprint("file", i, ".ts")), []byte(content), 0o644)); err != nil {
			return err
		}
	}
	_, err := p.time(ctx, []string{"sh", "-ec",
		"git add -A; git -c gc.auto=0 -c user.name=Bench -c user.email=bench@example.test commit -qm Fill; git gc -q"})
	syncDisks() // or the disk's catching up is billed to whatever is timed first
	return err
}

func benchLarge(ctx context.Context, l lab) error {
	var all []*series
	for _, files := range []int{0, largeFiles} {
		p, err := l.newProject(ctx)
		if err == nil && files > 0 {
			err = p.fill(ctx, files)
		}
		if err != nil {
			return err
		}
		argv := []string{l.program("hutch"), "run", "--", "true"}
		all = append(all, &series{name: fmt.Sprint(files, " files"), once: func() (time.Duration, error) { return p.time(ctx, argv) }})
	}
	if err := interleave(all, rounds, warmUps, blockRuns); err != nil {
		return err
	}
	return report(all, all[0], all[1], largeTarget)
}

func benchCopy(ctx context.Context, l lab) error {
	p, err := l.newProject(ctx)
	if err == nil {
		err = p.fill(ctx, copyFiles)
	}
	if err != nil {
		return err
	}
	// Nothing is removed between runs, since that keeps the disk busy afterwards.
	made := 0
	timed := func(name string, argv func(id string) []string) *series {
		return &series{name: name, once: func() (time.Duration, error) {
			made++
			syncDisks()
			return p.time(ctx, argv(fmt.Sprint("copy", made)))
		}}
	}
	all := []*series{
		timed("git worktree add", func(id string) []string { return []string{"git", "worktree", "add", "-q", "--detach", "../" + id} }),
		timed("hutch run --copy", func(id string) []string {
			return []string{l.program("hutch"), "run", "--copy", "--name", id, "--", "test", "-s", "package0/module0/file0.ts"}
		}),
	}
	if err := interleave(all, copyRuns, 0, 1); err != nil {
		return err
	}
	return report(all, all[0], all[1], copyTarget)
}
