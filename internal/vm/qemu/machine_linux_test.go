package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/share"
)

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(fmt.Sprint(err, hint.Of(err)), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func allocated(t *testing.T, path string) int64 {
	var info unix.Stat_t
	testkit.Check(t, unix.Stat(path, &info))
	return info.Blocks * 512
}

// A boot takes seconds, so one machine is saved, and each part has a copy.
func TestSavedMachine(t *testing.T) {
	t.Parallel()
	template := testSpec(t)
	template.CPUs, template.Lasting = 2, true
	first, saved := boot(t, template), t.TempDir()
	first.want(`n=1; each_disk unbind; echo "$@" $(nproc) $(ls /sys/class/net)`, "__vm serial 2 lo")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, first.Save(ended, saved), "canceled")
	wantError(t, first.Save(t.Context(), saved+"/missing"), "no such file")
	first.want("echo $((n+=1))", "2")
	testkit.Check(t, first.Save(t.Context(), saved))
	if _, err := first.memory.Stat(); err == nil || unix.Kill(first.PID(), 0) == nil {
		t.Error("the machine or its memory outlives a save")
	}
	if size := allocated(t, saved+"/machine"); size > template.Memory/3 {
		t.Errorf("what is saved takes %d MiB", size>>20)
	}
	copySpec := func(t *testing.T) vm.Spec {
		spec := template
		spec.From, spec.Dir, spec.Root, spec.Data = saved, t.TempDir(), disk(t, "root\n", 2<<20), disk(t, "", 64<<20)
		return spec
	}

	t.Run("has other disks", func(t *testing.T) {
		spec := copySpec(t)
		spec.Lasting = false
		g := boot(t, spec)
		g.want("take_disks; echo $((n+=1)) $(head -n1 /dev/$root) $(cd /sys/block; cat $root/ro $data/ro $root/size $data/size)", "3 root 1 0 4096 131072")
		g.want("dd if=/busybox of=/dev/$data bs=1M count=1 conv=fsync status=none", "")
		written := allocated(t, spec.Data)
		if g.want("blkdiscard /dev/$data", ""); allocated(t, spec.Data) > written-1<<20 {
			t.Errorf("the disk took %d bytes, and after a discard %d", written, allocated(t, spec.Data))
		}
		if err := g.Save(t.Context(), t.TempDir()); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("a machine that does not last was saved: %v", err)
		}
		_, err := Monitor{}.Boot(t.Context(), spec)
		wantError(t, err, "lock")
	})

	t.Run("sleeps with its disks", func(t *testing.T) {
		spec := copySpec(t)
		g := boot(t, spec)
		g.want("take_disks; exec 4>/dev/$data; printf $((n+=1)) >&4", "")
		spec.From = t.TempDir()
		testkit.Check(t, g.Save(t.Context(), spec.From))
		boot(t, spec).want("printf $((n+=1)) >&4; sync /dev/$data", "")
		if got := testkit.Read(t, spec.Data)[:2]; got != "34" {
			t.Errorf("the disk has %q", got)
		}
	})

	t.Run("is confined", func(t *testing.T) {
		g := boot(t, copySpec(t))
		status := testkit.Read(t, fmt.Sprintf("/proc/%d/status", g.PID()))
		for _, want := range []string{"NoNewPrivs:\t1", "Seccomp:\t2", "CapPrm:\t0000000000000000"} {
			if !strings.Contains(status, want) || strings.Contains(status, "Uid:\t0\t") {
				t.Errorf("want %q, and not root:\n%s", want, status)
			}
		}
		testkit.Check(t, unix.Kill(g.PID(), unix.SIGKILL))
		if _, _ = io.Copy(io.Discard, g.Line()); !strings.Contains(g.LastWords(), "QEMU ended by signal: killed") {
			t.Errorf("its last words are %q", g.LastWords())
		}
	})

	t.Run("ends at a panic", func(t *testing.T) {
		g := boot(t, copySpec(t))
		g.run("echo the last line >/dev/console")
		fmt.Fprintln(g.Line(), "exit")
		_, err := io.Copy(io.Discard, g.Line())
		if words := g.LastWords(); err != nil || !strings.Contains(words, "the last line\n") || !strings.Contains(words, "Attempted to kill init") {
			t.Errorf("%v; its last words are %q", err, words)
		}
	})

	t.Run("is damaged", func(t *testing.T) {
		whole, err := vm.OpenSaved(saved, first.kind, template.Memory)
		testkit.Check(t, err)
		defer whole.Close()
		empty, err := vm.NewMemory("", template.Memory)
		testkit.Check(t, err)
		defer empty.Close()
		withState := func(state []byte) func(*vm.Spec) {
			return func(spec *vm.Spec) {
				spec.From = t.TempDir()
				testkit.Check(t, vm.WriteSaved(t.Context(), spec.From, first.kind, empty, state))
			}
		}
		for name, spoil := range map[string]func(*vm.Spec){
			"other CPUs":    func(spec *vm.Spec) { spec.CPUs = 1 },
			"other memory":  func(spec *vm.Spec) { spec.Memory *= 2 },
			"foreign state": withState([]byte("of some other program")),
			"short state":   withState(whole.State[:len(whole.State)/10]),
			"a changed bit": func(spec *vm.Spec) {
				content := []byte(testkit.Read(t, saved+"/machine"))
				content[len(content)/2] ^= 1
				spec.From = t.TempDir()
				testkit.Check(t, os.WriteFile(spec.From+"/machine", content, 0o600))
			},
		} {
			spec := copySpec(t)
			spoil(&spec)
			if _, err := (Monitor{}).Boot(t.Context(), spec); !errors.Is(err, vm.ErrDamaged) {
				t.Errorf("%s: %v", name, err)
			}
			// No QEMU is left to hold the disk.
			if name == "a changed bit" {
				spec.From = saved
				boot(t, spec).want("echo $n", "2")
			}
		}
	})
}

