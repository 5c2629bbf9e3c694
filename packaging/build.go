package main

import (
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// build is the programs for one system.
type build struct {
	system, arch, scratch string
	trim                  bool

	// programs are paths. version and date are those of the commit.
	programs []string
	version  string
	date     time.Time
}

func (b *build) goCommand(system string, args ...string) (string, error) {
	command := exec.Command("go", args...)
	command.Env, command.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+b.arch), os.Stderr
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w", args[0], err)
	}
	return string(out), nil
}

func (b *build) goBuild(system, out, packages string) error {
	_, err := b.goCommand(system, "build", "-buildvcs=true", fmt.Sprint("-trimpath=", b.trim), "-ldflags=-s -w", "-o", out, packages)
	return err
}

func (b *build) compile() error {
	dir := filepath.Join(b.scratch, b.system+"-"+b.arch)
	if err := b.goBuild(b.system, dir+"/", "./cmd/..."); err != nil {
		return err
	}
	// Containers and machines run Linux, and package program looks for this name.
	if b.system != "linux" {
		if err := b.goBuild("linux", filepath.Join(dir, "hutch-linux-"+b.arch), "./cmd/hutch"); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		b.programs = append(b.programs, filepath.Join(dir, entry.Name()))
	}
	info, err := buildinfo.ReadFile(b.programs[0])
	if err != nil {
		return err
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.time" {
			b.version = strings.TrimPrefix(info.Main.Version, "v")
			b.date, err = time.Parse(time.RFC3339, setting.Value)
			return err
		}
	}
	return errors.New("the build names no commit: make a release in a git clone")
}

// notices returns the licences of all that is linked into the programs.
func (b *build) notices() ([]byte, error) {
	root, err := b.goCommand(b.system, "env", "GOROOT")
	if err != nil {
		return nil, err
	}
	modules := []string{"Go " + root}
	for _, system := range slices.Compact([]string{b.system, "linux"}) {
		listed, err := b.goCommand(system, "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}", "./cmd/...")
		if err != nil {
			return nil, err
		}
		modules = slices.AppendSeq(modules, strings.Lines(listed))
	}
	slices.Sort(modules)
	var text []byte
	for _, module := range slices.Compact(modules) {
		name, dir, _ := strings.Cut(strings.TrimSpace(module), " ")
		entries, _ := os.ReadDir(dir)
		entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return e.IsDir() || !isNotice(e.Name()) })
		if len(entries) == 0 {
			return nil, fmt.Errorf("%s has no licence in %s", name, dir)
		}
		for _, entry := range entries {
			data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil {
				return nil, err
			}
			text = fmt.Appendf(text, "==== %s: %s\n\n%s\n", name, entry.Name(), data)
		}
	}
	return text, nil
}

func isNotice(name string) bool {
	return slices.ContainsFunc([]string{"LICEN", "COPYING", "NOTICE"}, func(start string) bool { return strings.HasPrefix(strings.ToUpper(name), start) })
}
