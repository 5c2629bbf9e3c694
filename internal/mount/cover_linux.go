package mount

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Cover hides or seals a path that a process has, from outside: nothing inside has the privilege any more.
// It joins the process's namespaces, of the kinds given. It does nothing if the target is absent or already covered.
func Cover(pid, namespaces int, target string, hide bool) error {
	root, err := os.OpenFile(fmt.Sprintf("/proc/%d/root", pid), unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer root.Close()
	place, err := Locate(int(root.Fd()), "."+target)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil
	}
	if err != nil {
		return err
	}
	defer place.Close()
	if IsRoot(place) {
		return nil
	}
	source := place
	if hide {
		empty := EmptyFile
		if IsDir(place) {
			empty = EmptyDir
		}
		if source, err = Locate(int(root.Fd()), "."+empty); err != nil {
			return err
		}
		defer source.Close()
	}
	// ENOENT: the host has replaced it yet again, and there will be another call.
	if err := bindReadOnlyInside(pid, namespaces, source, place); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("cover %s: %w", target, err)
	}
	return nil
}

// bindJob is all that the forked child reads, since it cannot allocate.
type bindJob struct {
	guest, namespaces, source, place uintptr
	attrs                            unix.MountAttr
	emptyPath                        byte
}

// bindReadOnlyInside forks without an exec, because only a process with one
// thread may join a user namespace, and no Go program has only one.
func bindReadOnlyInside(guestPID, namespaces int, source, place *os.File) error {
	guest, err := unix.PidfdOpen(guestPID, 0)
	if err != nil {
		return err
	}
	defer unix.Close(guest)
	job := &bindJob{guest: uintptr(guest), namespaces: uintptr(namespaces), source: source.Fd(), place: place.Fd(), attrs: unix.MountAttr{Attr_set: ReadOnly}}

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
	_, _, errno = syscall.RawSyscall6(unix.SYS_SETNS, job.guest, job.namespaces, 0, 0, 0, 0)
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
