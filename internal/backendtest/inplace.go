package backendtest

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

// inPlaceChecks are for a backend that can only grant or deny a path where it is.
var inPlaceChecks = []check{
	{"SystemFoldersCannotBeChanged", func(t *testing.T, f *fixture) {
		file := "/etc/passwd"
		if runtime.GOOS == "windows" {
			file = filepath.Join(os.Getenv("SystemRoot"), "System32", "cmd.exe")
		}
		equal(t, f.can(defaults, "read", file) == testkit.Read(t, file), true)
		for _, dir := range []string{filepath.Dir(file), os.TempDir(), f.home} {
			f.cannot(defaults, "overwrite", filepath.Join(dir, "made-by-hutch-test"), "x")
		}
	}},
	{"HomeAndTemporaryFolderArePrivateAndWritable", func(t *testing.T, f *fixture) {
		f.can(defaults, "write", "$HOME/made", "x")
		_, err := os.Stat(filepath.Join(f.home, "made"))
		equal(t, os.IsNotExist(err), true)
		f.can(defaults, "write", "$TMPDIR/made", "x")
		f.cannot(defaults, "read", "$TMPDIR/made")
	}},
	{"SharedPaths", func(t *testing.T, f *fixture) {
		path := testkit.Write(t, filepath.Join(f.root, "data", "file"), "shared")
		dir := filepath.Dir(path)
		f.cannot(hutch.Policy{ReadOnly: []string{dir}}, "write", path, "changed")
		f.can(hutch.Policy{ReadWrite: []string{dir}}, "write", path, "changed")
		equal(t, testkit.Read(t, path), "changed")
		if runtime.GOOS != "windows" { // where a link takes a privilege
			equal(t, f.can(hutch.Policy{ReadOnly: []string{dir + ":~/data"}}, "read", "$HOME/data/file"), "changed")
			f.refuses(hutch.Policy{ReadOnly: []string{dir + ":/data"}}, "cannot put", "/data")
		}
	}},
	{"PathsWithAnyCharacters", func(t *testing.T, f *fixture) {
		name := `it's (allow default) 名前`
		if runtime.GOOS != "windows" {
			name += ` "*\`
		}
		path := testkit.Write(t, filepath.Join(f.root, name, "file"), "shared")
		p := hutch.Policy{ReadOnly: []string{filepath.Dir(path)}}
		equal(t, f.can(p, "read", path), "shared")
		f.cannot(p, "read", testkit.Write(t, filepath.Join(f.root, name+"2", "file"), "private"))
	}},
	{"HiddenPaths", func(t *testing.T, f *fixture) {
		file, inFolder := f.write("deep/key.pem", "private"), f.write("keys/id", "private")
		f.write("deep/other", "open")
		for _, workspace := range []string{"copy", "readonly", "live"} {
			p := hutch.Policy{Workspace: workspace, Hide: []string{file, filepath.Dir(inFolder)}}
			if workspace == "live" && f.copies() {
				f.refuses(p, "cannot hide", "--copy")
				continue
			}
			for _, path := range []string{file, inFolder, "deep/key.pem", "DEEP/Key.pem", "keys/id"} {
				f.shut(p, path)
			}
			equal(t, f.can(p, "read", "deep/other"), "open")
		}
		equal(t, f.can(defaults, "read", file), "private")
	}},
	{"EnvFilesAreShut", func(t *testing.T, f *fixture) {
		path, p := f.write(".env.local", "KEY=private"), defaults
		if f.copies() {
			f.refuses(p, "cannot hide", path)
			p.Workspace = "copy"
		}
		for _, name := range []string{path, ".env.local", ".ENV.local"} {
			f.shut(p, name)
		}
		f.cannot(p, "write", path, "lost")
		f.cannot(p, "rename", path, "unmasked")
		equal(t, f.can(hutch.Policy{Workspace: "readonly", ReadOnly: []string{path}}, "read", path), "KEY=private")
	}},
	{"UnixSocketsWorkInsideOnly", func(t *testing.T, f *fixture) {
		short, err := os.MkdirTemp("", "h") // a socket's path is at most 103 bytes
		testkit.Check(t, err)
		defer os.RemoveAll(short)
		path := testkit.Serve(t, "unix", filepath.Join(short, "socket"), testkit.Greet)
		for _, p := range []hutch.Policy{defaults, {ReadOnly: []string{short}}, {ReadWrite: []string{short}}} {
			f.cannot(p, "dial", "unix", path)
		}
		if runtime.GOOS != "windows" { // where an AppContainer may have none
			equal(t, f.can(hutch.Policy{Workspace: "copy"}, "echo", "unix", "own.sock"), "hello\n")
		}
		if runtime.GOOS == "linux" {
			f.cannot(defaults, "dial", "unix", testkit.Serve(t, "unix", "@"+short, testkit.Greet))
			equal(t, f.can(defaults, "echo", "unix", "@own"+short), "hello\n")
			equal(t, f.can(defaults, "echo", "unix", "own.sock"), "hello\n")
			equal(t, f.can(hutch.Policy{ReadWrite: []string{path}}, "dial", "unix", path), "hello\n")
		}
	}},
}
