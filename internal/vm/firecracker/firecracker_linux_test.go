package firecracker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/vm"
)

// keeperEntry has the tests' program boot a machine from a folder, and wait to be killed.
const keeperEntry = "keeper"

// The tests' own program stands in for hutch.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) > 1 && os.Args[1] == vm.WallEntry:
		fmt.Fprintln(os.Stderr, vm.EnterWall(os.Args[2:]))
		os.Exit(1)
	case len(os.Args) > 1 && os.Args[1] == keeperEntry:
		_, err := setup{os.Args[3], os.Args[4]}.boot(context.Background(), specIn(os.Args[2]))
		fmt.Println(err)
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}
	os.Exit(testkit.Main(m))
}

// standIns are where every account can run them.
func standIns(t *testing.T) setup {
	dir, err := os.MkdirTemp("", "hutch-standin-")
	testkit.Check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	s := setup{filepath.Join(dir, "bin/firecracker"), filepath.Join(dir, "bin/jailer")}
	testkit.Write(t, s.program, testkit.Read(t, testkit.Build(t, "internal/vm/firecracker/testdata/standin", false)))
	testkit.Check(t, errors.Join(os.Chmod(dir, 0o755), os.Chmod(dir+"/bin", 0o755), os.Chmod(s.program, 0o755), os.Link(s.program, s.jailer)))
	return s
}

func behindEachWall(t *testing.T, test func(*testing.T, setup)) {
	s := standIns(t)
	t.Run("wall", func(t *testing.T) { test(t, setup{program: s.program}) })
	t.Run("jailer", func(t *testing.T) {
		if !vm.CanJail() {
			t.Skip("the jailer is only for root")
		}
		test(t, s)
	})
}

func specIn(dir string) vm.Spec {
	return vm.Spec{
		Host: vm.Host{Program: "/proc/self/exe"}, Dir: dir, CPUs: 2, Memory: 128 << 20, Lasting: true,
		Kernel: dir + "/kernel", Initramfs: dir + "/initramfs", Root: dir + "/root", Data: dir + "/data",
	}
}

// newSpec has private files, in a folder whose path is too long for a socket.
func newSpec(t *testing.T, kernel, root string) vm.Spec {
	spec := specIn(filepath.Join(t.TempDir(), strings.Repeat("long", 30)))
	testkit.Check(t, os.Mkdir(spec.Dir, 0o700))
	for path, content := range map[string]string{spec.Kernel: kernel, spec.Initramfs: "initramfs", spec.Root: root, spec.Data: ""} {
		testkit.Check(t, os.WriteFile(path, []byte(content), 0o600))
	}
	testkit.Check(t, os.Chmod(spec.Initramfs, 0o644))
	return spec
}

type guest struct {
	*machine
	t *testing.T
	// answers is read all the time, as the keeper reads the line.
	answers chan string
}

func boot(t *testing.T, s setup, spec vm.Spec) guest {
	t.Helper()
	m, err := s.boot(t.Context(), spec)
	testkit.Check(t, err)
	t.Cleanup(func() { m.Close() })
	g := guest{m.(*machine), t, make(chan string, 1)}
	go func() {
		defer close(g.answers)
		for lines := bufio.NewScanner(m.Line()); lines.Scan(); {
			g.answers <- lines.Text()
		}
	}()
	if spec.From == "" && <-g.answers != "ready" {
		t.Fatal("the init's first words were lost")
	}
	return g
}

func (g guest) ask(words string) string {
	fmt.Fprintln(g.Line(), words)
	return <-g.answers
}

