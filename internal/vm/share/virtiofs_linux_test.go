package share

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/qemu"
)

// The tests' own program stands in for hutch, which starts QEMU.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == vm.WallEntry {
		fmt.Fprintln(os.Stderr, vm.EnterWall(os.Args[2:]))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// plug returns the monitor's end, and what ServeVirtiofs will return.
func (c client) plug() (*os.File, <-chan error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	testkit.Check(c.t, err)
	own, other := os.NewFile(uintptr(pair[0]), "own"), os.NewFile(uintptr(pair[1]), "other")
	defer own.Close()
	conn, err := net.FileConn(own)
	testkit.Check(c.t, err)
	ended := make(chan error, 1)
	go func() {
		err := c.ServeVirtiofs(conn.(*net.UnixConn))
		conn.Close()
		ended <- err
	}()
	return other, ended
}

const guestScript = `#!/busybox sh
/busybox mkdir -p /bin /sys /dev /mnt; /busybox --install -s /bin; export PATH=/bin
mount -t devtmpfs dev /dev; mount -t sysfs sys /sys
for module in /*.ko*; do insmod $module; done
until grep -qs hutch /sys/class/virtio-ports/*/name; do sleep 0.01; done
exec >$(echo /dev/vport*) 2>&1
mount -t virtiofs hutch /mnt && cd /mnt/w
for n in 1 2 3; do dd if=big of=copy$n bs=1M 2>/dev/null & done; wait
echo "said: $(ls | xargs) [$(cat secret)] $(rm secret 2>&1)"
sleep 1000
`

func initramfs(t *testing.T, kernel string) string {
	var archive bytes.Buffer
	add := func(name, content string) {
		fmt.Fprintf(&archive, "070701%08x%08x%016x%08x%08x%08x%032x%08x%08x%s\x00", archive.Len(), 0o100755, 0, 1, 0, len(content), 0, len(name)+1, 0, name)
		archive.Write(make([]byte, -archive.Len()&3))
		archive.WriteString(content)
		archive.Write(make([]byte, -archive.Len()&3))
	}
	add("init", guestScript)
	add("busybox", testkit.Read(t, testkit.Require(t, "busybox", "install busybox-static")))
	for i, module := range []string{"virtio_ring", "virtio", "virtio_mmio", "virtio_console", "fuse", "virtiofs"} {
		_ = filepath.WalkDir(filepath.Join(filepath.Dir(kernel), "lib/modules"), func(path string, _ fs.DirEntry, _ error) error {
			if name := filepath.Base(path); strings.HasPrefix(name, module+".ko") {
				add(fmt.Sprint(i, name), testkit.Read(t, path))
			}
			return nil
		})
	}
	add("TRAILER!!!", "")
	return testkit.Write(t, t.TempDir()+"/initramfs", archive.String())
}

func TestQEMUsGuestUsesVirtiofs(t *testing.T) {
	kernel, dir, big := testkit.Kernel(t), tree(t, "secret"), strings.Repeat("0123456789abcde", 200_000)
	testkit.Write(t, dir+"/big", big)
	self, err := os.Executable()
	testkit.Check(t, err)
	c := serve(t, nil, shared(dir, "/w"), hide("/w/secret"))
	socket, ended := c.plug()
	disk := func() string { return testkit.Write(t, t.TempDir()+"/disk", string(make([]byte, 4096))) }
	machine, err := qemu.Monitor{}.Boot(t.Context(), vm.Spec{
		Host: vm.Host{Program: self, Cache: t.TempDir(), Find: func(name string) string { return testkit.Require(t, name, "run .ci/install") }},
		Dir:  t.TempDir(), CPUs: 1, Memory: 256 << 20, Kernel: kernel, Initramfs: initramfs(t, kernel), Root: disk(), Data: disk(), Virtiofs: socket,
	})
	socket.Close()
	testkit.Check(t, err)
	defer time.AfterFunc(2*time.Minute, func() { machine.Close() }).Stop()
	said, _ := bufio.NewReader(machine.Line()).ReadString('\n')
	machine.Close()
	if !strings.HasPrefix(said, "said: big copy1 copy2 copy3 secret [] rm: ") || !strings.Contains(said, "busy") {
		t.Fatalf("the guest said %q\n%s", said, machine.LastWords())
	}
	c.equal(testkit.Read(t, dir+"/copy1") == big && testkit.Read(t, dir+"/copy3") == big, true)
	testkit.Check(t, <-ended)
}

// The layout of the frontEnd's memory.
const (
	memorySize, guestBase, monitorBase            = 1 << 20, 0x4000_0000, 0x7000_0000
	availableAt, usedAt, otherAt, requestAt, room = 0x1000, 0x2000, 0x3000, 0x4000, 0x5000
)

// frontEnd plays the monitor and the guest.
type frontEnd struct {
	t                  *testing.T
	socket, memory     *os.File
	kick, call         *os.File
	size, usedAt, head int
	regionSize         uint64
}

func (f *frontEnd) send(kind uint32, file *os.File, fields ...any) {
	body := request(0, 0, fields...)[inHeaderSize:]
	var w writer
	var rights []byte
	if w.u32(kind, vhostVersion, uint32(len(body))); file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	_ = unix.Sendmsg(int(f.socket.Fd()), append(w, body...), rights, nil, unix.MSG_NOSIGNAL) // the server may have had enough
}

