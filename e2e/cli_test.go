//go:build linux

package e2e

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestTranscripts(t *testing.T) {
	u := newUser(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", strings.Join(u.path, ":"))
			env.Setenv("HOME", filepath.Join(env.WorkDir, "home"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// status N COMMAND... requires an exit status.
			"status": func(ts *testscript.TestScript, _ bool, args []string) {
				status := 0
				if exit := (*exec.ExitError)(nil); errors.As(ts.Exec(args[1], args[2:]...), &exit) {
					status = exit.ExitCode()
				}
				if strconv.Itoa(status) != args[0] {
					ts.Fatalf("exit status %d, want %s", status, args[0])
				}
			},
		},
	})
}

func TestBadInputStopsTheStart(t *testing.T) {
	u := newUser(t)
	u.write("broken.env", "A=1\nsk-pasted-by-mistake\n")
	u.setenv("SET=made-up-value", "TINY=x")
	for flags, cause := range map[string]string{
		"--nett off":                  "unknown flag: --nett",
		"--net ask-me":                `unknown network mode "ask-me"`,
		"--workspace rw":              `unknown workspace mode "rw"`,
		"--copy --checkpoint":         "changes nothing that",
		"--copy --copy-limit lots":    `"lots" is not a size`,
		"--copy":                      "needs git",
		"--timeout soon":              `"soon"`,
		"--agent hal":                 `unknown agent "hal"`,
		"--backend docker:ubuntu":     "container:NAME is for a container that is running, and image:IMAGE",
		"--backend chroot":            `there is no backend "chroot"`,
		"--backend host --net off":    "cannot enforce --net off",
		"--backend host --secret SET": "cannot enforce --secret",
		"-C missing":                  "missing: no such file",
		"-C ~":                        "your home folder",
		"-C /":                        "the whole machine",
		"-C . --workspace private":    "has no project",
		"--ro missing":                "missing: no such file",
		"--rw ~":                      "your home folder",
		"--ro broken.env:/proc/x":     "needs /proc/x for itself",
		"--ro /usr/bin:" + u.abs("x"): "makes no mount points",
		"--hide missing":              "no such file",
		"--hide .":                    "would hide the workspace",
		"--allow *.com":               "anyone can register",
		"--allow https://a.test/x":    "name the host alone: a.test",
		"--allow a.test:0":            "not a port",
		"--allow 10.0.0.1":            "--route 10.0.0.1:80=10.0.0.1:80",
		"--deny @everything":          "no such preset",
		"--route a.test=b.test":       "both sides need a port",
		"--ca broken.env":             "no PEM certificate",
		"--secret UNSET@a.test":       "the variable is not set",
		"--secret SET":                "names no host",
		"--secret TINY@a.test":        "must be 6 to",
		"--secret SET@*.github.io":    "many owners",
		"--secret SET@a.test -e SET":  "-e sets SET",
		"--secret K=sk-pasted@a.test": "never its value",
		"--env-file broken.env":       "line 2: expected NAME=VALUE",
		"-e =x":                       "needs a variable's name",
		"--name \x1b[2J":              "cannot name a sandbox",
	} {
		r := u.try("touch ran", strings.Fields(flags)...)
		lines := strings.Split(strings.TrimSpace(r.stderr), "\n")
		if r.status != 125 || r.stdout != "" || len(lines) < 2 || !strings.HasPrefix(lines[0], "hutch: ") || !strings.HasPrefix(lines[1], "hint: ") {
			t.Errorf("%s: want status 125, a cause and a hint; got %+v", flags, r)
		}
		contains(t, r.stderr, cause)
		lacks(t, r.stderr, "sk-pasted", "made-up-value", "\x1b")
	}
	equal(t, u.outside("ls"), "broken.env")
	u.inside("touch ran")
}

func TestDoctorFindsAllWell(t *testing.T) {
	u := newUser(t)
	u.needs("util-linux", "unshare")
	contains(t, u.outside("hutch doctor"), "ok       native", "ok       nesting")
}
