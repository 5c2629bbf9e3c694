//go:build linux

package landlock

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/confine"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/procs"
)

// supervisor answers the calls that Landlock cannot judge. It lets one go on only if the numbers in its registers
// decide, since a process can change its memory and its descriptors meanwhile. Any other it makes itself.
type supervisor struct {
	guestPID int
	family   *procs.Table
	mounts   []backend.Mount
	sockets  *sockets
}

func newSupervisor(plan backend.Plan, guestPID int) *supervisor {
	s := &supervisor{guestPID: guestPID, family: &procs.Table{Source: procs.Family(guestPID)}, mounts: plan.Mounts}
	s.sockets = newSockets(plan.LocalPorts, func(file int) bool {
		holder, _ := s.holder(file)
		return holder.Writable
	})
	return s
}

func (s *supervisor) serve(listener *os.File) {
	defer s.sockets.close()
	if os.Geteuid() != 0 {
		confine.ServeAside(listener, s.answer)
		return
	}
	confine.ServeAside(listener, s.answerHumbly)
}

// answerHumbly lends the sandbox none of root's power over other users' files.
func (s *supervisor) answerHumbly(call *confine.Call) confine.Answer {
	runtime.LockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var own [2]unix.CapUserData
	err := unix.Capget(&header, &own[0])
	humble := own
	humble[0].Effective, humble[1].Effective = own[0].Effective&(1<<unix.CAP_SYS_PTRACE), 0
	if cmp.Or(err, unix.Capset(&header, &humble[0])) != nil {
		return confine.Answer{Errno: unix.EPERM}
	}
	answer := s.answer(call)
	if unix.Capset(&header, &own[0]) == nil {
		runtime.UnlockOSThread()
	}
	return answer
}

func (s *supervisor) answer(call *confine.Call) confine.Answer {
	switch call.Number {
	case unix.SYS_SOCKET:
		return s.sockets.create(call)
	case unix.SYS_BIND:
		return s.sockets.bind(call, s.processOf(call.PID) == s.guestPID)
	case unix.SYS_LISTEN:
		return confine.Outcome(s.sockets.listen(call))
	case unix.SYS_CONNECT:
		return confine.Outcome(s.sockets.connect(call, s.isShared))
	case unix.SYS_IOCTL:
		return openPeer(call)
	case unix.SYS_UTIMENSAT:
		return confine.Outcome(s.setTimes(call))
	case unix.SYS_TRUNCATE:
		file, err := call.Open(unix.AT_FDCWD, cmp.Or(call.Text(call.Args[0]), "/"), true)
		return confine.Outcome(s.change(file, err, func(path string) error { return unix.Truncate(path, int64(call.Args[1])) }))
	}
	if arg, names := targets[call.Number]; names {
		return s.aim(call, int32(call.Args[arg]))
	}
	if arg, names := signalTargets[call.Number]; names {
		return s.aim(call, int32(call.Args[arg]))
	}
	file, mode, err := call.OpenForChmod()
	if os.Geteuid() == 0 {
		mode &^= unix.S_ISUID | unix.S_ISGID
	}
	return confine.Outcome(s.change(file, err, func(path string) error { return unix.Chmod(path, mode) }))
}

