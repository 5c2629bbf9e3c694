//go:build linux

package landlock

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/confine"
	"github.com/hutch/hutch/internal/link"
)

// orders are what Start tells Enter, before and after it is confined.
type orders struct {
	ABI int
	Dir []byte
	// Key lets the guest signal its children when the keeper is no longer there to agree.
	Key [2]uint32
	// Tasks and Cgroup are a cgroup.Door. They and the Terminals follow as descriptors, in that order.
	Tasks, Terminals int
	Cgroup           bool
}

// Inside is what a guest starts with.
type Inside struct {
	Transport link.Transport
	Proxy     *net.TCPListener
	Dir       string
	Cgroup    *os.File
	Terminals chan *os.File
	Kill      func(pid int, signal syscall.Signal) error
}

const confined = "confined"

// Enter is the inside half of Start. It returns with the calling goroutine locked to the thread that every
// process must be forked from. That must not be the main thread, by which cgroups v1 account for the whole guest.
func Enter(args []string) (in Inside, err error) {
	runtime.LockOSThread()
	if len(args) < 2 {
		return in, confineAndRestart(args)
	}
	if in.Transport, err = child.Attach(args); err != nil {
		return in, err
	}
	channel := link.NewChannel(in.Transport.Stream)
	err = in.settle(channel)
	in.Transport.Descriptors.Close()
	in.Transport.Descriptors = nil
	return in, errors.Join(err, channel.Reply(err))
}

func receiveOrders(channel *link.Channel) (o orders, err error) {
	frame, err := channel.Receive()
	if err != nil {
		return o, err
	}
	return o, frame.Decode(&o)
}

// confineAndRestart binds one thread, and then execs so that it is the only one.
func confineAndRestart(args []string) error {
	stream, descriptors := os.NewFile(link.GuestStreamFD, "link"), os.NewFile(link.GuestDescriptorsFD, "link")
	defer runtime.KeepAlive([]*os.File{stream, descriptors})
	o, err := receiveOrders(link.NewChannel(stream))
	if err != nil {
		return err
	}
	conn, err := net.FileConn(descriptors)
	if err != nil {
		return err
	}
	_, rules, err := link.ReceiveDescriptor(conn.(*net.UnixConn), 1)
	if rules == nil {
		return errors.Join(errors.New("the rules did not arrive"), err)
	}
	// With no_new_privs, not even root gets a capability back.
	var none [2]unix.CapUserData
	if err := cmp.Or(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]), restrict(rules)); err != nil {
		return err
	}
	listener, err := confine.Listen(syscallRules(o))
	if err != nil {
		return fmt.Errorf("seccomp's notifier is absent, or taken by a sandbox around this one: %w", err)
	}
	if err := link.SendDescriptor(conn.(*net.UnixConn), []byte{0}, listener); err != nil {
		return err
	}
	return syscall.Exec("/proc/self/exe", slices.Concat([]string{"hutch", Entry}, args, []string{confined}), os.Environ())
}

func (in *Inside) settle(channel *link.Channel) error {
	o, err := receiveOrders(channel)
	if err != nil {
		return err
	}
	next := func() *os.File {
		_, file, receiveErr := link.ReceiveDescriptor(in.Transport.Descriptors, 1)
		if file == nil {
			err = errors.Join(errors.New("a descriptor did not arrive"), receiveErr)
		}
		return file
	}
	for range o.Tasks {
		// The thread's children are then born in the cgroup.
		if tasks := next(); err == nil {
			_, err = tasks.WriteString("0")
			tasks.Close()
		}
	}
	if o.Cgroup {
		in.Cgroup = next()
	}
	in.Terminals = make(chan *os.File, o.Terminals)
	for range o.Terminals {
		if master := next(); err == nil {
			err = in.addTerminal(master)
		}
	}
	if err != nil {
		return err
	}
	in.Dir, in.Kill = string(o.Dir), func(pid int, signal syscall.Signal) error {
		if _, _, errno := unix.RawSyscall6(unix.SYS_KILL, uintptr(pid), uintptr(signal), uintptr(o.Key[0]), uintptr(o.Key[1]), 0, 0); errno != 0 {
			return errno
		}
		return nil
	}
	in.Proxy, err = capture.Listen(netip.AddrPortFrom(loopback, 0))
	return err
}

// addTerminal wraps a master anew, since only a file that is born non-blocking takes deadlines.
func (in *Inside) addTerminal(master *os.File) error {
	defer master.Close()
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = unix.SetNonblock(fd, true)
		in.Terminals <- os.NewFile(uintptr(fd), "/dev/ptmx")
	}
	return err
}
