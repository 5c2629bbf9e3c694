package disk

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"
)

// e2fsprogs runs one of its programs. They are not looked for on PATH, which may lead into a workspace.
func e2fsprogs(program string, args ...string) error {
	path := "/usr/sbin/" + program
	if _, err := os.Stat(path); err != nil {
		path = "/sbin/" + program
	}
	out, err := exec.Command(path, args...).CombinedOutput()
	if exit, exited := errors.AsType[*exec.ExitError](err); err == nil || exited && program == "e2fsck" && exit.ExitCode() == 1 {
		return nil // 1: it has repaired something
	}
	return fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(out))
}

// MakeImage makes an empty ext4 file system in a sparse file.
func MakeImage(path string, size int64) error {
	draft := path + ".new"
	defer os.Remove(draft)
	if err := cmp.Or(os.WriteFile(draft, nil, 0o600), os.Truncate(draft, size)); err != nil {
		return err
	}
	if err := e2fsprogs("mkfs.ext4", "-q", "-F", "-m", "0", "-b", "4096", "-i", "8192", "-E", "lazy_itable_init=1,lazy_journal_init=1", draft); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// MountImage grows an image to size if it is smaller, and mounts it. The caller must have a mount
// namespace of its own: when that ends, so does the mount, and the loop device is freed.
func MountImage(path, dir string, size int64) error {
	image, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer image.Close()
	// The loop device keeps this lock, so an image is never mounted twice.
	for deadline := time.Now().Add(20 * time.Second); unix.Flock(int(image.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("%s is still mounted by an earlier start", path)
		}
	}
	if info, err := image.Stat(); err == nil && info.Size() < size {
		if err := e2fsprogs("e2fsck", "-f", "-p", path); err != nil {
			return err
		}
		if err := e2fsprogs("resize2fs", path, fmt.Sprint(size>>10, "K")); err != nil {
			return err
		}
	}
	device, err := attachLoop(image)
	if err != nil {
		return err
	}
	defer device.Close()
	if err := cmp.Or(os.MkdirAll(dir, 0o700), unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")); err != nil {
		return err
	}
	// discard gives the space of deleted files back to the host.
	return os.NewSyscallError("mount", unix.Mount(device.Name(), dir, "ext4", unix.MS_NOSUID|unix.MS_NODEV, "discard,noinit_itable"))
}

func attachLoop(image *os.File) (*os.File, error) {
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	for range 100 {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		err = unix.IoctlLoopConfigure(int(device.Fd()), &unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}})
		if err == nil {
			return device, nil
		}
		if device.Close(); !errors.Is(err, unix.EBUSY) { // another process took it first
			return nil, err
		}
	}
	return nil, errors.New("no loop device is free")
}

// Sync writes out what a folder's file system holds in memory.
func Sync(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return unix.Syncfs(int(file.Fd()))
}