func (f *frontEnd) put(at int64, fields ...any) {
	_, err := f.memory.WriteAt(request(0, 0, fields...)[inHeaderSize:], at)
	testkit.Check(f.t, err)
}

func (f *frontEnd) describe(table, index int64, at uint64, size, flags, next int) {
	f.put(table+index*descriptorSize, guestBase+at, size, flags|next<<16)
}

func (f *frontEnd) returned() bool {
	used := make([]byte, 4)
	_, _ = f.memory.ReadAt(used, usedAt)
	return used[2] == 1
}

func TestVirtiofsChecksAddressesAndChains(t *testing.T) {
	lookup := request(opLookup, rootID, "w")
	indirect := func(f *frontEnd) {
		f.describe(0, 0, otherAt, 2*descriptorSize, isIndirect, 0)
		f.describe(otherAt, 0, requestAt, len(lookup), hasNext, 1)
		f.describe(otherAt, 1, room, 200, isWritable, 0)
	}
	for name, change := range map[string]func(*frontEnd){
		"good":                  func(*frontEnd) {},
		"good and indirect":     indirect,
		"indirect twice":        func(f *frontEnd) { indirect(f); f.describe(otherAt, 0, otherAt, 2*descriptorSize, isIndirect, 0) },
		"a loop":                func(f *frontEnd) { f.describe(0, 1, room, 200, isWritable|hasNext, 1) },
		"next beyond the table": func(f *frontEnd) { f.describe(0, 0, requestAt, len(lookup), hasNext, 8) },
		"head beyond the table": func(f *frontEnd) { f.head = 8 },
		"room past the end":     func(f *frontEnd) { f.describe(0, 1, memorySize-100, 200, isWritable, 0) },
		"room before the start": func(f *frontEnd) { f.describe(0, 1, ^uint64(0), 200, isWritable, 0) },
		"too little room":       func(f *frontEnd) { f.describe(0, 1, room, 20, isWritable, 0) },
		"too long a request":    func(f *frontEnd) { f.describe(0, 0, 0, MaxMessage+1, hasNext, 1) },
		"too many chains":       func(f *frontEnd) { f.put(availableAt, 9<<16) },
		"a queue of no size":    func(f *frontEnd) { f.size = 0 },
		"a ring past the end":   func(f *frontEnd) { f.usedAt = memorySize - 8 },
		"an odd ring":           func(f *frontEnd) { f.usedAt++ },
		"too large a region":    func(f *frontEnd) { f.regionSize *= 2 },
		"memory that shrinks": func(f *frontEnd) {
			f.send(getFeatures, nil)
			_, err := io.ReadFull(f.socket, make([]byte, vhostHeaderSize+8))
			testkit.Check(f.t, err)
			testkit.Check(f.t, f.memory.Truncate(room))
		},
	} {
		t.Run(name, func(t *testing.T) {
			socket, ended := serve(t, nil, shared(tree(t), "/w")).plug()
			own := func(fd int, err error) *os.File {
				testkit.Check(t, err)
				file := os.NewFile(uintptr(fd), "")
				t.Cleanup(func() { file.Close() })
				return file
			}
			defer socket.Close()
			f := &frontEnd{
				t: t, socket: socket, memory: own(unix.MemfdCreate("guest", unix.MFD_CLOEXEC)), size: 8, usedAt: usedAt, regionSize: memorySize,
				kick: own(unix.Eventfd(0, unix.EFD_CLOEXEC)), call: own(unix.Eventfd(0, unix.EFD_CLOEXEC)),
			}
			testkit.Check(t, f.memory.Truncate(memorySize))
			sendMemory := func() {
				f.send(setMemory, f.memory, 1, 0, uint64(guestBase), f.regionSize, uint64(monitorBase), uint64(0))
			}
			f.put(requestAt, lookup)
			f.describe(0, 0, requestAt, len(lookup), hasNext, 1)
			f.describe(0, 1, room, 200, isWritable, 0)
			f.put(availableAt, 1<<16)
			sendMemory()
			if change(f); f.regionSize != memorySize {
				sendMemory()
			}
			f.put(availableAt+ringHeaderSize, f.head)
			f.send(setRingSize, nil, 1, f.size)
			f.send(setRingAddress, nil, 1, 0, uint64(monitorBase), uint64(monitorBase+f.usedAt), uint64(monitorBase+availableAt), uint64(0))
			f.send(setRingCall, f.call, 1, 0)
			f.send(setRingKick, f.kick, 1, 0)
			testkit.Eventually(t, "a reply or the end", func() bool { return len(ended) > 0 || f.returned() })
			socket.Close()
			header := make([]byte, 8)
			_, _ = f.memory.ReadAt(header, room)
			answered := f.returned() && bytes.Equal(header, []byte{outHeaderSize + entrySize, 7: 0})
			if err, good := <-ended, strings.HasPrefix(name, "good"); answered != good || (err == nil) != good {
				t.Errorf("answered: %t; ended with %v", answered, err)
			}
		})
	}
}