func (g guest) want(words, want string) {
	g.t.Helper()
	if got := g.ask(words); got != want {
		g.t.Errorf("%s: got %q, want %q; %s", words, got, want, g.LastWords())
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

// live takes a machine through all that can be asked of Firecracker, and returns the requests.
func live(t *testing.T, s setup) (requests []string) {
	spec, saved := newSpec(t, "kernel", "first"), t.TempDir()
	g := boot(t, s, spec)
	g.want("root", "first")
	g.want("count", "1")
	g.ask("fail-save")
	wantError(t, g.Save(t.Context(), saved), "No space left")
	g.want("count", "2")
	wantError(t, g.Save(t.Context(), saved+"/missing"), "no such file")
	g.want("count", "3")
	testkit.Check(t, g.Save(t.Context(), saved))
	if _, open := <-g.answers; open {
		t.Error("the line outlives a save")
	}
	if _, err := os.Stat(string(g.home)); err == nil {
		t.Error("its folder is left")
	}
	log := testkit.Read(t, spec.Data)
	for _, root := range []string{"second", "third"} {
		spec = newSpec(t, "", root)
		spec.From = saved
		g = boot(t, s, spec)
		g.want("count", "4")
		g.want("root", root)
	}
	testkit.Check(t, g.Save(t.Context(), t.TempDir()))
	log += testkit.Read(t, spec.Data)

	spec = newSpec(t, "kernel", "")
	spec.Lasting, spec.CPUs = false, 100
	g = boot(t, s, spec)
	if err := g.Save(t.Context(), t.TempDir()); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a machine that does not last was saved: %v", err)
	}
	g.want("count", "1")
	return strings.Split(strings.TrimSpace(log+testkit.Read(t, spec.Data)), "\n")
}

func TestBootSaveAndLoad(t *testing.T) {
	behindEachWall(t, func(t *testing.T, s setup) {
		requests := strings.Join(live(t, s), "\n")
		for _, want := range []string{`"cache_type":"Writeback"`, `"cache_type":"Unsafe"`, `"vcpu_count":2`, `"vcpu_count":32`, `-- __vm vsock"`} {
			if !strings.Contains(requests, want) {
				t.Errorf("no request has %s:\n%s", want, requests)
			}
		}
	})
}

func TestItIsConfined(t *testing.T) {
	behindEachWall(t, func(t *testing.T, s setup) {
		if fitness, err := s.describe(t.Context()); err != nil || strings.Contains(fmt.Sprint(fitness.Caveats), "no Landlock") {
			t.Skip(fitness.Caveats, err)
		}
		public := testkit.Write(t, filepath.Join(filepath.Dir(s.program), "notes"), "notes")
		testkit.Check(t, os.Chmod(public, 0o644))
		g := boot(t, s, newSpec(t, "kernel", "root"))
		g.want("read "+public, "unreadable")
		g.want("write-root", "false")
		g.want("root", "root")
		if user := g.ask("user"); user == "0" || user == "" {
			t.Errorf("it runs as %q", user)
		}
	})
}

func TestItEndsWithAKilledKeeper(t *testing.T) {
	behindEachWall(t, func(t *testing.T, s setup) {
		spec := newSpec(t, "kernel", "root")
		keeper := exec.Command("/proc/self/exe", keeperEntry, spec.Dir, s.program, s.jailer)
		_, inErr := keeper.StdinPipe()
		out, err := keeper.StdoutPipe()
		testkit.Check(t, errors.Join(inErr, err, keeper.Start()))
		said, _ := bufio.NewReader(out).ReadString('\n')
		listens := func() bool {
			conn, err := home(spec.Dir+"/firecracker").dial(t.Context(), apiSocket)
			return err == nil && conn.Close() == nil
		}
		if !listens() {
			t.Error("it did not start:", said)
		}
		testkit.Check(t, keeper.Process.Kill())
		_ = keeper.Wait()
		testkit.Eventually(t, "Firecracker has ended", func() bool { return !listens() })
		boot(t, s, spec).want("count", "1")
	})
}

func TestFailuresSayWhy(t *testing.T) {
	behindEachWall(t, func(t *testing.T, s setup) {
		for kernel, words := range map[string]string{"junk": "that is no kernel", "kernel that panics": "Kernel panic"} {
			_, err := s.boot(t.Context(), newSpec(t, kernel, ""))
			wantError(t, err, words)
		}
		spec := newSpec(t, "kernel", "")
		spec.Kernel += ".missing"
		_, err := s.boot(t.Context(), spec)
		wantError(t, err, "the VM's kernel")

		spec = newSpec(t, "kernel that hangs", "")
		ctx, giveUp := context.WithCancelCause(t.Context())
		go func() {
			for log := []byte{}; ctx.Err() == nil && !strings.Contains(string(log), "/actions"); time.Sleep(time.Millisecond) {
				log, _ = os.ReadFile(spec.Data)
			}
			giveUp(errors.New("no patience"))
		}()
		_, err = s.boot(ctx, spec)
		wantError(t, err, "no patience: waiting for a device")

		g := boot(t, s, newSpec(t, "kernel", ""))
		if g.want("panic", ""); !strings.Contains(g.LastWords(), "Kernel panic") {
			t.Errorf("its last words are %q", g.LastWords())
		}
	})
}

func TestOnlyABadSaveIsDamaged(t *testing.T) {
	s := setup{program: standIns(t).program}
	spec := newSpec(t, "kernel", "")
	g := boot(t, s, spec)
	g.Close()
	memory, err := vm.NewMemory("", spec.Memory)
	testkit.Check(t, err)
	defer memory.Close()
	for _, c := range []struct {
		s           setup
		kind, state string
		damaged     bool
	}{
		{s, "QEMU", "{}", true},
		{s, g.kind, "of another version", true},
		{s, g.kind, "Cannot allocate memory (os error 12)", false},
		{setup{program: testkit.Require(t, "false", "install coreutils")}, g.kind, "{}", false},
	} {
		spec.From = t.TempDir()
		testkit.Check(t, vm.WriteSaved(t.Context(), spec.From, c.kind, memory, []byte(c.state)))
		if _, err := c.s.boot(t.Context(), spec); err == nil || errors.Is(err, vm.ErrDamaged) != c.damaged {
			t.Errorf("%v: %v", c, err)
		}
	}
}

func TestNoLinkInItsHomeIsFollowed(t *testing.T) {
	h, err := makeHome(t.TempDir())
	testkit.Check(t, err)
	t.Chdir(string(h))
	listener, err := net.Listen("unix", apiSocket)
	testkit.Check(t, err)
	defer listener.Close()
	conn, err := h.dial(t.Context(), apiSocket)
	testkit.Check(t, err)
	conn.Close()
	testkit.Symlink(t, apiSocket, lineSocket)
	_, err = h.dial(t.Context(), lineSocket)
	wantError(t, err, "is no socket")

	testkit.Symlink(t, "elsewhere", memoryFile)
	_, err = h.newSnapshot()
	wantError(t, err, "file exists")
}

func TestCheck(t *testing.T) {
	says := func(banner string) string { return testkit.Write(t, t.TempDir()+"/program", "#!/bin/sh\necho "+banner) }
	current := says("Firecracker v1.17.2")
	for s, words := range map[setup]string{
		{program: says("Firecracker v1.16.1")}: "1.17 or later",
		{program: says("Something else")}:      "is not Firecracker",
		{current, says("Jailer v1.18.0")}:      "the jailer is of version 1.18.0",
	} {
		_, err := s.describe(t.Context())
		wantError(t, err, words)
	}
	builds := map[string]bool{}
	for _, s := range []setup{{program: current}, {current, says("Jailer v1.17.2")}, {program: says("Firecracker v2.0.0")}} {
		fitness, err := s.describe(t.Context())
		if err != nil || !strings.Contains(fitness.Detail, "not yet run for real") || builds[fitness.Build] {
			t.Errorf("%+v, %v", fitness, err)
		}
		builds[fitness.Build] = true
	}

	host := vm.Host{Find: func(string) string { return "" }}
	_, err := Monitor{}.Check(t.Context(), host)
	wantError(t, err, "not installed")
	host.Find = func(name string) string { return map[string]string{"firecracker": current}[name] }
	if _, err = (Monitor{}).Check(t.Context(), host); (err == nil) != (vm.CheckKVMBehindWall() == nil) || err != nil && len(hint.Of(err)) == 0 {
		t.Errorf("with KVM as it is here: %v", err)
	}
	host.Accelerator = "emulated"
	_, err = Monitor{}.Boot(t.Context(), vm.Spec{Host: host})
	wantError(t, err, "cannot emulate")
}
