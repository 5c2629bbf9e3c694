//go:build unix

package hostpath_test

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/testkit"
)

func TestWithin(t *testing.T) {
	for _, c := range []struct {
		path, dir string
		want      bool
	}{{"/a", "/a", true}, {"/a/b", "/a", true}, {"/a", "/", true}, {"/ab", "/a", false}, {"/a", "/a/b", false}} {
		if hostpath.Within(c.path, c.dir) != c.want {
			t.Errorf("Within(%q, %q) is not %t", c.path, c.dir, c.want)
		}
	}
}

// tree makes a home and a project, which is tainted, with links between them.
func tree(t *testing.T) (string, hostpath.Resolver) {
	root := testkit.TempDir(t)
	for _, path := range []string{"/home/bin/tool", "/project/bin/tool"} {
		testkit.Write(t, root+path, "#!/bin/sh\n")
	}
	testkit.Write(t, root+"/home/data/tool", "not executable")
	testkit.Check(t, os.Mkdir(root+"/home/links", 0o755))
	for link, text := range map[string]string{
		"/home/own": "bin", "/home/loop": "loop", "/home/into": "../project/bin", "/home/through": "../project/out",
		"/home/links/tool": "../../project/bin/tool",
		"/project/in":      "bin", "/project/out": root + "/home/bin", "/project/up": "..",
	} {
		testkit.Check(t, os.Symlink(text, root+link))
	}
	return root, hostpath.Resolver{Tainted: []string{root + "/project"}}
}

func TestResolve(t *testing.T) {
	root, paths := tree(t)
	for _, c := range []struct {
		path, want string
		trusted    bool
	}{
		{"/home/own/tool", "/home/bin/tool", true},
		{"/home//./own/../bin/", "/home/bin", true},
		{"/home/into/..", "/project", false},
		{"/project/in/tool", "/project/bin/tool", false},
	} {
		if got, err := paths.Resolve(root + c.path); got.Path != root+c.want {
			t.Errorf("Resolve(%s) = %v, %v; want %s", c.path, got, err, c.want)
		}
		if _, err := paths.Trusted(root + c.path); (err == nil) != c.trusted || errors.Is(err, hostpath.ErrTainted) == c.trusted {
			t.Errorf("Trusted(%s): %v; want trusted = %t", c.path, err, c.trusted)
		}
	}
	for path, want := range map[string]error{"/home/loop": syscall.ELOOP, "/home/missing": fs.ErrNotExist} {
		if _, err := paths.Resolve(root + path); !errors.Is(err, want) {
			t.Errorf("Resolve(%s): %v; want %v", path, err, want)
		}
	}
}

func TestPlantedLinksAreNotFollowed(t *testing.T) {
	root, paths := tree(t)
	for _, path := range []string{"/project/out/tool", "/project/up/home/bin/tool", "/home/through/tool", "/project/in/../../home/bin/tool"} {
		var planted *hostpath.PlantedLinkError
		if got, err := paths.Resolve(root + path); !errors.As(err, &planted) {
			t.Errorf("Resolve(%s) = %v, %v; want a planted link", path, got, err)
		}
		if got, err := (hostpath.Resolver{}).Resolve(root + path); got.Path != root+"/home/bin/tool" {
			t.Errorf("with nothing tainted, Resolve(%s) = %v, %v", path, got, err)
		}
	}
}

func TestOnlyTrustedProgramsAreFound(t *testing.T) {
	root, paths := tree(t)
	want := []string{root + "/home/links", root + "/home/data", root + "/home/bin"}
	dirs := paths.SearchPath(".::bin:" + root + "/project/bin:" + root + "/home/into:" + want[0] + ":" + want[1] + ":" + want[2] + ":" + want[0])
	if !slices.Equal(dirs, want) {
		t.Errorf("SearchPath = %q; want %q", dirs, want)
	}
	if got := paths.Program(dirs, "tool"); got != root+"/home/bin/tool" {
		t.Errorf("Program = %q", got)
	}
}

func TestFilesArePrivateBoundedAndRegular(t *testing.T) {
	dir := t.TempDir()
	file := testkit.Write(t, dir+"/file", "older and longer")
	testkit.Check(t, hostpath.WriteFile(file, []byte("12345")))
	if info, err := os.Stat(file); err != nil || info.Mode() != 0o600 {
		t.Errorf("WriteFile left %v, %v", info, err)
	}
	if got, err := hostpath.ReadFile(file, 5); string(got) != "12345" {
		t.Errorf("at the limit: %q, %v", got, err)
	}
	testkit.Check(t, syscall.Mkfifo(dir+"/fifo", 0o600))
	for _, path := range []string{file, dir, dir + "/fifo"} {
		if got, err := hostpath.ReadFile(path, 4); err == nil {
			t.Errorf("ReadFile(%s) = %q; want an error", path, got)
		}
	}
}
