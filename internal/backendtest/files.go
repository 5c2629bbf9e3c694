package backendtest

import (
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/fileinfo"
	"github.com/hutch/hutch/internal/testkit"
)

var fileChecks = []check{
	{"LiveWorkspaceIsEditedInPlace", func(t *testing.T, f *fixture) {
		f.can(defaults, "write", "made", "inside")
		path := filepath.Join(f.project, "made")
		equal(t, testkit.Read(t, path), "inside")
		equal(t, fileinfo.IsMine(path), true)
	}},
	{"ReadOnlyWorkspace", func(t *testing.T, f *fixture) {
		path, readOnly := f.write("notes", "mine"), hutch.Policy{Workspace: "readonly"}
		equal(t, f.can(readOnly, "read", "notes"), "mine")
		f.cannot(readOnly, "write", "notes", "theirs")
		f.cannot(readOnly, "overwrite", "notes", "theirs")
		equal(t, testkit.Read(t, path), "mine")
	}},
	{"PrivateWorkspaceHasNoProjectAndKeepsNothing", func(t *testing.T, f *fixture) {
		private := hutch.Policy{Workspace: "private", ReadOnly: []string{f.probe}}
		contains(t, f.can(private, "whoami"), string(filepath.Separator)+"workspace\n")
		f.cannot(private, "read", f.write("notes", "mine"))
		f.can(private, "write", "made", "x")
		f.cannot(private, "read", "made")
	}},
	{"TheRestOfTheHostIsAbsent", func(t *testing.T, f *fixture) {
		for _, path := range []string{filepath.Join(f.home, ".ssh", "id"), filepath.Join(f.root, "neighbour", "file")} {
			testkit.Write(t, path, "private")
			f.cannot(defaults, "read", path)
			equal(t, f.can(hutch.Policy{ReadOnly: []string{path}}, "read", path), "private")
		}
	}},
	{"HomeIsKeptForOneProject", func(t *testing.T, f *fixture) {
		f.can(defaults, "write", "$HOME/memory", "kept")
		equal(t, f.can(defaults, "read", "$HOME/memory"), "kept")
		other := filepath.Dir(testkit.Write(t, filepath.Join(f.home, "other", "file"), ""))
		f.cannot(hutch.Policy{Dir: other, ReadOnly: []string{f.probe}}, "read", "$HOME/memory")
	}},
	{"ReadOnlyPartOfTheWorkspace", func(_ *testing.T, f *fixture) {
		p := hutch.Policy{ReadOnly: []string{filepath.Dir(f.write("a/fixed/file", "x"))}}
		if f.copies() {
			f.refuses(p, "cannot protect", "fixed")
			return
		}
		f.cannot(p, "write", "a/fixed/file", "y")
		f.cannot(p, "rename", "a", "b")
		f.can(p, "write", "a/free", "y")
	}},
	{"StateIsNeverVisible", func(t *testing.T, f *fixture) {
		state := filepath.Join(f.project, "state")
		var err error
		f.client, err = hutch.Open(hutch.Options{Program: testkit.Hutch(t), StateDir: state})
		testkit.Check(t, err)
		defer dropImages(t, f.client)
		if f.copies() {
			f.refuses(defaults, "cannot hide", state)
			return
		}
		f.cannot(defaults, "read", testkit.Write(t, filepath.Join(state, "file"), "x"))
		f.can(defaults, "read", f.write("file", "x"))
	}},
	{"WhatIsNotWritableKeepsItsModeAndSize", func(t *testing.T, f *fixture) {
		readable, absent := testkit.Write(t, filepath.Join(f.root, "data", "file"), "mine"), testkit.Write(t, filepath.Join(f.home, "diary"), "mine")
		p := hutch.Policy{ReadOnly: []string{filepath.Dir(readable)}}
		for _, verb := range []string{"truncate", "backdate", "chmod"} {
			f.can(p, verb, f.write(verb, "x"))
			f.cannot(p, verb, readable)
			f.cannot(p, verb, absent)
		}
		f.cannot(p, "link", readable, "alias")
		f.can(p, "link", "truncate", "alias")
		equal(t, testkit.Read(t, readable)+testkit.Read(t, absent), "minemine")
	}},
	{"LinksCannotReachOutside", func(t *testing.T, f *fixture) {
		outside := testkit.Write(t, filepath.Join(f.home, "diary"), "private")
		testkit.Check(t, os.Symlink(outside, filepath.Join(f.project, "out")))
		testkit.Check(t, os.Symlink(f.write("notes", "fine"), filepath.Join(f.project, "in")))
		f.cannot(defaults, "read", "out")
		equal(t, f.can(defaults, "read", "in"), "fine")
	}},
	{"HostProcessesAreOutOfReach", func(t *testing.T, f *fixture) {
		f.cannot(defaults, "signal", strconv.Itoa(os.Getpid()))
		f.can(defaults, "signal", "0")
		if runtime.GOOS != "linux" {
			return // no file shows an environment
		}
		t.Setenv("PRIVATE_THING", "needle-in-env")
		f.cannot(defaults, "search", "needle-", "in-env", "/proc")
		f.can(hutch.Policy{Env: []string{"PRIVATE_THING"}}, "search", "needle-", "in-env", "/proc")
	}},
}
