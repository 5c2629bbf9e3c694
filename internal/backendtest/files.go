package backendtest

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

var fileChecks = []check{
	{"LiveWorkspaceIsEditedInPlace", func(t *testing.T, f *fixture) {
		f.can(defaults, "write", "made", "inside")
		path := filepath.Join(f.project, "made")
		equal(t, testkit.Read(t, path), "inside")
		info, err := os.Stat(path)
		testkit.Check(t, err)
		equal(t, int(info.Sys().(*syscall.Stat_t).Uid), os.Getuid())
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
		contains(t, f.can(private, "whoami"), " /workspace\n")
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
	{"SystemFoldersCannotBeChanged", func(t *testing.T, f *fixture) {
		contains(t, f.can(defaults, "read", "/etc/passwd"), ":"+strconv.Itoa(os.Getuid())+":")
		if f.onImage() {
			f.can(hutch.Policy{User: "root"}, "write", "/usr/made", "x")
			f.cannot(defaults, "read", "/usr/made")
			_, err := os.Stat("/usr/made")
			equal(t, os.IsNotExist(err), true)
			return
		}
		for _, path := range []string{"/made", "/etc/made", "/usr/made", "/dev/made"} {
			f.cannot(defaults, "write", path, "x")
		}
		f.cannot(defaults, "overwrite", "/etc/passwd", "x")
	}},
	{"HomeAndTemporaryFoldersArePrivateAndWritable", func(t *testing.T, f *fixture) {
		name := filepath.Base(filepath.Dir(f.root)) + "-made"
		for _, dir := range []string{f.home, "/tmp", "/var/tmp", "/dev/shm"} {
			f.can(defaults, "write", filepath.Join(dir, name), "x")
			_, err := os.Stat(filepath.Join(dir, name))
			equal(t, os.IsNotExist(err), true)
		}
	}},
	{"HomeIsKeptForOneProject", func(t *testing.T, f *fixture) {
		f.can(defaults, "write", "$HOME/memory", "kept")
		equal(t, f.can(defaults, "read", "$HOME/memory"), "kept")
		other := filepath.Dir(testkit.Write(t, filepath.Join(f.home, "other", "file"), ""))
		f.cannot(hutch.Policy{Dir: other, ReadOnly: []string{f.probe}}, "read", "$HOME/memory")
	}},
	{"SharedPaths", func(t *testing.T, f *fixture) {
		path := testkit.Write(t, filepath.Join(f.root, "data", "file"), "shared")
		dir := filepath.Dir(path)
		f.cannot(hutch.Policy{ReadOnly: []string{dir}}, "write", path, "changed")
		for _, inside := range []string{"/data", "/etc/deep/data"} {
			equal(t, f.can(hutch.Policy{ReadOnly: []string{dir + ":" + inside}}, "read", inside+"/file"), "shared")
		}
		f.can(hutch.Policy{ReadWrite: []string{dir + ":/data"}}, "write", "/data/file", "changed")
		equal(t, testkit.Read(t, path), "changed")
	}},
	{"ReadOnlyPartOfTheWorkspace", func(_ *testing.T, f *fixture) {
		p := hutch.Policy{ReadOnly: []string{filepath.Dir(f.write("a/fixed/file", "x"))}}
		f.cannot(p, "write", "a/fixed/file", "y")
		f.cannot(p, "rename", "a", "b")
		f.can(p, "write", "a/free", "y")
	}},
	{"HiddenPaths", func(t *testing.T, f *fixture) {
		file, inFolder := f.write("deep/key.pem", "private"), f.write("keys/id", "private")
		p := hutch.Policy{Hide: []string{file, filepath.Dir(inFolder)}, ReadOnly: []string{f.project + ":/again", inFolder + ":/id"}}
		for _, path := range []string{file, "/again/deep/key.pem"} {
			equal(t, f.can(p, "read", path), "")
		}
		for _, path := range []string{inFolder, "/again/keys/id", "/id"} {
			f.cannot(p, "read", path)
		}
		f.cannot(p, "overwrite", file, "x")
		f.cannot(p, "rename", "deep", "moved")
		f.can(p, "rename", f.write("deep/other", "x"), "other")
		equal(t, f.can(defaults, "read", file), "private")
	}},
	{"EnvFilesReadAsEmpty", func(t *testing.T, f *fixture) {
		path := f.write(".env.local", "KEY=private")
		equal(t, f.can(defaults, "read", path), "")
		f.cannot(defaults, "write", path, "lost")
		f.cannot(defaults, "rename", path, "unmasked")
		equal(t, f.can(hutch.Policy{ReadOnly: []string{path}}, "read", path), "KEY=private")
	}},
	{"StateIsNeverVisible", func(t *testing.T, f *fixture) {
		state := filepath.Join(f.project, "state")
		var err error
		f.client, err = hutch.Open(hutch.Options{Program: testkit.Hutch(t), StateDir: state})
		testkit.Check(t, err)
		defer dropImages(t, f.client)
		f.cannot(defaults, "read", testkit.Write(t, filepath.Join(state, "file"), "x"))
		f.can(defaults, "read", f.write("file", "x"))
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
		t.Setenv("PRIVATE_THING", "needle-in-env")
		f.cannot(defaults, "search", "needle-", "in-env", "/proc")
		f.can(hutch.Policy{Env: []string{"PRIVATE_THING"}}, "search", "needle-", "in-env", "/proc")
	}},
	{"UnixSocketsWorkInsideOnly", func(t *testing.T, f *fixture) {
		for _, address := range []string{"/tmp/socket", "own.sock", "@own"} {
			equal(t, f.can(defaults, "echo", "unix", address), "hello\n")
		}
		short, err := os.MkdirTemp("", "h") // a socket's path is at most 107 bytes
		testkit.Check(t, err)
		defer os.RemoveAll(short)
		path := testkit.Serve(t, "unix", filepath.Join(short, "socket"), testkit.Greet)
		f.cannot(defaults, "dial", "unix", testkit.Serve(t, "unix", "@"+short, testkit.Greet))
		f.cannot(defaults, "dial", "unix", path)
		f.cannot(hutch.Policy{ReadOnly: []string{short}}, "dial", "unix", path)
		equal(t, f.can(hutch.Policy{ReadWrite: []string{path}}, "dial", "unix", path), "hello\n")
	}},
}
