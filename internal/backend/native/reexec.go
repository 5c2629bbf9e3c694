//go:build linux

package native

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/mount"
)

// execAgain gets rid of the threads that a build with cgo cannot strip of their
// capabilities. It costs a third start of the program.
func (in *Inside) execAgain() error {
	args := []string{"hutch", Entry, strconv.Itoa(link.Version)}
	kept := append([]syscall.Conn{in.Transport.Stream.(syscall.Conn), in.Transport.Descriptors}, in.Sockets.Conns()...)
	for _, file := range append(in.tasks, in.Cgroup) {
		if file != nil {
			kept = append(kept, file)
		}
	}
	for _, conn := range kept {
		raw, err := conn.SyscallConn()
		if err != nil {
			return err
		}
		if err := raw.Control(func(fd uintptr) {
			_, _ = unix.FcntlInt(fd, unix.F_SETFD, 0)
			args = append(args, strconv.Itoa(int(fd)))
		}); err != nil {
			return err
		}
	}
	return fmt.Errorf("start the guest (a build with CGO_ENABLED=0 needs no libraries inside): %w",
		syscall.Exec("/proc/self/exe", args, nil))
}

// resumeAfterExec picks up the descriptors that execAgain listed.
func (in *Inside) resumeAfterExec(fds []string) error {
	var files [5]*os.File
	for i, text := range fds {
		fd, err := strconv.Atoi(text)
		if err != nil {
			return err
		}
		unix.CloseOnExec(fd)
		switch file := os.NewFile(uintptr(fd), "kept"); {
		case i < len(files):
			files[i] = file
			defer file.Close()
		case mount.IsDir(file):
			in.Cgroup = file
		default:
			in.tasks = append(in.tasks, file)
		}
	}
	var linkErr, socketsErr error
	in.Transport, linkErr = link.FromFiles([2]*os.File(files[:2]))
	in.Sockets, socketsErr = capture.FromFiles([3]*os.File(files[2:]))
	return errors.Join(linkErr, socketsErr)
}
