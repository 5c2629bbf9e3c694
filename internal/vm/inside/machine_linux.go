package inside

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/vm"
)

// furnishMachine does what a managed machine needs before it has a sandbox.
func furnishMachine(place string) (vm.Layout, error) {
	// The guest could not pivot away from the initramfs itself.
	err := cmp.Or(unix.Mount("/", "/mnt", "", unix.MS_BIND, ""), unix.Chdir("/mnt"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."))
	for _, m := range [][2]string{{"devtmpfs", "/dev"}, {"proc", "/proc"}, {"sysfs", "/sys"}} {
		err = cmp.Or(err, mountFS(m[0], m[1], 0, ""))
	}
	if err = cmp.Or(err, loadModules("")); err == nil && place == vm.OnVsock {
		err = loadModules("vsock")
	}
	if err != nil {
		return vm.Layout{}, err
	}
	_ = mountFS("cgroup2", "/sys/fs/cgroup", 0, "") // or else a watcher holds the limits
	// A machine ends with its keeper, and what it has not written by then is lost.
	for _, name := range []string{"dirty_expire_centisecs", "dirty_writeback_centisecs"} {
		_ = os.WriteFile("/proc/sys/vm/"+name, []byte("200"), 0)
	}
	const manyFiles = 1 << 20
	_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: manyFiles, Max: manyFiles})
	return findDisks()
}

func loadModules(set string) error {
	modules, _ := filepath.Glob(filepath.Join("/modules", set, "*.ko"))
	for _, path := range modules {
		image, err := os.ReadFile(path)
		if err == nil {
			err = unix.InitModule(image, "")
		}
		// ENODEV is a faster variant that this processor cannot use.
		if err != nil && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("load the module %s: %w", filepath.Base(path), err)
		}
		_ = os.Remove(path)
	}
	return nil
}

// findDisks tells the two apart by which can be written. It opens neither, since a copy of this machine has others in their places.
func findDisks() (layout vm.Layout, err error) {
	devices, _ := filepath.Glob("/sys/block/vd*")
	for _, dir := range devices {
		if readOnly, _ := os.ReadFile(dir + "/ro"); strings.TrimSpace(string(readOnly)) == "1" {
			layout.Root = "/dev/" + filepath.Base(dir)
		} else {
			layout.Data = "/dev/" + filepath.Base(dir)
		}
	}
	if layout.Root == "" || layout.Data == "" {
		return layout, errors.New("the kernel does not see the disks: it needs virtio_blk and virtio_mmio")
	}
	return layout, nil
}

// setClock leaves one alone that is nearly right, since the request took a moment to arrive.
func setClock(now time.Time) error {
	if time.Since(now).Abs() < 250*time.Millisecond {
		return nil
	}
	return unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(now.UnixNano())))
}

// reseed makes this machine's random numbers differ from those of every other copy, from the next one on.
func reseed(seed []byte) error {
	if len(seed) == 0 {
		return nil
	}
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer random.Close()
	info := append(binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, uint32(8*len(seed))), uint32(len(seed))), seed...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, random.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&info[0]))); errno != 0 {
		return errno
	}
	return unix.IoctlSetInt(int(random.Fd()), unix.RNDRESEEDCRNG, 0)
}

// powerOff restarts the machine, which every monitor takes for its end.
func powerOff(why error) {
	if why != nil {
		fmt.Fprintln(os.Stderr, "hutch:", why)
		_ = unix.IoctlSetInt(int(os.Stderr.Fd()), unix.TCSBRK, 1) // wait until the console has sent that
	}
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}
