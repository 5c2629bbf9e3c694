package native

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
)

// Cover mounts from outside, since nothing inside has the privilege any more.
func (w *wall) Cover(m backend.Mount) error {
	root, err := os.OpenFile(fmt.Sprintf("/proc/%d/root", w.PID), unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer root.Close()
	place, err := locate(int(root.Fd()), "."+m.Target)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil
	}
	if err != nil {
		return err
	}
	defer place.Close()
	var info unix.Statx_t
	if err := unix.Statx(int(place.Fd()), "", unix.AT_EMPTY_PATH, 0, &info); err != nil {
		return err
	}
	if info.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return nil
	}
	source := place
	if m.Kind == backend.Hide {
		empty := emptyFile
		if isDir(place) {
			empty = emptyDir
		}
		if source, err = locate(int(root.Fd()), "."+empty); err != nil {
			return err
		}
		defer source.Close()
	}
	// ENOENT: the host has replaced it yet again, and there will be another call.
	if err := bindReadOnlyInside(w.PID, source, place); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("cover %s: %w", m.Target, err)
	}
	return nil
}

// bindJob is all that the forked child reads, since it cannot allocate.
type bindJob struct {
	guest, source, place uintptr
	attrs                unix.MountAttr
	emptyPath            byte
}

// bindReadOnlyInside forks without an exec, because only a process with one
// thread may join a user namespace, and no Go program has only one.
func bindReadOnlyInside(guestPID int, source, place *os.File) error {
	guest, err := unix.PidfdOpen(guestPID, 0)
	if err != nil {
		return err
	}
	defer unix.Close(guest)
	job := &bindJob{guest: uintptr(guest), source: source.Fd(), place: place.Fd(), attrs: unix.MountAttr{Attr_set: readOnlyAttrs}}

	// A signal handler must never run in the child, which has no runtime.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	all, before := unix.Sigset_t{}, unix.Sigset_t{}
	all.Val[0] = ^all.Val[0]
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before); err != nil {
		return err
	}
	pid, errno := job.fork()
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil); err != nil {
		return err
	}
	if errno != 0 {
		return errno
	}
	var status unix.WaitStatus
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(int(pid), &status, 0, nil)
	}
	if err == nil && status.ExitStatus() != 0 {
		err = syscall.Errno(status.ExitStatus())
	}
	return err
}

// fork returns only in the parent. The child makes bare system calls, and exits with the errno.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (job *bindJob) fork() (uintptr, syscall.Errno) {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if pid != 0 || errno != 0 {
		return pid, errno
	}
	var tree uintptr
	empty := uintptr(unsafe.Pointer(&job.emptyPath))
	_, _, errno = syscall.RawSyscall6(unix.SYS_SETNS, job.guest, unix.CLONE_NEWUSER|unix.CLONE_NEWNS, 0, 0, 0, 0)
	if errno == 0 {
		tree, _, errno = syscall.RawSyscall6(unix.SYS_OPEN_TREE, job.source, empty, cloneFlags, 0, 0, 0)
	}
	if errno == 0 {
		_, _, errno = syscall.RawSyscall6(unix.SYS_MOUNT_SETATTR, tree, empty, unix.AT_EMPTY_PATH|unix.AT_RECURSIVE,
			uintptr(unsafe.Pointer(&job.attrs)), unix.MOUNT_ATTR_SIZE_VER0, 0)
	}
	if errno == 0 {
		_, _, errno = syscall.RawSyscall6(unix.SYS_MOVE_MOUNT, tree, empty, job.place, empty, attachFlags, 0)
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, uintptr(errno), 0, 0, 0, 0, 0)
	}
}
