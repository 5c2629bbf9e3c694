package gondolin_test

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/gondolin"
)

func TestMain(m *testing.M) { os.Exit(testkit.Main(m)) }

var qemuName = map[string]string{"amd64": "qemu-system-x86_64", "arm64": "qemu-system-aarch64"}[runtime.GOARCH]

// realHost has the real programs, but for those in instead.
func realHost(t *testing.T, instead map[string]string) vm.Host {
	for _, name := range []string{"gondolin", "node", qemuName} {
		testkit.Require(t, name, "run .ci/install")
	}
	t.Setenv("HOME", t.TempDir())
	for _, name := range []string{"XDG_CACHE_HOME", "GONDOLIN_IMAGE_STORE", "GONDOLIN_GUEST_DIR", "GONDOLIN_DEFAULT_IMAGE", "NODE_USE_ENV_PROXY"} {
		t.Setenv(name, "")
	}
	t.Setenv("GONDOLIN_IMAGE_REGISTRY_URL", "http://"+testkit.ServeHTTP(t, http.NotFound)+"/images.json")
	return vm.Host{Settings: vm.Settings{Accelerator: "emulated"}, Find: func(name string) string {
		path, replaced := instead[name]
		if !replaced {
			path, _ = exec.LookPath(name)
		}
		return path
	}}
}

func script(t *testing.T, text string) string {
	return testkit.Write(t, filepath.Join(t.TempDir(), "program"), "#!/bin/sh\n"+text)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}

func TestCheckNamesWhatIsMissing(t *testing.T) {
	fitness, err := gondolin.Monitor{}.Check(t.Context(), realHost(t, nil))
	testkit.Check(t, err)
	contains(t, fitness.Detail+fitness.Emulated, "Gondolin 0.", "Node.js ", "QEMU ", ", emulated", "vm.accelerator")

	old := t.TempDir()
	testkit.Write(t, old+"/package.json", `{"name": "@earendil-works/gondolin", "version": "0.9.0"}`)
	for _, c := range []struct{ name, program, want, next string }{
		{"gondolin", "", "not installed", "npm install"},
		{"gondolin", script(t, ""), "does not lead to", "npm install"},
		{"gondolin", testkit.Write(t, old+"/dist/bin/gondolin.js", "#!"), "is 0.9.0", "npm install"},
		{"node", "", "needs Node.js >=22", "install a current"},
		{"node", script(t, "echo v22.9.0"), "is Node.js 22.9.0", "install a current"},
		{qemuName, "", "there is no " + qemuName, "install QEMU"},
		{qemuName, script(t, "exit 1"), "for its version", "install QEMU"},
	} {
		_, err := gondolin.Monitor{}.Check(t.Context(), realHost(t, map[string]string{c.name: c.program}))
		contains(t, fmt.Sprint(err, hint.Of(err)), c.want, c.next)
	}
}

func TestHardwareIsUsedOnlyWhereItWorks(t *testing.T) {
	host, works := realHost(t, nil), vm.CheckKVM() == nil
	host.Accelerator = "auto"
	if fitness, err := (gondolin.Monitor{}).Check(t.Context(), host); err != nil || (fitness.Emulated == "") != works {
		t.Errorf("KVM works: %t, but got %+v, %v", works, fitness, err)
	}
	host.Accelerator = "hardware"
	if _, err := (gondolin.Monitor{}).Check(t.Context(), host); (err == nil) != works {
		t.Errorf("KVM works: %t, but got %v", works, err)
	}
}

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

var program = random(1 << 20)

// boot checks at the end of the test that nothing is left.
func boot(t *testing.T, host vm.Host) vm.Machine {
	file, err := os.Open(testkit.Write(t, filepath.Join(t.TempDir(), "hutch"), string(program)))
	testkit.Check(t, err)
	defer file.Close()
	// Too long for a socket, and with QEMU's separator.
	dir := filepath.Join(testkit.TempDir(t), "a,"+strings.Repeat("long", 30))
	m, err := gondolin.Monitor{}.Boot(t.Context(), vm.Spec{Host: host, Dir: dir, Argument: "default", CPUs: 2, Memory: 192 << 20, Program: file})
	testkit.Check(t, err)
	t.Cleanup(func() {
		testkit.Check(t, m.Close())
		left, _ := filepath.Glob(dir + "/*")
		sessions, _ := filepath.Glob(os.Getenv("HOME") + "/.cache/gondolin/sessions/*")
		links, _ := filepath.Glob("/proc/[0-9]*/cwd")
		running := slices.DeleteFunc(links, func(link string) bool {
			cwd, _ := os.Readlink(link)
			return !strings.HasPrefix(cwd, dir)
		})
		if all := slices.Concat(left, sessions, running); len(all) > 0 {
			t.Errorf("left behind: %q", all)
		}
	})
	return m
}

