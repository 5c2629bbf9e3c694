//go:build slow && linux

package slow

import (
	"bufio"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hutch/hutch/internal/testkit"
)

func TestLifeOnMicrosandbox(t *testing.T) {
	switch thisHost {
	case "":
		self, err := os.Executable()
		testkit.Check(t, err)
		ran := false
		runNested(t, self, []string{"-test.run=^" + t.Name() + "$" + chosenChecks()}, func(line string) {
			t.Log(line)
			ran = ran || strings.Contains(line, "--- PASS: "+t.Name()+"/")
		})
		equal(t, "whether a test passed in the guest", ran, true)
		return
	case nestedHost:
	default:
		t.Skip("this guest has no microsandbox")
	}
	// Too long for a socket, and with what msb's flags take for separators.
	state := filepath.Join(testkit.TempDir(t), "state:a,"+strings.Repeat("long", 20))
	t.Setenv("HUTCH_HOME", state)
	t.Chdir(filepath.Dir(testkit.Write(t, filepath.Join(testkit.TempDir(t), "project", "notes"), "from the host")))
	backend := "--backend=microsandbox:" + testkit.ServeRegistry(t, false).Push("busybox:1", testkit.Image(t, v1.Config{}, testkit.Busybox(t)))
	// Starting a machine takes longer than try allows.
	do := func(t *testing.T, args ...string) string {
		t.Helper()
		var stderr strings.Builder
		command := exec.Command(hutch, args...)
		command.Stderr = &stderr
		out, err := command.Output()
		if err != nil {
			t.Fatalf("%s: %v\n%s%s", command, err, out, &stderr)
		}
		return strings.TrimSpace(string(out))
	}

	t.Run("RefusedWithTheDoctorsReason", func(t *testing.T) {
		must(t, try(t, "modprobe", "-r", "kvm_amd"))
		defer func() { must(t, try(t, "modprobe", "kvm_amd")) }()
		if r := try(t, hutch, "run", backend, "--", "true"); r.status != 125 || !strings.Contains(r.stderr, "`msb doctor` fails: ") || !strings.Contains(r.stderr, "KVM") {
			t.Errorf("status %d: %s", r.status, r.stderr)
		}
	})
	t.Run("StopKeepsItsChanges", func(t *testing.T) {
		do(t, "create", "kept", backend, "--memory=256M", "--cpus=1", "--workspace=live")
		inside := func(script string) string { return do(t, "exec", "kept", "--", "sh", "-ec", script) }
		equal(t, "the host's file", inside("cat notes; echo kept >/usr/made; echo back >reply"), "from the host")
		equal(t, "the sandbox's file", testkit.Read(t, "reply"), "back\n")
		equal(t, "its network devices", inside(`sed -n 's/^ *\(.*\):.*/\1/p' /proc/net/dev | grep -e ^eth -e ^lo`), "lo")
		if kib := number(t, strings.TrimSuffix(field(t, inside("cat /proc/meminfo"), "MemTotal:"), " kB")); kib < 512<<10 || kib > 1<<20 {
			t.Errorf("the machine has %d KiB", kib)
		}
		if r := try(t, hutch, "exec", "kept", "--", "tail", "/dev/zero"); r.status != 137 || !strings.Contains(r.stderr, "memory limit") {
			t.Errorf("a process that grows ended with status %d: %s", r.status, r.stderr)
		}
		equal(t, "whether msb runs", len(msbProcesses()) > 0, true)
		equal(t, "the user's own machines", must(t, try(t, "msb", "list", "--quiet")), "")
		do(t, "stop", "kept")
		equal(t, "msb's processes", strings.Join(msbProcesses(), "\n"), "")
		do(t, "wake", "kept")
		equal(t, "its own file", inside("cat /usr/made"), "kept")
		do(t, "rm", "kept")
		noMachineLeft(t, state)
	})
	t.Run("KilledHutchLeavesNothing", func(t *testing.T) {
		for _, moment := range []string{"booting", "running"} {
			command := exec.Command(hutch, "run", backend, "--memory=256M", "--", "sh", "-c", "echo up; sleep 1000")
			out, err := command.StdoutPipe()
			testkit.Check(t, err)
			testkit.Check(t, command.Start())
			if moment == "booting" {
				// The second is the machine's own.
				for deadline := time.Now().Add(2 * time.Minute); len(msbProcesses()) < 2 && time.Now().Before(deadline); {
					time.Sleep(300 * time.Millisecond)
				}
				equal(t, "the number of msb's processes", len(msbProcesses()), 2)
			} else {
				line, _ := bufio.NewReader(out).ReadString('\n')
				equal(t, "the command's first line", line, "up\n")
			}
			testkit.Check(t, command.Process.Signal(syscall.SIGKILL))
			_ = command.Wait()
			testkit.Eventually(t, "msb has ended, killed while "+moment, func() bool { return msbProcesses() == nil })
			do(t, "prune")
			noMachineLeft(t, state)
		}
	})
}

// msbProcesses returns the arguments of each.
func msbProcesses() (all []string) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if program, _ := os.Readlink(dir + "/exe"); filepath.Base(program) == "msb" {
			args, _ := os.ReadFile(dir + "/cmdline")
			all = append(all, strings.ReplaceAll(string(args), "\x00", " "))
		}
	}
	return all
}

func noMachineLeft(t *testing.T, state string) {
	t.Helper()
	equal(t, "msb's processes", strings.Join(msbProcesses(), "\n"), "")
	testkit.Check(t, filepath.WalkDir(state, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.Name() == "msb.db" || entry.Name() == "data.img") {
			t.Errorf("%s is left", path)
		}
		return err
	}))
}
