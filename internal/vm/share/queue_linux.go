package share

import (
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	maxQueueSize, maxChain, queueWorkers = 1 << 15, 1024, 16

	descriptorSize, ringHeaderSize, usedSize = 16, 4, 8
	hasNext, isWritable, isIndirect          = 1, 2, 4
	noInterrupt                              = 1
)

var errChain = errors.New("a chain of descriptors is malformed")

// queue is a split virtqueue.
type queue struct {
	size                         uint64
	tableAt, availableAt, usedAt uint64
	kick, call                   *os.File
	// next counts the chains that have been taken.
	next uint16

	// These are set while it runs.
	table, available, used []byte
	running                sync.WaitGroup
	stopping               atomic.Bool
	// mu guards the used ring, and returned, which counts its chains.
	mu       sync.Mutex
	returned uint16
}

// start does nothing until the monitor has said how the queue is kicked.
func (q *queue) start(d *device) {
	if q.kick == nil {
		return
	}
	q.table = d.memory.ring(q.tableAt, q.size*descriptorSize)
	q.available = d.memory.ring(q.availableAt, ringHeaderSize+q.size*2)
	q.used = d.memory.ring(q.usedAt, ringHeaderSize+q.size*usedSize)
	if q.size == 0 || q.size > maxQueueSize || q.size&(q.size-1) != 0 || q.table == nil || headerOf(q.available) == nil || headerOf(q.used) == nil {
		d.fail(errors.New("a queue has a bad size or place"))
		return
	}
	q.returned = q.next
	q.stopping.Store(false)
	_ = q.kick.SetDeadline(time.Time{})
	q.running.Go(func() {
		if err := touching(func() error { return q.run(d) }); err != nil && !q.stopping.Load() {
			d.fail(err)
		}
	})
}

// stop returns when each chain that was taken has been returned.
func (q *queue) stop() {
	if q.stopping.Store(true); q.kick != nil {
		_ = q.kick.SetDeadline(time.Now())
	}
	q.running.Wait()
}

// headerOf gives a ring's flags and its count as one word, the smallest that Go reads and writes atomically.
// Linux aligns its rings well enough.
func headerOf(ring []byte) *atomic.Uint32 {
	if len(ring) < ringHeaderSize || uintptr(unsafe.Pointer(&ring[0]))%4 != 0 {
		return nil
	}
	return (*atomic.Uint32)(unsafe.Pointer(&ring[0]))
}

func (q *queue) run(d *device) error {
	workers := make(chan struct{}, queueWorkers)
	// What was returned before the monitor sent this descriptor has not been announced.
	q.interrupt()
	for count := make([]byte, 8); !q.stopping.Load(); {
		if waiting := uint16(headerOf(q.available).Load()>>16) - q.next; uint64(waiting) > q.size {
			return errors.New("a queue has more chains than it can hold")
		} else if waiting == 0 {
			if _, err := q.kick.Read(count); err != nil {
				return err
			}
			continue
		}
		slot := q.available[ringHeaderSize+uint64(q.next)%q.size*2:]
		head := uint16(slot[0]) | uint16(slot[1])<<8
		q.next++
		workers <- struct{}{}
		q.running.Go(func() {
			defer func() { <-workers }()
			if err := touching(func() error { return q.serve(d, head) }); err != nil {
				d.fail(err)
			}
		})
	}
	return nil
}

func (q *queue) serve(d *device, head uint16) error {
	request, room, err := q.follow(d.memory, head)
	if err != nil {
		return err
	}
	reply := d.server.Handle(request)
	size := len(reply)
	for _, piece := range room {
		reply = reply[copy(piece, reply):]
	}
	if len(reply) > 0 {
		return errors.New("a request has left no room for its reply")
	}
	q.giveBack(head, size)
	if headerOf(q.available).Load()&noInterrupt == 0 {
		q.interrupt()
	}
	return nil
}

// follow returns a copy of what a chain says, and its room for a reply.
func (q *queue) follow(m memory, head uint16) (request []byte, room [][]byte, err error) {
	table, index, indirect := q.table, uint64(head), false
	var said [][]byte
	var saidSize uint64
	for range maxChain {
		if (index+1)*descriptorSize > uint64(len(table)) {
			break
		}
		var descriptor [descriptorSize]byte
		copy(descriptor[:], table[index*descriptorSize:])
		fields := reader{rest: descriptor[:]}
		at, size, flags := fields.u64(), uint64(fields.u32()), fields.u32()
		switch index = uint64(flags >> 16); {
		case flags&isIndirect != 0:
			if indirect || flags&hasNext != 0 || size > maxChain*descriptorSize {
				return nil, nil, errChain
			}
			pieces, err := m.appendBuffer(nil, at, size)
			if err != nil {
				return nil, nil, err
			}
			table, index, indirect = slices.Concat(pieces...), 0, true
			continue
		case flags&isWritable != 0:
			room, err = m.appendBuffer(room, at, size)
		case len(room) > 0 || saidSize+size > MaxMessage:
			err = errChain
		default:
			said, err = m.appendBuffer(said, at, size)
			saidSize += size
		}
		if err != nil {
			return nil, nil, err
		} else if flags&hasNext == 0 {
			return slices.Concat(said...), room, nil
		}
	}
	return nil, nil, errChain
}

func (q *queue) giveBack(head uint16, size int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	slot := writer(q.used[ringHeaderSize+uint64(q.returned)%q.size*usedSize:][:0])
	slot.u32(uint32(head), uint32(size))
	q.returned++
	headerOf(q.used).Store(uint32(q.returned) << 16)
}

// interrupt never waits: an event that is full has been raised already.
func (q *queue) interrupt() {
	if raw, err := q.call.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.Write(int(fd), []byte{1, 0, 0, 0, 0, 0, 0, 0}) })
	}
}
