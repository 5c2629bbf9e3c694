//go:build unix

package seatbelt

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/backend"
)

func TestPathsAreSpelledAsTheKernelDoes(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	if err := errors.Join(os.Mkdir(dir+"/app", 0o700), os.WriteFile(dir+"/app/.env", nil, 0o600), os.Symlink("app", dir+"/link")); err != nil {
		t.Fatal(err)
	}
	folder := speller(func(dir string) (string, error) { return strings.ToUpper(dir), nil })
	for name, want := range map[string]string{"/app": "/APP", "/app/.env": "/APP/.env", "/app/not/yet": "/APP/not/yet", "/link": "/link"} {
		if got, err := folder.find(dir+name, true); err != nil || got != strings.ToUpper(dir)+want {
			t.Errorf("%s is %s: %v", name, got, err)
		}
	}
	if got, err := folder.find(dir+"/link/.env", true); err == nil {
		t.Errorf("a rule for %s would match nothing", got)
	}
	info, _ := os.Stat(dir + "/app/.env")
	if name := nameOnDisk(dir+"/app", ".ENV", info); name != ".env" {
		t.Errorf("its name is %s", name)
	}

	asIs := speller(func(dir string) (string, error) { return dir, nil })
	r, err := asIs.rulesFor("/no/hutch", backend.Plan{Owner: backend.Owner{Dir: "/var/no/own"}, Mounts: []backend.Mount{cover(backend.Hide, "/tmp/no/.env")}})
	if err != nil || r.mounts[0] != grant(backend.Private, "/private/var/no/own", true) || r.mounts[1].Target != "/private/tmp/no/.env" {
		t.Errorf("%+v: %v", r, err)
	}
}
