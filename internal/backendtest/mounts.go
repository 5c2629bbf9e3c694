package backendtest

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

// mountChecks are for a backend that can put a file anywhere.
var mountChecks = []check{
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
	{"HiddenPaths", func(t *testing.T, f *fixture) {
		file, inFolder := f.write("deep/key.pem", "private"), f.write("keys/id", "private")
		p := hutch.Policy{Hide: []string{file, filepath.Dir(inFolder)}, ReadOnly: []string{f.project + ":/again", inFolder + ":/id"}}
		for _, path := range []string{filepath.Join(f.workspace(), "deep/key.pem"), "/again/deep/key.pem"} {
			equal(t, f.can(p, "read", path), "")
		}
		for _, path := range []string{inFolder, "/again/keys/id", "/id"} {
			f.cannot(p, "read", path)
		}
		f.cannot(p, "overwrite", file, "x")
		f.cannot(p, "rename", "deep", "moved")
		f.write("deep/other", "x")
		f.can(p, "rename", "deep/other", "other")
		equal(t, f.can(defaults, "read", file), "private")
	}},
	{"EnvFilesReadAsEmpty", func(t *testing.T, f *fixture) {
		path := f.write(".env.local", "KEY=private")
		equal(t, f.can(defaults, "read", path), "")
		f.cannot(defaults, "write", path, "lost")
		f.cannot(defaults, "rename", path, "unmasked")
		equal(t, f.can(hutch.Policy{ReadOnly: []string{path}}, "read", path), "KEY=private")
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
		if granted := (hutch.Policy{ReadWrite: []string{path}}); f.ownKernel {
			f.refuses(granted, "socket", "--route")
		} else {
			equal(t, f.can(granted, "dial", "unix", path), "hello\n")
		}
	}},
}
