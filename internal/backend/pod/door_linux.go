package pod

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/resume"
)

var (
	// doorAddress is a file, since the pod's containers share their abstract sockets.
	doorAddress = &net.UnixAddr{Net: "unix", Name: DoorDir + "/socket"}
	// guestAddress takes one connection, before any command has run.
	guestAddress = &net.UnixAddr{Net: "unix", Name: "@hutch-guest"}
)

// How long a pod goes on without a keeper.
const (
	runBeforeKeeper = 15 * time.Minute
	runAfterKeeper  = 2 * time.Minute
	lastingAfter    = 24 * time.Hour
)

// door gives the guest a new link for each keeper, and keeps that whole across the keeper's exec streams.
type door struct {
	uid      string
	guest    *net.UnixConn
	patience time.Duration
	deserted *time.Timer

	mu     sync.Mutex
	turn   int64
	stream *resume.Stream
	// near is the door's end of the guest's link.
	near     net.Conn
	visitors int
}

// keepDoor returns when the pod should end.
func keepDoor(uid string, once bool) error {
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, unix.SIGTERM)
	d, ended := &door{uid: uid, patience: lastingAfter}, make(chan error, 1)
	if d.deserted = time.NewTimer(lastingAfter); once {
		d.patience = runAfterKeeper
		d.deserted.Reset(runBeforeKeeper)
	}
	go func() { ended <- d.serve() }()
	select {
	case err := <-ended:
		return err
	case <-d.deserted.C:
		return errors.New("no keeper came for it")
	case <-terminated:
		return nil
	}
}

// serve returns once the guest has gone.
func (d *door) serve() error {
	// Before the guest hears of any keeper, and so before any command.
	if err := capture.CutOff(); err != nil {
		return fmt.Errorf("cut the pod off from the network: %w", err)
	}
	sockets, uncaught := capture.Install()
	listener, err := net.ListenUnix("unix", doorAddress)
	if err != nil {
		return err
	}
	// Its image may still be on the way.
	for wait := 5 * time.Millisecond; d.guest == nil; wait = min(2*wait, 200*time.Millisecond) {
		if d.guest, err = net.DialUnix("unix", nil, guestAddress); err != nil {
			time.Sleep(wait)
		}
	}
	if err := d.handOver(sockets, uncaught); err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go d.admit(conn)
		}
	}()
	_, _ = io.Copy(io.Discard, d.guest)
	return nil
}

func (d *door) handOver(sockets *capture.Sockets, uncaught error) error {
	channel := link.NewChannel(d.guest)
	if uncaught != nil {
		return Send(channel, uncaught.Error())
	}
	err := Send(channel, "")
	for _, socket := range sockets.Conns() {
		err = cmp.Or(err, link.SendDescriptor(d.guest, []byte{0}, socket), socket.(io.Closer).Close())
	}
	return err
}

func (d *door) admit(conn net.Conn) {
	defer conn.Close()
	var hello greeting
	channel := link.NewChannel(conn)
	_ = conn.SetDeadline(time.Now().Add(silence))
	if channel.ReceiveInto(&hello) != nil {
		return
	}
	stream, answer := d.streamFor(hello)
	if stream == nil {
		_ = Send(channel, answer)
		return
	}
	defer d.leave()
	if Send(channel, answer) == nil && conn.SetDeadline(time.Time{}) == nil {
		_ = stream.Carry(conn) // the keeper comes again, or another does
	}
}

// streamFor returns nil to a keeper that is turned away. Otherwise leave must follow.
func (d *door) streamFor(hello greeting) (*resume.Stream, Answer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case hello.Version != link.Version:
		return nil, Answer{
			Ended: fmt.Sprintf("the pod's hutch speaks version %d of the link, and the keeper version %d", link.Version, hello.Version),
			Hints: []string{"set kubernetes.guest-image to an image of this hutch"},
		}
	case hello.Ticket.UID != d.uid || hello.Ticket.Turn < max(d.turn, 1):
		return nil, Answer{Superseded: true}
	case hello.Ticket.Turn > d.turn:
		if err := d.relink(); err != nil {
			return nil, Failed(fmt.Errorf("give the guest a link: %w", err))
		}
		d.turn = hello.Ticket.Turn
	}
	d.visitors++
	d.deserted.Stop()
	return d.stream, Answer{}
}

func (d *door) leave() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.visitors--; d.visitors == 0 {
		d.deserted.Reset(d.patience)
	}
}

// relink needs d.mu.
func (d *door) relink() error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "link"), os.NewFile(uintptr(pair[1]), "link")
	defer ours.Close()
	defer theirs.Close()
	near, err := net.FileConn(ours)
	if err != nil {
		return err
	}
	if err := link.SendDescriptor(d.guest, []byte{0}, theirs); err != nil {
		near.Close()
		return err
	}
	if d.stream != nil {
		d.stream.Close()
		d.near.Close()
	}
	stream := resume.New(silence)
	d.stream, d.near = stream, near
	go func() { _, _ = io.Copy(stream, near) }()
	go func() { _, _ = io.Copy(near, stream) }()
	return nil
}

// attach is the far end of an exec stream.
func attach() error {
	conn, err := net.DialUnix("unix", nil, doorAddress)
	// The node calls a container running before its program is ready.
	for deadline := time.Now().Add(silence / 2); err != nil && time.Now().Before(deadline); conn, err = net.DialUnix("unix", nil, doorAddress) {
		time.Sleep(20 * time.Millisecond)
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		_ = conn.CloseWrite()
	}()
	_, err = io.Copy(os.Stdout, conn)
	return err
}