func TestVirtiofs(t *testing.T) {
	t.Parallel()
	spec, dir := testSpec(t), testkit.TempDir(t)
	testkit.Write(t, dir+"/notes", "from the host\n")
	server, err := share.New([]backend.Mount{{Kind: backend.Shared, Source: dir, Target: "/work"}}, link.Account{}, nil)
	testkit.Check(t, err)
	defer server.Close()
	ours, theirs, err := vm.SocketPair()
	testkit.Check(t, err)
	defer ours.Close()
	go func() { _ = server.ServeVirtiofs(ours) }()
	spec.Virtiofs, spec.Lasting = theirs, true
	g := boot(t, spec)
	theirs.Close()
	g.want("mount -t virtiofs "+vm.VirtiofsTag+" /tmp && cat /tmp/work/notes", "from the host")
	if err := g.Save(t.Context(), t.TempDir()); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("it was saved: %v", err)
	}
}

func TestBadInputSaysWhy(t *testing.T) {
	good := testSpec(t)
	for words, spoil := range map[string]func(*vm.Spec){
		"the VM's kernel":      func(spec *vm.Spec) { spec.Kernel += ".missing" },
		"the VM's data disk":   func(spec *vm.Spec) { spec.Data += ".missing" },
		"could not load":       func(spec *vm.Spec) { spec.Kernel = disk(t, "", 0) },
		"at least 128 MiB":     func(spec *vm.Spec) { spec.Memory = 16 << 20 },
		"and this machine has": func(spec *vm.Spec) { spec.Memory = 1 << 50 },
		"start QEMU":           func(spec *vm.Spec) { spec.Host.Program = "/missing" },
	} {
		spec := good
		spoil(&spec)
		_, err := Monitor{}.Boot(t.Context(), spec)
		wantError(t, err, words)
	}
	testkit.Check(t, boot(t, good).Close())
}

func TestCheck(t *testing.T) {
	host := testHost(t)
	auto, err := Monitor{}.Check(t.Context(), host)
	works := checkHypervisor() == nil
	if err != nil || (auto.Emulated == "") != works || !auto.Virtiofs {
		t.Errorf("%+v, %v", auto, err)
	}
	host.Accelerator = "emulated"
	if emulated, err := (Monitor{}).Check(t.Context(), host); err != nil || emulated.Emulated == "" || (emulated.Build != auto.Build) != works {
		t.Errorf("%+v, %v", emulated, err)
	}
	host.Accelerator = "hardware"
	if _, err := (Monitor{}).Check(t.Context(), host); (err == nil) != works || !works && len(hint.Of(err)) < 2 {
		t.Errorf("with only hardware allowed: %v, %v", err, hint.Of(err))
	}

	// The cache has the real one's answers.
	host.Accelerator = "auto"
	for script, words := range map[string]string{
		"": "install QEMU", "echo QEMU emulator version 5.2.0": "too old", "echo hello": "is not QEMU", "echo no library >&2; exit 1": "no library",
	} {
		host.Find = func(string) string {
			if script == "" {
				return ""
			}
			return testkit.Write(t, filepath.Join(t.TempDir(), "qemu"), "#!/bin/sh\n"+script)
		}
		_, err := Monitor{}.Check(t.Context(), host)
		wantError(t, err, words)
	}
}
