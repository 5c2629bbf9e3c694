package inside

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/line"
)

// The parts are mounted in stage, which is under old while the new root is furnished.
const (
	stage                               = "/tmp"
	lowerDir, dataDir, shareDir, newDir = stage + "/lower", stage + "/data", stage + "/share", stage + "/root"
	old                                 = "/dev/.old"
)

func mountFS(kind, target string, flags uintptr, options string) error {
	return mountFrom(kind, kind, target, flags, options)
}

func mountFrom(source, kind, target string, flags uintptr, options string) error {
	_ = os.MkdirAll(target, 0o755) // the mount says what is wrong
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", cmp.Or(kind, source), target, err)
	}
	return nil
}

// buildRoot uses only the older calls, since a machine of the user's may have an old kernel. carry must start serving /dev/fuse.
func buildRoot(orders line.Orders, catches bool, carry func(*os.File) error) error {
	unix.Umask(0) // the modes below are meant exactly
	defer unix.Umask(0o022)
	hosted := orders.Root == ""
	for _, step := range []func() error{
		func() error {
			return cmp.Or(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), mountFS("tmpfs", stage, 0, "mode=755"))
		},
		func() error { return mountShare(orders.Virtiofs, carry) },
		func() error { return mountOverlay(orders) },
		func() error { return mountKernelFiles(hosted) },
		func() error {
			return cmp.Or(os.Mkdir(newDir+old, 0o700), unix.PivotRoot(newDir, newDir+old), unix.Chdir("/"))
		},
		func() error { return addMounts(orders.Mounts, catches) },
		func() error { return addAlias(string(orders.Alias)) },
		func() error { return cmp.Or(unix.Unmount(old, unix.MNT_DETACH), os.Remove(old)) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func mountShare(virtiofs bool, carry func(*os.File) error) error {
	const flags, fuseMajor, fuseMinor = unix.MS_NOSUID | unix.MS_NODEV, 10, 229
	if virtiofs {
		return mountFrom(vm.VirtiofsTag, "virtiofs", shareDir, flags, "")
	}
	if err := unix.Mknod(stage+"/fuse", unix.S_IFCHR|0o600, int(unix.Mkdev(fuseMajor, fuseMinor))); err != nil {
		return err
	}
	fd, err := unix.Open(stage+"/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("the kernel has no FUSE: %w", err)
	}
	fuse := os.NewFile(uintptr(fd), "fuse")
	defer fuse.Close()
	if err := mountFrom("hutch", "fuse", shareDir, flags, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", fd)); err != nil {
		return err
	}
	return carry(fuse)
}

func mountOverlay(orders line.Orders) (err error) {
	if orders.Root != "" {
		err = mountFrom(orders.Root, "ext4", lowerDir, unix.MS_RDONLY, "")
	} else {
		err = mountFrom("/", "", lowerDir, unix.MS_BIND, "")
	}
	switch {
	case err != nil:
	case orders.Data != "":
		if err = mountFrom(orders.Data, "ext4", dataDir, unix.MS_NOATIME, "noinit_itable,discard"); err == nil && orders.Lasting {
			growToFit(orders.DataBytes)
		}
	case orders.Dir != "":
		err = cmp.Or(os.MkdirAll(orders.Dir, 0o700), mountFrom(orders.Dir, "", dataDir, unix.MS_BIND, ""))
	}
	if err != nil {
		return err
	}
	if len(orders.Hidden) > 0 {
		return overlayWithout(orders.Hidden, filepath.Join(dataDir, orders.Changes))
	}
	return overlay(lowerDir, filepath.Join(dataDir, orders.Changes), newDir, unix.MS_NODEV)
}

func overlay(lower, layer, target string, flags uintptr) error {
	if err := errors.Join(os.MkdirAll(layer+"/upper", 0o755), os.MkdirAll(layer+"/work", 0o700)); err != nil {
		return err
	}
	// With an index, which some kernels have by default, the changes would be tied to this very mount of lower.
	return mountFS("overlay", target, flags, fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work,redirect_dir=on,index=off", lower, layer))
}

// growToFit follows a raised disk limit. If it fails, the disk keeps its size.
func growToFit(size int64) {
	const resizeFS = 0x40086610 // EXT4_IOC_RESIZE_FS
	dir, err := os.Open(dataDir)
	if err != nil {
		return
	}
	defer dir.Close()
	var info unix.Statfs_t
	if unix.Statfs(dataDir, &info) != nil {
		return
	}
	// What statfs leaves out is the file system's own, and less than a tenth.
	if blocks := uint64(size / info.Bsize); blocks > info.Blocks+info.Blocks/10 {
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, dir.Fd(), resizeFS, uintptr(unsafe.Pointer(&blocks)))
	}
}

// mountKernelFiles leaves /proc whole in a managed machine, so that sandboxes can start inside.
// In any other, root must not have the kernel run a program for it: that machine may have a network.
func mountKernelFiles(hosted bool) error {
	const inert = unix.MS_NOSUID | unix.MS_NOEXEC
	dev := newDir + "/dev/"
	err := cmp.Or(
		mountFS("proc", newDir+"/proc", inert|unix.MS_NODEV, ""), mountFS("sysfs", newDir+"/sys", inert|unix.MS_NODEV|unix.MS_RDONLY, ""),
		mountFS("tmpfs", dev, inert, "mode=755,size=1m"), mountFS("devpts", dev+"pts", inert, "newinstance,ptmxmode=666,mode=620"))
	for name, number := range map[string][2]uint32{"null": {1, 3}, "zero": {1, 5}, "full": {1, 7}, "random": {1, 8}, "urandom": {1, 9}, "tty": {5, 0}} {
		err = cmp.Or(err, unix.Mknod(dev+name, unix.S_IFCHR|0o666, int(unix.Mkdev(number[0], number[1]))))
	}
	for name, text := range map[string]string{"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2"} {
		err = cmp.Or(err, os.Symlink(text, dev+name))
	}
	_ = os.WriteFile(newDir+"/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	for _, name := range []string{"sys", "sysrq-trigger", "irq", "bus", "fs"} {
		if path := newDir + "/proc/" + name; hosted && unix.Access(path, unix.F_OK) == nil {
			err = cmp.Or(err, bind(path, path, true))
		}
	}
	return err
}

func bind(source, target string, readOnly bool) error {
	err := unix.Mount(source, target, "", unix.MS_BIND, "")
	if err == nil && readOnly {
		err = unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, "")
	}
	return err
}
