// Package backendtest is the conformance suite. Every backend passes it, for
// each promise that it makes. Each refusal has a control that succeeds.
package backendtest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch"
	contract "github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/backend/builtin"
	"github.com/hutch/hutch/internal/testkit"
)

type check struct {
	name string
	run  func(*testing.T, *fixture)
}

// Run checks the backend that --backend would name, with only these programs on PATH. The package's TestMain must call testkit.Main.
func Run(t *testing.T, backend string, programs ...string) {
	suite := suite{backend: backend, path: testkit.TempDir(t), state: testkit.TempDir(t)}
	for _, program := range programs {
		if runtime.GOOS == "windows" { // where a program looks beside itself for its parts
			suite.path += ";" + filepath.Dir(program)
			continue
		}
		testkit.Check(t, os.Symlink(program, filepath.Join(suite.path, filepath.Base(program))))
	}
	suite.run(t)
}

func (s suite) run(t *testing.T) {
	f := s.newFixture(t)
	defer dropImages(t, f.client)
	explained, err := f.client.Explain(t.Context(), f.policy(defaults))
	testkit.Check(t, err)
	s.ownKernel = explained.Enforces.OwnKernel
	walled, paths := explained.Enforces.Files, mountChecks
	if inPlace, is := builtin.Backends()[explained.Backend].(contract.InPlace); is {
		s.traits, paths = new(inPlace.Traits()), inPlaceChecks
	}
	for _, group := range []struct {
		name     string
		promised bool
		checks   []check
		asks     hutch.Policy
	}{
		{"commands", true, commandChecks, hutch.Policy{}},
		{"files", walled, slices.Concat(fileChecks, paths), hutch.Policy{Workspace: "readonly"}},
		{"network", explained.Enforces.Network, networkChecks, hutch.Policy{Net: "off"}},
		{"secrets", explained.Enforces.Secrets, secretChecks, hutch.Policy{Secrets: []string{"HOME@api.test"}}},
		{"limits", explained.Enforces.Limits, limitChecks, hutch.Policy{Pids: "64"}},
	} {
		if !group.promised {
			t.Run(group.name+"/NotPromisedSoRefused", func(t *testing.T) {
				f := s.newFixture(t)
				if _, err := f.try(group.asks, nil, "whoami"); err == nil || !strings.Contains(err.Error(), "cannot enforce") {
					t.Errorf("asking for what is not enforced gave %v", err)
				}
			})
			continue
		}
		if s.inPod() {
			group.checks = forPods(group.name, group.checks)
		}
		for _, c := range group.checks {
			t.Run(group.name+"/"+c.name, func(t *testing.T) { c.run(t, s.newFixture(t)) })
		}
	}
}

// suite is what the checks of one backend share. One state folder spares each the fetching of an image.
type suite struct {
	backend, path, state string
	// traits is nil for a backend that can mount.
	traits    *contract.Traits
	ownKernel bool
}

// copies reports whether the workspace is a copy by default.
func (s suite) copies() bool { return s.traits != nil && !s.traits.Denies }

// serves reports whether a TCP server can run inside.
func (s suite) serves() bool { return s.traits == nil || !s.traits.NoServers }

// onImage reports whether the system's folders are the sandbox's own.
func (s suite) onImage() bool { return strings.Contains(s.backend, ":") }

// rounds is how often to repeat what may go wrong only now and then. An engine takes a second over each.
func (s suite) rounds() int {
	if s.inPod() {
		return 1
	}
	if s.onImage() && !strings.HasPrefix(s.backend, "native:") {
		return 2
	}
	return 10
}

// fixture is a made-up user with one project, which holds the probe.
type fixture struct {
	t      *testing.T
	client *hutch.Client
	suite
	root, home, project, probe string
}

func (s suite) newFixture(t *testing.T) *fixture {
	program, probe := testkit.Hutch(t), testkit.Build(t, "internal/backendtest/probe", false)
	f := &fixture{t: t, suite: s, root: testkit.TempDir(t)}
	f.home = filepath.Join(f.root, "home")
	f.project = filepath.Join(f.home, "project")
	f.probe = filepath.Join(f.project, "probe"+testkit.Exe)
	testkit.Check(t, os.Chmod(testkit.Write(t, f.probe, testkit.Read(t, probe)), 0o755))
	t.Setenv("HOME", f.home)
	t.Setenv("USERPROFILE", f.home)
	t.Setenv("PATH", s.path) // no package manager to ask, and no toolchain to share
	var err error
	f.client, err = hutch.Open(hutch.Options{Program: program, StateDir: s.state})
	testkit.Check(t, err)
	return f
}

// dropImages frees what a state folder has put in an engine.
func dropImages(t *testing.T, client *hutch.Client) {
	images, err := client.Images(context.Background())
	for _, image := range images {
		err = cmp.Or(err, client.RemoveImage(context.Background(), image.Name))
	}
	testkit.Check(t, err)
}

func (f *fixture) write(path, content string) string {
	f.t.Helper()
	return testkit.Write(f.t, filepath.Join(f.project, path), content)
}

type outcome struct {
	hutch.Result
	stdout, stderr string
}

func (f *fixture) policy(p hutch.Policy) hutch.Policy {
	if p.Dir == "" && p.Workspace != "private" && !f.inPod() {
		p.Dir = f.project
	}
	p.Backend = f.backendFor(cmp.Or(p.Dir, f.project))
	if f.copies() && p.Workspace == "" {
		p.Workspace = "live" // which it gives to a project with nothing to hide
	}
	return p
}

func (f *fixture) try(p hutch.Policy, stdin io.Reader, args ...string) (outcome, error) {
	var stdout, stderr bytes.Buffer
	probe := f.probe
	if f.inPod() {
		probe = podProbe
	} else if p.Workspace == "copy" {
		probe = "./" + filepath.Base(probe)
	}
	result, err := f.client.Run(f.t.Context(), f.policy(p),
		hutch.Command{Args: append([]string{probe}, args...), Stdin: stdin, Stdout: &stdout, Stderr: &stderr})
	return outcome{result, stdout.String(), stderr.String()}, err
}

// can runs the probe, requires it to succeed, and returns what it printed.
func (f *fixture) can(p hutch.Policy, args ...string) string {
	f.t.Helper()
	out, err := f.try(p, nil, args...)
	if err != nil || out.Status != 0 {
		f.t.Fatalf("probe %q should work: %v, status %d: %s%s", args, err, out.Status, out.stdout, out.stderr)
	}
	return out.stdout
}

// cannot requires the sandbox to start, and the probe to fail in it.
func (f *fixture) cannot(p hutch.Policy, args ...string) outcome {
	f.t.Helper()
	out, err := f.try(p, nil, args...)
	if err != nil || out.Status != 1 {
		f.t.Fatalf("probe %q should be refused: %v, status %d: %s%s", args, err, out.Status, out.stdout, out.stderr)
	}
	return out
}

// shut requires a file to read as empty, or not at all.
func (f *fixture) shut(p hutch.Policy, path string) {
	f.t.Helper()
	if out, err := f.try(p, nil, "read", path); err != nil || out.Status > 1 || out.stdout != "" {
		f.t.Fatalf("%s should be shut: %v, status %d: %s%s", path, err, out.Status, out.stdout, out.stderr)
	}
}

// refuses requires the sandbox not to start, and to say each of these.
func (f *fixture) refuses(p hutch.Policy, words ...string) {
	f.t.Helper()
	_, err := f.try(p, nil, "whoami")
	contains(f.t, fmt.Sprint(err, hutch.Hints(err)), words...)
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}

// defaults is the policy with no flags.
var defaults hutch.Policy