// wordsAtItsEnd requires the machine to end by itself.
func wordsAtItsEnd(t *testing.T, m vm.Machine) string {
	if n, err := io.Copy(io.Discard, m.Line()); n > 0 || err != nil {
		t.Errorf("%d bytes were on the line: %v", n, err)
	}
	testkit.Check(t, m.Close())
	return m.LastWords()
}

// imageWith makes an image of a kernel, and no system for it to start.
func imageWith(t *testing.T, kernel string) {
	dir := t.TempDir()
	testkit.Symlink(t, kernel, dir+"/vmlinuz-virt")
	testkit.Write(t, dir+"/initramfs.cpio.lz4", string(make([]byte, 512)))
	testkit.Write(t, dir+"/rootfs.ext4", string(make([]byte, 4096)))
	t.Setenv("GONDOLIN_GUEST_DIR", dir)
}

func TestOnlyTheDefaultMachineExists(t *testing.T) {
	_, err := gondolin.Monitor{}.Boot(t.Context(), vm.Spec{Argument: "alpine"})
	contains(t, fmt.Sprint(err, hint.Of(err)), `"alpine"`, "gondolin:default")
}

func TestImageThatCannotBeDownloaded(t *testing.T) {
	contains(t, wordsAtItsEnd(t, boot(t, realHost(t, nil))), "gondolin exec -- true", "404")
}

func TestRealQEMUHasItsSizeAndNoNetwork(t *testing.T) {
	record := filepath.Join(t.TempDir(), "args")
	recorder := script(t, fmt.Sprintf(`echo "$@" >%s; exec %s "$@"`, record, testkit.Require(t, qemuName, "run .ci/install")))
	host := realHost(t, map[string]string{qemuName: recorder})
	imageWith(t, testkit.Kernel(t))
	contains(t, wordsAtItsEnd(t, boot(t, host)), "Kernel panic")
	args := testkit.Read(t, record)
	if contains(t, args, "-nodefaults ", "-m 192M ", "-smp 2 ", "-accel tcg ", "snapshot=on"); strings.Contains(args, "-net") {
		t.Errorf("it has a network: %s", args)
	}
}

func TestProgramAndLineCrossGondolinExactly(t *testing.T) {
	command, err := filepath.EvalSymlinks(testkit.Require(t, "gondolin", "run .ci/install"))
	testkit.Check(t, err)
	guest, err := filepath.Abs("testdata/guest.mjs")
	testkit.Check(t, err)
	protocol := filepath.Join(command, "../../src/sandbox/virtio-protocol.js")
	host := realHost(t, map[string]string{qemuName: script(t, fmt.Sprintf(`exec node %s %s "$@"`, hint.ShellWord(guest), hint.ShellWord(protocol)))})
	imageWith(t, guest)
	m := boot(t, host)

	line := bufio.NewReader(m.Line())
	first, _ := line.ReadBytes('\n')
	var report struct {
		Written, Digest string
		Command         []string
	}
	if err := json.Unmarshal(first, &report); err != nil {
		t.Fatalf("%v: %s", err, m.LastWords())
	}
	if report.Digest != fmt.Sprintf("%x", sha256.Sum256(program)) || !slices.Equal(report.Command[3:], []string{report.Written, vm.Entry, vm.OnStdio}) {
		t.Errorf("the guest got %+v", report)
	}
	// More than Gondolin would queue by default, and it must take all that while nobody reads.
	sent, got := random(12<<20), make([]byte, 12<<20)
	_, err = m.Line().Write(sent)
	testkit.Check(t, err)
	if _, err := io.ReadFull(line, got); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("other bytes came back: %v: %s", err, m.LastWords())
	}
	testkit.Check(t, m.Close())
	contains(t, m.LastWords(), "on the console", "from the init")
}
