//go:build unix

package engine_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/testkit"
)

// pretend puts a docker on PATH that answers as those engines do which cannot run here.
func pretend(t *testing.T, endpoint, info, complaint string) (*engine.Engine, error) {
	dir := t.TempDir()
	testkit.Write(t, dir+"/docker", fmt.Sprintf("#!/bin/sh\n[ $1 = context ] && echo '%s' && exit\necho '%s'; echo '%s' >&2; [ -z '%[3]s' ]\n", endpoint, info, complaint))
	for _, name := range append(engine.Variables, "HTTPS_PROXY", "https_proxy") {
		t.Setenv(name, "")
	}
	t.Setenv("PATH", dir)
	return engine.Find(t.Context(), hostpath.Resolver{})
}

func TestPlace(t *testing.T) {
	for _, c := range []struct{ endpoint, fields, want string }{
		{"unix:///Users/ada/.colima/default/docker.sock", `"Name": "colima"`, "Runs in Colima on this computer"},
		{"unix:///var/run/docker.sock", `"OperatingSystem": "Docker Desktop", "KernelVersion": "6.6-microsoft-standard-WSL2"`, "Runs in Docker Desktop on this computer"},
		{"unix:///var/run/docker.sock", `"KernelVersion": "6.6-microsoft-standard-WSL2"`, "Runs in WSL2 on this computer"},
		{"unix:///run/user/1000/docker.sock", `"SecurityOptions": ["name=rootless"]`, "Runs in rootless Docker on this computer"},
		{"ssh://ada@builder.test", `"Name": "builder"`, "Runs in Docker on builder.test"},
	} {
		e, err := pretend(t, c.endpoint, `{"OSType": "linux", `+c.fields+`}`, "")
		testkit.Check(t, err)
		if got := e.Place(t.Context()); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestFailuresNameTheirFix(t *testing.T) {
	const down = "Cannot connect to the Docker daemon at unix:///x. Is the docker daemon running?"
	for _, c := range []struct{ endpoint, info, complaint, want string }{
		{"unix:///Users/ada/.colima/default/docker.sock", "", down, "Colima is not running [run `colima start`]"},
		{"unix:///var/run/docker.sock", `{"ServerErrors": ["` + down + `"]}`, "", map[string]string{"linux": "sudo systemctl start docker", "darwin": "start Docker Desktop"}[runtime.GOOS]},
		{"", "", "permission denied while trying to connect to the Docker daemon socket", "usermod -aG docker"},
		{"", "", "write /var/lib/docker/tmp/x: no space left on device", "docker system prune"},
		{"", "", "Get https://registry.test/v2/: net/http: request canceled (Client.Timeout exceeded)", "the engine itself needs it"},
		{"", `{"OSType": "windows"}`, "", "not for Linux"},
	} {
		if _, err := pretend(t, c.endpoint, c.info, c.complaint); !strings.Contains(fmt.Sprint(err, hint.Of(err)), c.want) {
			t.Errorf("%q is not in: %v %v", c.want, err, hint.Of(err))
		}
	}
}

func TestShortcomings(t *testing.T) {
	const capped = `{"OSType": "linux", "Name": "colima", "MemoryLimit": true, "PidsLimit": true, `
	e, err := pretend(t, "", capped+`"NCPU": 4, "MemTotal": 8000000000}`, "")
	testkit.Check(t, err)
	if problems, _ := e.Shortcomings(t.Context(), 50<<30); problems != nil {
		t.Error(problems)
	}
	e, err = pretend(t, "", capped+`"NCPU": 1, "MemTotal": 2147483648}`, "")
	testkit.Check(t, err)
	t.Setenv("HTTPS_PROXY", "http://proxy.test")
	got := fmt.Sprint(e.Shortcomings(t.Context(), 1<<30))
	for _, want := range []string{"2.0 GiB of memory", "1 CPU", "1.0 GiB of disk", "proxy", "colima start --cpu"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in: %s", want, got)
		}
	}
}

func TestAnEngineThatASandboxCouldHaveWrittenIsNotRun(t *testing.T) {
	e, err := pretend(t, "", `{"OSType": "linux"}`, "")
	testkit.Check(t, err)
	dir, _ := filepath.EvalSymlinks(filepath.Dir(e.Program))
	if _, err := engine.Find(t.Context(), hostpath.Resolver{Tainted: []string{dir}}); !errors.Is(err, engine.ErrNone) {
		t.Error(err)
	}
}