func selfPath(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

// holder returns the grant that an open file is in.
func (s *supervisor) holder(file int) (holder backend.Mount, path string) {
	path, _ = os.Readlink(selfPath(file))
	for _, m := range s.mounts {
		if hostpath.Within(path, m.Target) && len(m.Target) >= len(holder.Target) {
			holder = m
		}
	}
	return holder, path
}

// change is for what Landlock leaves open on every file of the user's: its mode and its times. It closes file.
func (s *supervisor) change(file int, err error, do func(path string) error) error {
	if err != nil {
		return err
	}
	defer unix.Close(file)
	switch holder, path := s.holder(file); {
	case holder.Writable:
		return do(selfPath(file))
	case !filepath.IsAbs(path), strings.HasPrefix(path, "/memfd:"), strings.HasPrefix(path, "/dev/pts/"), path == os.DevNull:
		return nil // nothing depends on them
	}
	return unix.EACCES
}

func (s *supervisor) setTimes(call *confine.Call) error {
	var path string
	if call.Args[1] != 0 {
		if path = call.Text(call.Args[1]); path == "" && call.Args[3]&unix.AT_EMPTY_PATH == 0 {
			return unix.ENOENT
		}
	}
	var times []unix.Timespec
	if call.Args[2] != 0 {
		times = make([]unix.Timespec, 2)
		_, _ = binary.Decode(call.Read(call.Args[2]), binary.NativeEndian, times)
	}
	file, err := call.Open(int32(call.Args[0]), path, call.Args[3]&unix.AT_SYMLINK_NOFOLLOW == 0)
	return s.change(file, err, func(path string) error { return unix.UtimesNanoAt(unix.AT_FDCWD, path, times, 0) })
}

// isShared reports whether a file has been shared by its own name.
func (s *supervisor) isShared(file int) bool {
	holder, path := s.holder(file)
	return holder.Kind == backend.Shared && holder.Target == path
}

// numberAfter returns the one that follows label in a file, or 0.
func numberAfter(path, label string) (number int, found bool) {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(text), label)
	_, err := fmt.Sscan(rest, &number)
	return number, err == nil
}

func (*supervisor) processOf(thread uint32) int {
	pid, _ := numberAfter(fmt.Sprintf("/proc/%d/status", thread), "\nTgid:")
	return pid
}

// aim lets a call go on if the process or the group that it names is the sandbox's.
func (s *supervisor) aim(call *confine.Call, target int32) confine.Answer {
	caller := s.processOf(call.PID)
	group := 0
	switch {
	case target == -1 || target == math.MinInt32:
		return confine.Answer{Errno: unix.EPERM}
	case target == 0:
		group, _ = unix.Getpgid(caller)
	case target < 0:
		group = int(-target)
	default:
		pid := s.processOf(uint32(target))
		if pid == 0 {
			return confine.Answer{Errno: unix.ESRCH}
		}
		_, own := s.family.Find(pid)
		return confine.Answer{GoOn: pid == caller || own && pid != s.guestPID && pid != 1}.Or(unix.EPERM)
	}
	if group == s.guestPID {
		return confine.Answer{Errno: unix.EPERM}
	}
	// A group lies within one session, and so is wholly the sandbox's or not at all.
	all, _ := s.family.List()
	return confine.Answer{GoOn: slices.ContainsFunc(all, func(p procs.Process) bool {
		own, _ := unix.Getpgid(p.PID)
		return own == group
	})}.Or(unix.ESRCH)
}

// openPeer gives the other end of a terminal to the process that holds its master.
func openPeer(call *confine.Call) confine.Answer {
	number, found := numberAfter(fmt.Sprintf("/proc/%d/fdinfo/%d", call.PID, int32(call.Args[0])), "\ntty-index:")
	if !found {
		return confine.Answer{Errno: unix.ENOTTY}
	}
	flags := int(call.Args[2])
	fd, err := unix.Open(fmt.Sprint("/dev/pts/", number), flags&(unix.O_ACCMODE|unix.O_NONBLOCK)|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return confine.Outcome(err)
	}
	peer := os.NewFile(uintptr(fd), "pty")
	// Had it closed the master meanwhile, the number could be that of a new terminal of the user's.
	if again, found := numberAfter(fmt.Sprintf("/proc/%d/fdinfo/%d", call.PID, int32(call.Args[0])), "\ntty-index:"); !found || again != number {
		peer.Close()
		return confine.Answer{Errno: unix.ENOTTY}
	}
	return confine.Answer{File: peer, Flags: uint32(flags & unix.O_CLOEXEC), Sent: func() { peer.Close() }}
}
