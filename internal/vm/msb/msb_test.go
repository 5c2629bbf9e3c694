//go:build unix

// A real msb boots only with hardware, so ./slow has it, in a guest. Here a script fails in its place.
package msb_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/msb"
)

func finding(program string) func(string) string {
	return func(name string) string { return map[string]string{"msb": program}[name] }
}

func hostWith(t *testing.T, script string) vm.Host {
	return vm.Host{Find: finding(testkit.Write(t, filepath.Join(t.TempDir(), "msb"), "#!/bin/sh\n"+script)), Cache: t.TempDir()}
}

func says(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if text := fmt.Sprint(err, hint.Of(err)); !strings.Contains(text, word) {
			t.Errorf("%q lacks %q", text, word)
		}
	}
}

func TestCheckFollowsTheDoctor(t *testing.T) {
	t.Setenv("MSB_BACKEND", "cloud")
	t.Setenv("MSB_API_KEY", "made-up")
	fit := hostWith(t, `[ "$1 $MSB_BACKEND $MSB_API_KEY" = "doctor local " ] && echo "info Version: v0.10.0" >&2`)
	if fitness, err := (msb.Monitor{}).Check(t.Context(), fit); err != nil || fitness.Detail != "microsandbox 0.10.0" {
		t.Errorf("%+v, %v", fitness, err)
	}
	fit.Accelerator = "emulated"
	for want, host := range map[string]vm.Host{
		"npm install -g microsandbox": {Find: finding("")},
		"cannot emulate":              fit,
		"0.6.9 is older":              hostWith(t, `echo "info Version: v0.6.9"`),
		"names no version":            hostWith(t, `true`),
		"exit status 127: no library": hostWith(t, `echo no library; exit 127`),
		"fails: no KVM [load it ":     hostWith(t, `printf 'info Version: v0.6.18\nerror: no KVM\n  → load it\n' >&2; exit 1`),
	} {
		_, err := msb.Monitor{}.Check(t.Context(), host)
		says(t, err, want)
	}
}

func TestFindGoesPastTheScriptOfNpm(t *testing.T) {
	build := map[string]string{"linux/amd64": "linux-x64-gnu", "linux/arm64": "linux-arm64-gnu", "darwin/arm64": "darwin-arm64"}[runtime.GOOS+"/"+runtime.GOARCH]
	for _, want := range []string{
		"microsandbox/bin/microsandbox.cjs",
		"@superradcompany/microsandbox-" + build + "/bin/msb",
		"microsandbox/node_modules/@superradcompany/microsandbox-" + build + "/bin/msb",
	} {
		modules, command := testkit.TempDir(t), filepath.Join(t.TempDir(), "msb")
		testkit.Symlink(t, testkit.Write(t, filepath.Join(modules, "microsandbox/bin/microsandbox.cjs"), "#!"), command)
		want = testkit.Write(t, filepath.Join(modules, want), "#!")
		if got, err := msb.Find(finding(command)); got != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func boot(ctx context.Context, t *testing.T, script string) error {
	program, err := os.Open(testkit.Write(t, filepath.Join(t.TempDir(), "hutch"), "the program"))
	testkit.Check(t, err)
	defer program.Close()
	const console = `mkdir -p "$MSB_HOME/sandboxes/hutch/logs"; echo on the console >"$MSB_HOME/sandboxes/hutch/logs/kernel.log"` + "\n"
	spec := vm.Spec{Host: hostWith(t, console+script), Dir: t.TempDir(), CPUs: 3, Memory: 640 << 20, Program: program, Root: "/root.img", Data: "/data.img"}
	_, err = msb.Monitor{}.Boot(ctx, spec)
	if left, _ := os.ReadDir(spec.Dir); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
	return err
}

func TestFailedBootHasTheLastWords(t *testing.T) {
	says(t, boot(t.Context(), t, `cat root/* >&2; echo "$@" >&2; exit 1`),
		"msb ended", "on the console", "the programrun ", " --no-net ", " --cpus=3 --memory=640M ", "msb doctor")
}

func TestHungBootEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	silent, hung := errors.New("it is silent"), filepath.Join(t.TempDir(), "hung")
	ended := make(chan error)
	go func() { ended <- boot(ctx, t, "touch "+hint.ShellWord(hung)+"; sleep 1000") }()
	testkit.Eventually(t, "it hangs", func() bool {
		_, err := os.Stat(hung)
		return err == nil
	})
	cancel(silent)
	says(t, <-ended, "it is silent", "on the console", "patience")
}
