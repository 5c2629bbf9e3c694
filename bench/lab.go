package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const module = "github.com/hutch/hutch"

// A lab is a scratch folder with the built programs, deleted after the run.
type lab struct{ dir string }

func (l lab) program(name string) string { return filepath.Join(l.dir, "bin", name) }

// build compiles the module's packages into the lab.
func (l lab) build(ctx context.Context, packages ...string) error {
	for _, pkg := range packages {
		build := exec.CommandContext(ctx, "go", "build", "-o", l.program(filepath.Base(pkg)), module+"/"+pkg)
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("build %s: %w\n%s", pkg, err, out)
		}
	}
	return nil
}

// A project is a git repository with one commit, and a made-up home beside it.
type project struct {
	dir    string
	env    []string
	output string // file that holds what the last command printed
}

// newProject makes a project that shares no state with any other.
func (l lab) newProject(ctx context.Context) (project, error) {
	base, err := os.MkdirTemp(l.dir, "user-")
	if err != nil {
		return project{}, err
	}
	home := filepath.Join(base, "home")
	p := project{
		dir:    filepath.Join(base, "project"),
		output: filepath.Join(base, "output"),
		env: []string{
			"PATH=" + os.Getenv("PATH"), "SHELL=/bin/sh", "LANG=C.UTF-8", "DOCKER_HOST=" + os.Getenv("DOCKER_HOST"),
			"HOME=" + home, "HUTCH_HOME=" + filepath.Join(base, "state"),
		},
	}
	for _, dir := range []string{home, p.dir} {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return project{}, err
		}
	}
	if err := os.WriteFile(filepath.Join(p.dir, "README.md"), []byte("# Project\n"), 0o644); err != nil {
		return project{}, err
	}
	for _, argv := range [][]string{
		{"git", "init", "-q"},
		{"git", "add", "README.md"},
		{"git", "-c", "user.name=Bench", "-c", "user.email=bench@example.test", "commit", "-q", "-m", "Begin"},
	} {
		if _, err := p.time(ctx, argv); err != nil {
			return project{}, err
		}
	}
	return p, nil
}
