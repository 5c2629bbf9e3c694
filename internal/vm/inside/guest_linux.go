package inside

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/confine"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/vm/line"
)

// GuestEntry is the hidden command that must call Enter.
const GuestEntry = "__vm-guest"

// guestProcess is the init's hold on the guest. Its stream has the orders, and then the first link.
type guestProcess struct {
	command *exec.Cmd
	link.Transport
	ended  chan struct{}
	stderr bytes.Buffer
}

func socketPair(kind int) (own, other *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(fds[0]), "link"), os.NewFile(uintptr(fds[1]), "link"), nil
}

func spawnGuest() (*guestProcess, error) {
	stream, guestStream, streamErr := socketPair(unix.SOCK_STREAM)
	packets, guestPackets, err := socketPair(unix.SOCK_SEQPACKET)
	if err = cmp.Or(streamErr, err); err != nil {
		return nil, err
	}
	defer guestStream.Close()
	defer guestPackets.Close()
	g := &guestProcess{command: exec.Command("/proc/self/exe", GuestEntry), ended: make(chan struct{})}
	g.command.Env, g.command.Stderr, g.command.ExtraFiles = []string{"GOMAXPROCS=1"}, &g.stderr, []*os.File{guestStream, guestPackets}
	g.command.SysProcAttr = &syscall.SysProcAttr{
		Setsid: true, Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
	}
	if g.Transport, err = link.FromFiles([2]*os.File{stream, packets}); err == nil {
		err = g.command.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the guest, for which the kernel needs namespaces: %w", err)
	}
	go func() {
		defer close(g.ended)
		_ = g.command.Wait()
	}()
	return g, nil
}

func (g *guestProcess) pid() int { return g.command.Process.Pid }

// lastWords is for a guest that has ended.
func (g *guestProcess) lastWords() string {
	first, _, _ := strings.Cut(strings.TrimPrefix(g.stderr.String(), "hutch: "), "\n")
	return cmp.Or(first, "its first process ended: "+g.command.ProcessState.String())
}

func (g *guestProcess) end() {
	_ = g.command.Process.Kill()
	select {
	case <-g.ended:
	case <-time.After(5 * time.Second): // a process waits for a file that will not come
	}
}

// await reads one report. A guest that has none to give ends, and says why.
func (g *guestProcess) await(into any) error {
	frame, err := link.NewChannel(g.Stream).Receive()
	if err != nil {
		<-g.ended
		return errors.New(g.lastWords())
	}
	return frame.Decode(into)
}

func (g *guestProcess) awaitNetwork() (catches bool, err error) {
	err = g.await(&catches)
	return catches, err
}

// order returns the link. carry is given /dev/fuse, once that is mounted.
func (g *guestProcess) order(orders line.Orders, carry func(*os.File)) (io.ReadWriteCloser, error) {
	_ = link.NewChannel(g.Stream).Send(link.TypePlan, orders)
	if !orders.Virtiofs {
		if _, fuse, _ := link.ReceiveDescriptor(g.Descriptors, 1); fuse != nil {
			carry(fuse)
		}
	}
	return g.Stream, g.await(new(bool))
}

func (g *guestProcess) newLink() (io.ReadWriteCloser, error) {
	own, other, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	defer own.Close()
	defer other.Close()
	if err := link.SendDescriptor(g.Descriptors, []byte{0}, other); err != nil {
		return nil, err
	}
	return net.FileConn(own)
}

// Inside is what a guest starts with.
type Inside struct {
	Transport link.Transport
	Sockets   *capture.Sockets
	// Cgroup is the one to fork into, or nil.
	Cgroup *os.File
	// Flush writes the root out, so that a killed keeper loses nothing of it. It is nil unless the sandbox lasts.
	Flush func()
	// init is a socket that no other process has.
	init *net.UnixConn
}

// rootCapabilities are all that root has in the sandbox.
const rootCapabilities = confine.OverFiles | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETFCAP | 1<<unix.CAP_KILL | 1<<unix.CAP_SYS_CHROOT

// Enter returns with the sandbox complete, and the calling goroutine locked to the thread that every process must be forked from.
func Enter() (in Inside, err error) {
	runtime.LockOSThread()
	inherited, err := link.Inherited()
	if err != nil {
		return in, err
	}
	in.Transport.Stream, in.init = inherited.Stream, inherited.Descriptors
	channel := link.NewChannel(inherited.Stream)
	if in.Sockets, err = capture.Install(); err != nil {
		in.Sockets, err = capture.Translate()
	}
	if err != nil {
		if in.Sockets, err = capture.Loopback(); err != nil {
			return in, err
		}
	}
	catches := in.Sockets.Outbound != nil
	_ = channel.Send(link.TypePlan, catches)

	var orders line.Orders
	frame, err := channel.Receive()
	if err = cmp.Or(err, frame.Decode(&orders)); err == nil && orders.Cgroup != "" {
		in.Cgroup, err = openCgroup(orders.Cgroup)
	}
	if err == nil {
		err = buildRoot(orders, catches, func(fuse *os.File) error { return link.SendDescriptor(in.init, []byte{0}, fuse) })
	}
	if err == nil {
		err = cmp.Or(unix.Sethostname([]byte(orders.Hostname)), giveUpPrivileges())
	}
	if err != nil {
		return in, err
	}
	if orders.Lasting {
		in.Flush = flushRoot
	}
	return in, channel.Send(link.TypePlan, true)
}

func flushRoot() {
	if root, err := os.Open("/"); err == nil {
		_ = unix.Syncfs(int(root.Fd())) // the command has had any error of its own
		root.Close()
	}
}

// Relink waits for the link of the next keeper.
func (in Inside) Relink() (link.Transport, error) {
	_, file, err := link.ReceiveDescriptor(in.init, 1)
	if file == nil {
		return link.Transport{}, cmp.Or(err, io.EOF)
	}
	defer file.Close()
	stream, err := net.FileConn(file)
	return link.Transport{Stream: stream}, err
}

// openCgroup returns a mount of its own, from which no path leads up to the limits.
func openCgroup(dir string) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("open the cgroup: %w", err)
	}
	return os.NewFile(uintptr(fd), dir), nil
}

func giveUpPrivileges() error {
	if err := cmp.Or(confine.Bound(rootCapabilities), confine.Filter{}.Install()); err != nil {
		return err
	}
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	sets := &[2]unix.CapUserData{{Effective: rootCapabilities, Permitted: rootCapabilities}}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(sets)), 0); errno != 0 {
		return fmt.Errorf("drop capabilities: %w", errno)
	}
	return nil
}
