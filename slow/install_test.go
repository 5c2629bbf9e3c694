//go:build slow && linux

package slow

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// TestInstall takes what is committed, as a user's clone would.
func TestInstall(t *testing.T) {
	if os.Geteuid() != 0 {
		testkit.Missing(t, "root; run `sudo .ci/slow install`")
	}
	for program, from := range map[string]string{"curl": "curl", "dpkg": "dpkg", "fish": "fish", "git": "git", "man": "man-db", "systemd-analyze": "systemd", "zsh": "zsh"} {
		testkit.Require(t, program, "install "+from)
	}
	checkout, err := filepath.Abs("..")
	testkit.Check(t, err)
	// At one path, because that is part of the build cache's keys.
	cache, err := os.UserCacheDir()
	testkit.Check(t, err)
	clone, out := filepath.Join(cache, "hutch-install-test"), testkit.TempDir(t)
	testkit.Check(t, os.RemoveAll(clone))
	t.Cleanup(func() { os.RemoveAll(clone) })
	shellIn(t, "/", `git clone -q "$1" "$2"`, "file://"+checkout, clone)
	commit := shellIn(t, clone, "git rev-parse HEAD")[:12]

	// The README's own lines, with another home for their ~. Go keeps its caches, and has its default for VCS stamping.
	builds := regexp.MustCompile(`(?m)^CGO_ENABLED=0 go build .*`).FindAllString(testkit.Read(t, clone+"/README.md"), -1)
	shellIn(t, clone, `export GOCACHE=$(go env GOCACHE) GOMODCACHE=$(go env GOMODCACHE) GOFLAGS=-buildvcs=auto HOME=$1`+"\n"+strings.Join(builds, "\n"), out+"/built")
	// A tag, since that is when Go's own version leaves the commit out.
	shellIn(t, clone, `git tag v0.99.0-rc.1; go run ./packaging -trimpath=false -o "$1" -targets "$2"; cd "$1"; sha256sum --check SHA256SUMS`, out, "linux/"+runtime.GOARCH)
	testkit.Check(t, os.RemoveAll(clone))

	api := testkit.ServeTLS(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer made-up-token")
	})
	for _, way := range []string{"clone", "archive", "deb"} {
		t.Run(way, func(t *testing.T) {
			install := exec.Command("testdata/install", way, out, commit, api.CA, api.Route("api.test"))
			install.Env, install.SysProcAttr = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8"}, &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
			if said, err := install.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, said)
			}
		})
	}
}

func shellIn(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	shell := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	shell.Dir = dir
	out, err := shell.CombinedOutput()
	if err != nil {
		t.Fatalf("%s\n%v\n%s", script, err, out)
	}
	return string(out)
}
