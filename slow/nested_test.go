//go:build slow && linux

package slow

import (
	"bufio"
	"bytes"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/testkit"
)

// nestedHost is thisHost in a guest whose emulated processor has virtualisation, and which has microsandbox.
const nestedHost = "nested"

// nestedSilence is how long such a guest may print nothing. One check starts up to a dozen machines.
const nestedSilence = 30 * time.Minute

// runNested runs a program of tests in that guest, and gives each line of its output to heard as it comes.
func runNested(t *testing.T, tests string, args []string, heard func(line string)) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	silence := time.AfterFunc(nestedSilence, cancel)
	defer silence.Stop()
	dir := testkit.TempDir(t)
	// A sandbox's machine has 2 GiB by default.
	command := guestCommand(ctx, t, dir, nestedFiles(t, tests, args), "-smp", "1", "-m", "5120",
		"-device", "virtio-serial-device", "-chardev", "stdio,id=out,signal=off", "-device", "virtserialport,nr=1,chardev=out")
	var complaints bytes.Buffer
	command.Stderr = &complaints
	// At the end of its stdin, QEMU would close the port.
	_, err := command.StdinPipe()
	testkit.Check(t, err)
	out, err := command.StdoutPipe()
	testkit.Check(t, err)
	runtime.LockOSThread() // Pdeathsig belongs to the thread
	defer runtime.UnlockOSThread()
	testkit.Check(t, command.Start())

	var last string
	lines := bufio.NewScanner(out)
	for lines.Buffer(nil, 4<<20); lines.Scan(); silence.Reset(nestedSilence) {
		last = lines.Text()
		heard(last)
	}
	if err := command.Wait(); err != nil || last != "status 0" {
		t.Errorf("the tests in the guest failed, or did not end; qemu: %v\n%s\nthe guest's console:\n%s", err, &complaints, testkit.Read(t, filepath.Join(dir, "console")))
	}
}

func nestedFiles(t *testing.T, tests string, args []string) map[string]string {
	msb := filepath.Join(os.Getenv("HUTCH_SLOW_GUEST"), "..", "microsandbox")
	if _, err := os.Stat(msb); err != nil {
		testkit.Missing(t, "microsandbox; run .ci/slow")
	}
	command := "HUTCH_SLOW_HOST=" + nestedHost + " HUTCH_TEST_BUILT=/opt/slow HUTCH_TEST_REQUIRE=1 /opt/slow/tests -test.v"
	for _, arg := range args {
		command += " " + hint.ShellWord(arg)
	}
	files := map[string]string{"command": command}
	for name, source := range map[string]string{
		"boot": "testdata/boot-nested", "tests": tests, "hutch": testkit.Hutch(t), "probe": testkit.Build(t, "internal/backendtest/probe", false),
		"busybox": "/bin/busybox", "docker-registry": testkit.Require(t, "docker-registry", "run .ci/slow"),
	} {
		files[name] = testkit.Read(t, source)
	}
	libraries, _ := fs.Glob(os.DirFS(msb), "lib/*")
	for _, part := range append(libraries, "bin/msb") {
		files["msb/"+part] = testkit.Read(t, filepath.Join(msb, part))
	}
	return files
}
