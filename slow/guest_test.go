//go:build slow && linux

package slow

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

// onEachHost runs tests as a subtest for each host. Outside the guest it boots
// one, where the calling test runs again, and reports what happened there.
func onEachHost(t *testing.T, tests func(*testing.T)) {
	if thisHost != "" {
		if testkit.Read(t, "/opt/slow/caller") == t.Name() {
			t.Run(thisHost, tests)
		}
		return
	}
	dir := boot(t)
	for _, host := range hosts {
		t.Run(host, func(t *testing.T) {
			output := testkit.Read(t, filepath.Join(dir, host))
			t.Log("in the guest:\n" + output)
			if !strings.HasSuffix(output, "\nstatus 0\n") || !strings.Contains(output, "--- PASS: "+t.Name()+"/") {
				t.Error("the tests in the guest failed, or did not run")
			}
		})
	}
	if t.Failed() {
		t.Log("the guest's console:\n" + testkit.Read(t, filepath.Join(dir, "console")))
	}
}

// boot runs the guest to its end. It returns a folder with a file of output for each host, and for the console.
func boot(t *testing.T) string {
	self, err := os.Executable()
	testkit.Check(t, err)
	args := []string{"-device", "virtio-serial-device"}
	for i, host := range hosts {
		args = append(args, "-chardev", "file,id="+host+",path="+host, "-device", fmt.Sprintf("virtserialport,nr=%d,chardev=%s", i+1, host))
	}
	dir := testkit.TempDir(t)
	ctx, cancel := context.WithTimeout(t.Context(), 26*time.Minute)
	defer cancel()
	if err := runGuest(guestCommand(ctx, t, dir, map[string]string{
		"boot": testkit.Read(t, "testdata/boot"), "run-tests": testkit.Read(t, "testdata/run-tests"),
		"hutch": testkit.Read(t, testkit.Hutch(t)), "tests": testkit.Read(t, self),
		"caller": t.Name(), "pattern": flag.Lookup("test.run").Value.String(),
	}, args...)); err != nil {
		t.Error(err)
	}
	return dir
}

// guestCommand returns a QEMU that writes its console to dir. The guest has files in /opt/slow, and runs the one named boot.
func guestCommand(ctx context.Context, t *testing.T, dir string, files map[string]string, devices ...string) *exec.Cmd {
	guest := os.Getenv("HUTCH_SLOW_GUEST")
	if guest == "" {
		testkit.Missing(t, "a guest; run .ci/slow")
	}
	qemu := testkit.Require(t, "qemu-system-x86_64", "run .ci/slow")
	makeInitrd(t, guest, dir, files)
	command := exec.CommandContext(ctx, qemu, append([]string{
		"-M", "microvm", "-global", "virtio-mmio.force-legacy=false", "-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "1024",
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "file:console",
		"-kernel", filepath.Join(guest, "vmlinuz"), "-initrd", "initrd.cpio",
		"-append", "console=ttyS0 quiet panic=-1 reboot=t cgroup_no_v1=all tsc_early_khz=" + clockKHz(t),
		"-drive", "id=root,if=none,format=raw,snapshot=on,file=" + filepath.Join(guest, "root.img"),
		"-device", "virtio-blk-device,drive=root",
	}, devices...)...)
	command.Dir, command.SysProcAttr = dir, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command
}

func runGuest(command *exec.Cmd) error {
	runtime.LockOSThread() // Pdeathsig belongs to the thread
	defer runtime.UnlockOSThread()
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("qemu: %w\n%s", err, out)
	}
	return nil
}

// makeInitrd adds files to the guest's initrd, as dir/initrd.cpio.
func makeInitrd(t *testing.T, guest, dir string, files map[string]string) {
	tree := filepath.Join(dir, "initrd")
	testkit.Check(t, os.CopyFS(tree, os.DirFS(filepath.Join(guest, "initrd"))))
	testkit.Write(t, filepath.Join(tree, "init"), testkit.Read(t, "testdata/init"))
	for name, content := range files {
		testkit.Check(t, os.Chmod(testkit.Write(t, filepath.Join(tree, "slow", name), content), 0o755))
	}
	pack := exec.Command("sh", "-ec", "find . | cpio --quiet -o -H newc -R 0:0 >../initrd.cpio")
	pack.Dir = tree
	if out, err := pack.CombinedOutput(); err != nil {
		t.Fatalf("pack the initrd: %v\n%s", err, out)
	}
}

// clockKHz is this machine's clock rate. An emulated microvm hangs if it has to measure that itself.
func clockKHz(t *testing.T) string {
	match := regexp.MustCompile(`(?m)^cpu MHz\s*: (\d+)`).FindStringSubmatch(testkit.Read(t, "/proc/cpuinfo"))
	if match == nil {
		t.Fatal("/proc/cpuinfo gives no clock rate")
	}
	return match[1] + "000"
}
