//go:build unix

package guest

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/link"
)

const (
	chunkSize = 32 << 10
	// maxPipeSize is the most that an unprivileged pipe can hold.
	maxPipeSize = 1 << 20
	endOfFile   = 4 // Ctrl-D
)

// streams are a process's stdin, stdout and stderr. They are always made
// inside: a descriptor of the host's could be reopened through /proc with more access.
type streams struct {
	child   [3]*os.File
	input   *os.File
	outputs map[link.Type]*os.File
	// terminal and terminalPeer are the two ends of the pty, if there is one.
	terminal, terminalPeer *os.File
	// adopted means that it is the guest's own controlling terminal.
	adopted bool
}

func openStreams(request link.Exec, spare <-chan *os.File) (_ *streams, err error) {
	s := &streams{outputs: map[link.Type]*os.File{}}
	defer func() {
		if err != nil {
			s.closeChildEnds()
			s.close()
		}
	}()
	if t := request.Terminal; t != nil {
		if s.terminal, s.terminalPeer, err = openTerminal(*t, spare); err != nil {
			return nil, err
		}
		s.input, s.outputs[link.TypeTerminal] = s.terminal, s.terminal
		for i, attached := range t.Streams {
			if attached {
				s.child[i] = s.terminalPeer
			}
		}
	}
	if s.child[0] == nil {
		if s.child[0], s.input, err = os.Pipe(); err != nil {
			return nil, err
		}
	}
	if s.child[1] == nil {
		if s.outputs[link.TypeStdout], s.child[1], err = os.Pipe(); err != nil {
			return nil, err
		}
	}
	switch {
	case s.child[2] != nil:
	case request.MergeStderr:
		s.child[2] = s.child[1]
	default:
		s.outputs[link.TypeStderr], s.child[2], err = os.Pipe()
	}
	return s, err
}

// childFDs also puts the child's ends in blocking mode, which programs expect.
func (s *streams) childFDs() []uintptr {
	return []uintptr{s.child[0].Fd(), s.child[1].Fd(), s.child[2].Fd()}
}

// session says where the child goes in the tree of sessions and groups.
func (s *streams) session(request link.Exec) *syscall.SysProcAttr {
	for i, file := range s.child {
		if s.terminal == nil || file != s.terminalPeer {
			continue
		}
		// Ctrl-Z only stops a group whose parent is in the same session, so the
		// guest plays the shell's part. It can do so for one terminal.
		if s.adopted = !request.Detached && (request.Mark == 0 || canReleaseTerminal) && adoptTerminal(s.terminalPeer) == nil; s.adopted {
			return &syscall.SysProcAttr{Foreground: true, Ctty: int(s.terminalPeer.Fd())}
		}
		return &syscall.SysProcAttr{Setsid: true, Setctty: true, Ctty: i}
	}
	// Beside other commands it needs a session of its own, or it would share their terminal.
	return &syscall.SysProcAttr{Setpgid: request.Mark == 0, Setsid: request.Mark != 0}
}

// feed writes to stdin. No data means that there will be no more.
func (s *streams) feed(data []byte) error {
	if len(data) == 0 {
		if s.input != s.terminal {
			return s.input.Close()
		}
		data = []byte{endOfFile}
	}
	_, err := s.input.Write(data)
	return err
}

func (s *streams) resize(size link.WindowSize) {
	if s.terminal != nil {
		_ = resize(s.terminal, size)
	}
}

func (s *streams) closeOutput(kind link.Type) { s.outputs[kind].Close() }

// closeChildEnds keeps the pty's open: reading a pty that nobody holds fails,
// and the process may yet open /dev/tty.
func (s *streams) closeChildEnds() {
	for _, file := range s.child {
		if file != s.terminalPeer {
			file.Close()
		}
	}
}

func (s *streams) stopWaiting() {
	for _, file := range s.outputs {
		_ = file.SetReadDeadline(time.Unix(1, 0))
	}
}

func (s *streams) close() {
	s.input.Close()
	s.terminalPeer.Close()
	for _, file := range s.outputs {
		file.Close()
	}
}

// linger is close for a command whose background processes go on. Their output
// is dropped: with nobody reading it, they would die of SIGPIPE.
func (s *streams) linger() {
	if s.adopted {
		releaseTerminal(s.terminalPeer)
	}
	if s.terminalPeer.Close(); s.input != s.terminal {
		s.input.Close()
	}
	for _, file := range s.outputs {
		_ = file.SetReadDeadline(time.Time{})
		go func() {
			defer file.Close()
			_, _ = io.Copy(io.Discard, file)
		}()
	}
}

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// pump sends output until it ends or, after stopWaiting, until none is buffered.
func pump(channel *outlet, kind link.Type, file *os.File) {
	chunk := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	buffer := chunk[:]
	for {
		n, err := file.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil || channel.SendBytes(kind, buffer[:n]) != nil {
			return
		}
	}
	raw, err := file.SyscallConn()
	if err != nil {
		return
	}
	for left := maxPipeSize; left > 0; {
		n := 0
		_ = raw.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), buffer) })
		if n <= 0 || channel.SendBytes(kind, buffer[:n]) != nil {
			return
		}
		left -= n
	}
}
