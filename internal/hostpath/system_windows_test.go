package hostpath_test

import (
	"errors"
	"os"
	"os/exec"
	"testing"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/testkit"
)

func TestWithin(t *testing.T) {
	for _, c := range []struct {
		path, dir string
		want      bool
	}{
		{`C:\a\b`, `c:\A`, true}, {`C:\a`, `C:\`, true}, {`C:\a/b`, `C:\a`, true}, {`\\host\share\a`, `\\host\share\`, true}, {"/a/b", "/a", true},
		{`C:\ab`, `C:\a`, false}, {`D:\a`, `C:\`, false}, {`C:\a`, "", false},
	} {
		if hostpath.Within(c.path, c.dir) != c.want {
			t.Errorf("Within(%q, %q) is not %t", c.path, c.dir, c.want)
		}
	}
}

func TestPlain(t *testing.T) {
	for name, want := range map[string]bool{"src/a b.go": true, ".env": true, ".env.": false, "a /b": false, "a:b": false, `a\b`: false, "a/NUL": false} {
		if hostpath.Plain(name) != want {
			t.Errorf("Plain(%q) is not %t", name, want)
		}
	}
}

func TestStreamsAreNoFiles(t *testing.T) {
	if got, err := (hostpath.Resolver{}).Resolve(testkit.Write(t, t.TempDir()+`\.env`, "") + "::$DATA"); err == nil {
		t.Errorf("got %v", got)
	}
}

func TestProgramsAreFoundByTheirEnding(t *testing.T) {
	root := testkit.TempDir(t)
	t.Setenv("PATHEXT", ".EXE;.CMD")
	for _, name := range []string{`\project\npm.exe`, `\bin\npm`, `\bin\npm.cmd`} {
		testkit.Write(t, root+name, "")
	}
	paths := hostpath.Resolver{Tainted: []string{root + `\project`}}
	dirs := paths.SearchPath(hostpath.JoinList([]string{".", root + `\PROJECT`, root + `\bin`}))
	for _, name := range []string{"npm", "npm.cmd"} {
		if got := paths.Program(dirs, name); got != root+`\bin\npm.cmd` {
			t.Errorf("%s is %q", name, got)
		}
	}
	if !hostpath.Writable(root) || hostpath.Writable(root+`\missing`) {
		t.Error("Writable is wrong")
	}
}

func TestAJunctionIsALink(t *testing.T) {
	root := testkit.TempDir(t)
	testkit.Write(t, root+`\home\key`, "")
	testkit.Write(t, root+`\project\file`, "")
	_ = exec.Command("cmd", "/c", "mklink", "/j", root+`\project\out`, root+`\home`).Run()
	if _, err := os.Readlink(root + `\project\out`); err != nil {
		t.Skip("no junction could be made: ", err)
	}
	var planted *hostpath.PlantedLinkError
	if got, err := (hostpath.Resolver{Tainted: []string{root + `\project`}}).Resolve(root + `\project\out\key`); !errors.As(err, &planted) {
		t.Errorf("got %v, %v", got, err)
	}
}
