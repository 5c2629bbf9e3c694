//go:build linux || darwin

package share

import (
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/link"
)

// Server is one guest's view of the host's files. It is safe for concurrent use.
type Server struct {
	owner link.Account
	// asRoot means that the host's kernel refuses nothing, so the server must.
	asRoot               bool
	groups               []int
	maxNodes, maxHandles int
	mknod                func(dir int, name string, mode uint32) error

	// mu is held for all of a request but its reading, writing and syncing,
	// so the guest cannot change the tree between a check and a use.
	mu     sync.Mutex
	closed bool
	top    *point
	mounts []*mount
	// added are the covers that were not in the plan.
	added    []backend.Mount
	marks    map[markKey]mark
	standIns map[identity]uint32
	devices  devices
	nodes    nodes
	handles  map[uint64]*handle
	// replaced are the handles of keepReplaced, the oldest first.
	replaced []*handle
	listings listings
	// lastID is shared by nodes and handles. No id is used twice.
	lastID uint64
}

// New takes hold of the mounts' sources. Every file will appear to be owner's.
// saved is empty, or comes from Save.
func New(mounts []backend.Mount, owner link.Account, saved []byte) (*Server, error) {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return nil, fmt.Errorf("read the limit on open files: %w", err)
	}
	groups, _ := os.Getgroups() // they only refine the answer to access(2)
	s := &Server{
		owner: owner, asRoot: os.Geteuid() == 0, groups: groups, mknod: mknodAt,
		maxNodes: mostNodes, maxHandles: int(min(mostHandles, files.Cur/2)),
		top: newPoint("/"), marks: map[markKey]mark{}, standIns: map[identity]uint32{},
		devices: newDevices(), nodes: newNodes(), handles: map[uint64]*handle{}, lastID: rootID,
	}
	for _, m := range mounts {
		if err := s.add(m); err != nil {
			s.Close()
			return nil, fmt.Errorf("put %s in the sandbox: %w", m.Target, err)
		}
	}
	if len(saved) > 0 {
		if err := s.restore(saved); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

// Handle answers one request. The reply is nil if the request takes none, or is too short to be named in one.
func (s *Server) Handle(request []byte) []byte {
	if len(request) < inHeaderSize {
		return nil
	}
	c := &call{Server: s, in: reader{rest: request}, out: make(writer, outHeaderSize, 192)}
	length, opcode, unique := c.in.u32(), c.in.u32(), c.in.u64()
	c.nodeID, c.byRoot = c.in.u64(), c.in.u32() == 0
	c.in.take(12)
	var err error = unix.EINVAL
	if int64(length) == int64(len(request)) && length <= MaxMessage {
		err = c.serve(opcode)
	}
	if opcode == opForget || opcode == opBatchForget || opcode == opInterrupt {
		return nil
	}
	if err != nil {
		c.out = c.out[:outHeaderSize]
	}
	header := c.out[:0]
	header.u32(uint32(len(c.out)), uint32(-linuxErrno(err)))
	header.u64(unique)
	return c.out
}

// Close lets go of every file. Later requests fail.
func (s *Server) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, h := range s.handles {
		s.dropHandle(h)
	}
	for _, m := range s.mounts {
		closeFD(m.fd)
	}
	for _, m := range s.marks {
		closeFD(m.pin)
	}
	s.mounts, s.marks = nil, nil
	return nil
}

// call is one request, or one piece of the server's own work.
type call struct {
	*Server
	in     reader
	out    writer
	nodeID uint64
	// byRoot is the guest's word. It gains nothing that chmod would not give.
	byRoot bool
	// folders are the descriptors that the call's places are in.
	folders []int
}

func (c *call) serve(opcode uint32) error {
	operation := operations[opcode]
	if operation == nil {
		return unix.ENOSYS
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.finish()
	if c.closed {
		return unix.EIO
	}
	return operation(c)
}

func (c *call) finish() {
	for _, fd := range c.folders {
		closeFD(fd)
	}
	c.folders = nil
}

func (s *Server) newID() uint64 {
	s.lastID++
	return s.lastID
}

const noFD = -1

func closeFD(fd int) {
	if fd != noFD {
		unix.Close(fd)
	}
}
