package msb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/tether"
)

const installHint = "install microsandbox: `npm install -g microsandbox`"

// oldest is the first release that hutch was tried with.
var oldest = []int{0, 6, 18}

// Find returns the msb on PATH. Where that is npm's script, it returns the program which the script would start,
// and so spares each machine two processes of Node.
func Find(find func(name string) string) (string, error) {
	program := find("msb")
	if program == "" {
		return "", hint.Wrap(errors.New("msb is not installed"), installHint)
	}
	script, err := filepath.EvalSymlinks(program)
	if err != nil || filepath.Base(script) != "microsandbox.cjs" {
		return script, hint.Wrap(err, installHint)
	}
	build := map[string]string{"linux/amd64": "linux-x64-gnu", "linux/arm64": "linux-arm64-gnu", "darwin/arm64": "darwin-arm64"}[runtime.GOOS+"/"+runtime.GOARCH]
	for _, modules := range []string{"../../node_modules", "../../.."} {
		native := filepath.Join(script, modules, "@superradcompany", "microsandbox-"+build, "bin", "msb")
		if _, err := os.Stat(native); err == nil {
			return native, nil
		}
	}
	return script, nil
}

// environment leaves out the user's settings of msb, which could name its cloud, or give the machine more.
func environment(host vm.Host, home string) []string {
	return append(tether.Inherited("HOME", "MSB_LIBKRUNFW_PATH"), tether.Path(host), "MSB_HOME="+home, "MSB_BACKEND=local", "NO_COLOR=1")
}

// Check implements vm.Monitor.
func (Monitor) Check(ctx context.Context, host vm.Host) (vm.Fitness, error) {
	program, err := Find(host.Find)
	if err != nil {
		return vm.Fitness{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	doctor := exec.CommandContext(ctx, program, "doctor")
	doctor.Dir, doctor.Env, doctor.WaitDelay = "/", environment(host, filepath.Join(host.Cache, "microsandbox")), time.Second
	report, err := doctor.CombinedOutput()
	if err != nil {
		return vm.Fitness{}, diagnosis(string(report), errors.Join(ctx.Err(), err))
	}
	version, err := checkVersion(string(report))
	if err != nil {
		return vm.Fitness{}, err
	}
	if host.Accelerator == "emulated" {
		return vm.Fitness{}, hint.Wrap(errors.New(`microsandbox cannot emulate a machine, and vm.accelerator is "emulated"`), `set it to "auto", or use qemu:IMAGE`)
	}
	return vm.Fitness{Detail: "microsandbox " + version, Caveats: []string{
		"msb runs as you, with no wall of hutch's around it",
		"msb gives the machine a network device and refuses all that comes from it; the sandbox does not have that device",
		"the machine's kernel, but not the sandbox, can write to one private folder of the host's",
	}}, nil
}

// diagnosis turns the doctor's error into one of hutch's, and its arrows into next steps.
func diagnosis(report string, failure error) error {
	var reasons, steps []string
	var tail vm.Tail
	for line := range strings.Lines(report) {
		_, _ = tail.Write([]byte(line))
		line = strings.TrimSpace(line)
		if reason, is := strings.CutPrefix(line, "error: "); is {
			reasons = append(reasons, reason)
		} else if step, is := strings.CutPrefix(line, "→ "); is {
			steps = append(steps, step)
		}
	}
	if reasons == nil {
		return hint.Wrap(fmt.Errorf("`msb doctor` fails: %w: %s", failure, tail.String()), installHint)
	}
	return hint.Wrap(errors.New("`msb doctor` fails: "+strings.Join(reasons, "; ")), append(steps, "run `msb doctor` for its whole report")...)
}

func checkVersion(report string) (string, error) {
	found := regexp.MustCompile(`Version: v?((\d+)\.(\d+)\.(\d+))`).FindStringSubmatch(report)
	if found == nil {
		return "", hint.Wrap(errors.New("`msb doctor` names no version"), installHint)
	}
	numbers := make([]int, len(oldest))
	for i := range numbers {
		numbers[i], _ = strconv.Atoi(found[2+i])
	}
	if slices.Compare(numbers, oldest) < 0 {
		return "", hint.Wrap(fmt.Errorf("microsandbox %s is older than %d.%d.%d", found[1], oldest[0], oldest[1], oldest[2]), installHint)
	}
	return found[1], nil
}
