package child

import (
	"errors"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/link"
)

// Process is a running child. It implements backend.Wall.
type Process struct {
	// PID stays valid until Close.
	PID       int
	process   *os.Process
	transport link.Transport
	stderr    *os.File
	closing   sync.Once
}

// Start runs `program entry VERSION` with the link as its stdin and stdout, and next to nothing of the caller's environment.
func Start(program, entry string, attr *syscall.SysProcAttr) (*Process, error) {
	// With a console of its own, which has no window, the user's Ctrl-C does not reach it.
	attr.CreationFlags |= windows.CREATE_NO_WINDOW
	root := os.Getenv("SystemRoot") // without which Winsock does not load
	return StartWith(func(streams [3]*os.File) (*os.Process, error) {
		return os.StartProcess(program, []string{program, entry, strconv.Itoa(link.Version)}, &os.ProcAttr{
			Dir: root, Env: []string{"SystemRoot=" + root}, Files: streams[:], Sys: attr,
		})
	})
}

// StartWith is Start for a backend that creates the process itself. The streams are lent for the call.
func StartWith(create func(streams [3]*os.File) (*os.Process, error)) (*Process, error) {
	stdin, input, inErr := os.Pipe()
	output, stdout, outErr := os.Pipe()
	words, stderr, wordsErr := os.Pipe()
	defer stdin.Close()
	defer stdout.Close()
	defer stderr.Close()
	p, err := &Process{transport: link.FromPipes(output, input), stderr: words}, errors.Join(inErr, outErr, wordsErr)
	if err == nil {
		p.process, err = create([3]*os.File{stdin, stdout, stderr})
	}
	if err != nil {
		p.transport.Close()
		p.stderr.Close()
		return nil, err
	}
	p.PID = p.process.Pid
	return p, nil
}

// LastWords returns the first line that the child wrote to stderr.
func (p *Process) LastWords() string {
	// A pipe takes no deadline here. Close ends the read.
	line := make(chan string, 1)
	go func() { line <- firstLine(p.stderr) }()
	select {
	case words := <-line:
		return words
	case <-time.After(lastWordsPatience):
		return ""
	}
}

// Close kills the child, whose job objects take its commands with it.
func (p *Process) Close() error {
	var err error
	p.closing.Do(func() {
		// Windows denies access to a process that has ended.
		if err = p.process.Kill(); errors.Is(err, windows.ERROR_ACCESS_DENIED) {
			err = nil
		}
		p.transport.Close()
		p.stderr.Close()
		err = errors.Join(err, p.process.Release())
	})
	return err
}

// closeLeakedToGuest has nothing to do: a child inherits only the handles that are listed for it.
func closeLeakedToGuest() error { return nil }
