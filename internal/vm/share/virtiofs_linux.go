package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// The messages of vhost-user that a front end sends when no extension has been offered.
const (
	getFeatures, setFeatures, setOwner, resetOwner, setMemory = 1, 2, 3, 4, 5
	setRingSize, setRingAddress, setRingBase, getRingBase     = 8, 9, 10, 11
	setRingKick, setRingCall, setRingError                    = 12, 13, 14
	getExtensions, setExtensions, enableRing                  = 15, 16, 18

	vhostHeaderSize, maxVhostPayload = 12, 1024
	vhostVersion, vhostIsReply       = 1, 4
	// offeredFeatures are indirect descriptors, a list of extensions, and virtio 1. The list is empty, but QEMU 7 needs one.
	offeredFeatures = 1<<28 | 1<<30 | 1<<32
)

// device is one virtiofs device. Its queues stand still while a message changes it.
type device struct {
	server *Server
	memory memory
	// The first queue is for what takes no reply, and the second for the rest.
	queues [2]queue
	fail   context.CancelCauseFunc
}

// ServeVirtiofs is the vhost-user back end of a virtiofs device with one request queue. It trusts neither the guest nor the monitor.
// It returns nil when the monitor hangs up, and an error as soon as either breaks the protocol. It does not close conn.
func (s *Server) ServeVirtiofs(conn *net.UnixConn) error {
	ctx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	d := &device{server: s, fail: fail}
	defer d.close()
	for {
		m, err := receive(conn)
		if err == nil {
			d.pause()
			err = d.obey(conn, &m)
		}
		for _, fd := range m.fds {
			unix.Close(fd)
		}
		if err = cmp.Or(context.Cause(ctx), err); errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) {
			return nil
		} else if err != nil {
			return fmt.Errorf("virtiofs: %w", err)
		}
		for i := range d.queues {
			d.queues[i].start(d)
		}
	}
}

func (d *device) pause() {
	for i := range d.queues {
		d.queues[i].stop()
	}
}

func (d *device) close() {
	d.pause()
	for i := range d.queues {
		d.queues[i].kick.Close()
		d.queues[i].call.Close()
	}
	d.memory.unmap()
}

type message struct {
	kind uint32
	reader
	fds []int
}

func receive(conn *net.UnixConn) (m message, err error) {
	header, control := make([]byte, vhostHeaderSize), make([]byte, unix.CmsgSpace(4*mostRegions))
	n, controlSize, _, _, err := conn.ReadMsgUnix(header, control)
	if err != nil {
		return m, err
	}
	controls, _ := unix.ParseSocketControlMessage(control[:controlSize])
	for _, c := range controls {
		fds, _ := unix.ParseUnixRights(&c)
		m.fds = append(m.fds, fds...)
	}
	if _, err := io.ReadFull(conn, header[n:]); err != nil {
		return m, err
	}
	fields := reader{rest: header}
	kind, flags, size := fields.u32(), fields.u32(), fields.u32()
	if flags&3 != vhostVersion || size > maxVhostPayload {
		return m, errors.New("the monitor does not speak vhost-user")
	}
	m.kind, m.rest = kind, make([]byte, size)
	_, err = io.ReadFull(conn, m.rest)
	return m, err
}

func (m *message) reply(conn io.Writer, value uint64) error {
	var w writer
	w.u32(m.kind, vhostVersion|vhostIsReply, 8)
	w.u64(value)
	_, err := conn.Write(w)
	return err
}

func (d *device) obey(conn io.Writer, m *message) (err error) {
	switch m.kind {
	case getFeatures:
		err = m.reply(conn, offeredFeatures)
	case getExtensions:
		err = m.reply(conn, 0)
	case setFeatures, setExtensions, setOwner, resetOwner, enableRing: // a queue runs for as long as it has a kick
	case setMemory:
		d.memory.unmap()
		d.memory, err = mapMemory(m)
	case setRingSize, setRingAddress, setRingBase, getRingBase, setRingKick, setRingCall, setRingError:
		err = d.setQueue(conn, m)
	default:
		err = fmt.Errorf("message %d: %w", m.kind, errors.ErrUnsupported)
	}
	if m.short {
		return fmt.Errorf("message %d is too short", m.kind)
	}
	return err
}

func (d *device) setQueue(conn io.Writer, m *message) (err error) {
	// The bits above say only whether a descriptor has come.
	index, value := m.u32()&0xff, m.u32()
	if int(index) >= len(d.queues) {
		return fmt.Errorf("there is no queue %d", index)
	}
	switch q := &d.queues[index]; m.kind {
	case setRingSize:
		q.size = uint64(value)
	case setRingAddress:
		q.tableAt, q.usedAt, q.availableAt = m.u64(), m.u64(), m.u64()
	case setRingBase:
		q.next = uint16(value)
	case getRingBase:
		q.kick.Close()
		q.kick = nil
		err = m.reply(conn, uint64(index)|uint64(q.next)<<32)
	case setRingKick:
		q.kick.Close()
		q.kick, err = m.takeEvent()
	case setRingCall:
		q.call.Close()
		q.call, err = m.takeEvent()
	}
	return err
}

// takeEvent returns nil if no descriptor has come. It refuses one on which a wait could not be ended.
func (m *message) takeEvent() (*os.File, error) {
	if len(m.fds) == 0 {
		return nil, nil
	} else if err := unix.SetNonblock(m.fds[0], true); err != nil {
		return nil, err
	}
	event := os.NewFile(uintptr(m.fds[0]), "event")
	m.fds = m.fds[1:]
	if err := event.SetDeadline(time.Time{}); err != nil {
		event.Close()
		return nil, err
	}
	return event, nil
}
