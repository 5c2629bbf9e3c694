package qemu

import (
	"bufio"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/vm"
)

// The tests' own program stands in for hutch.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == vm.WallEntry {
		fmt.Fprintln(os.Stderr, vm.EnterWall(os.Args[2:]))
		os.Exit(1)
	}
	os.Exit(testkit.Main(m))
}

// guestInit runs each line that it is sent, and ends each answer with a dot.
const guestInit = `#!/busybox sh
/busybox mkdir -p /bin /sys /proc /dev /tmp
/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs dev /dev; mount -t sysfs sys /sys; mount -t proc proc /proc
for module in /*.ko*; do insmod $module 2>/dev/null; done
until grep -qs hutch /sys/class/virtio-ports/*/name; do sleep 0.01; done
exec 3<>$(echo /dev/vport*)
disks=$(cd /sys/bus/virtio/drivers/virtio_blk; echo virtio*)
each_disk() { for disk in $disks; do echo $disk >/sys/bus/virtio/drivers/virtio_blk/$1; done; }
take_disks() { each_disk bind; root=vda data=vdb; [ $(cat /sys/block/vda/ro) = 1 ] || root=vdb data=vda; }
while read -r line <&3; do eval "$line" >&3 2>&3; echo . >&3; done
`

func testHost(t *testing.T) vm.Host {
	return vm.Host{Program: "/proc/self/exe", Cache: t.TempDir(), Find: func(name string) string {
		return testkit.Require(t, name, installHint())
	}}
}

func testSpec(t *testing.T) vm.Spec {
	kernel, err := filepath.EvalSymlinks(testkit.Kernel(t))
	testkit.Check(t, err)
	return vm.Spec{
		Host: testHost(t), Dir: t.TempDir(), CPUs: 1, Memory: 512 << 20, Kernel: kernel, Initramfs: initramfs(t, kernel),
		Root: disk(t, "", 1<<20), Data: disk(t, "", 1<<20),
	}
}

func disk(t *testing.T, content string, size int64) string {
	path := filepath.Join(t.TempDir(), "disk")
	testkit.Check(t, os.WriteFile(path, []byte(content), 0o600))
	testkit.Check(t, os.Truncate(path, size))
	return path
}

func initramfs(t *testing.T, kernel string) string {
	var archive bytes.Buffer
	add := func(name, content string) {
		fmt.Fprintf(&archive, "070701%08x%08x%016x%08x%08x%08x%032x%08x%08x%s\x00", archive.Len(), 0o100755, 0, 1, 0, len(content), 0, len(name)+1, 0, name)
		archive.Write(make([]byte, -archive.Len()&3))
		archive.WriteString(content)
		archive.Write(make([]byte, -archive.Len()&3))
	}
	add("init", guestInit)
	add("busybox", testkit.Read(t, testkit.Require(t, "busybox", "install busybox-static")))
	modules, release := map[string]string{}, strings.TrimPrefix(filepath.Base(kernel), "vmlinuz-")
	for _, dir := range []string{"../lib/modules", "../usr/lib/modules"} {
		_ = filepath.WalkDir(filepath.Join(filepath.Dir(kernel), dir, release), func(path string, _ fs.DirEntry, _ error) error {
			if name, _, found := strings.Cut(filepath.Base(path), ".ko"); found {
				modules[name] = path
			}
			return nil
		})
	}
	// Those that are not there are built in. Kernels differ in which of the first two needs the other.
	for i, name := range []string{"virtio_ring", "virtio", "virtio_ring", "virtio_mmio", "virtio_console", "virtio_blk", "virtio_balloon", "fuse", "virtiofs"} {
		if path := modules[name]; path != "" {
			add(fmt.Sprint(i, filepath.Base(path)), testkit.Read(t, path))
		}
	}
	add("TRAILER!!!", "")
	return disk(t, archive.String(), int64(archive.Len()))
}

type guest struct {
	*machine
	t       *testing.T
	answers *bufio.Reader
}

func boot(t *testing.T, spec vm.Spec) guest {
	t.Helper()
	m, err := Monitor{}.Boot(t.Context(), spec)
	testkit.Check(t, err)
	t.Cleanup(func() { m.Close() })
	return guest{m.(*machine), t, bufio.NewReader(m.Line())}
}

func (g guest) run(command string) string {
	g.t.Helper()
	testkit.Check(g.t, g.line.SetDeadline(time.Now().Add(2*time.Minute)))
	fmt.Fprintln(g.Line(), command)
	var answer string
	for {
		line, err := g.answers.ReadString('\n')
		if err != nil {
			g.t.Fatalf("%s: %v\n%s", command, err, g.LastWords())
		}
		if line == ".\n" {
			return strings.TrimSpace(answer)
		}
		answer += line
	}
}

func (g guest) want(command, want string) {
	g.t.Helper()
	if got := g.run(command); got != want {
		g.t.Errorf("%s: got %q, want %q", command, got, want)
	}
}
