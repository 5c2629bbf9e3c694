//go:build linux || darwin

package vm

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// lastWordsPatience bounds the wait for what a monitor that is ending has yet to say.
const lastWordsPatience = 200 * time.Millisecond

// Process is a monitor that a Launch has started.
type Process struct {
	name    string
	child   *os.Process
	sockets []*net.UnixConn
	killed  atomic.Bool
	// gone is closed when it has been waited for. state is set by then, unless the wait failed.
	gone  chan struct{}
	state *os.ProcessState

	console, complaints Tail
	// silent is closed when it has gone, and all that it said has been read.
	silent chan struct{}
}

func (p *Process) wait() {
	p.state, _ = p.child.Wait()
	close(p.gone)
}

func (p *Process) record(console, complaints io.Reader) {
	var readers sync.WaitGroup
	readers.Go(func() { _, _ = io.Copy(&p.console, console) })
	readers.Go(func() { _, _ = io.Copy(&p.complaints, complaints) })
	readers.Wait()
	<-p.gone
	close(p.silent)
}

// PID is that of the process that was started.
func (p *Process) PID() int { return p.child.Pid }

// Gone is closed when it has ended.
func (p *Process) Gone() <-chan struct{} { return p.gone }

// LastWords is as for a Machine.
func (p *Process) LastWords() string {
	var end string
	select {
	case <-p.silent:
		// This is all that there is to see when the host runs out of memory.
		if p.state != nil && !p.state.Exited() && !p.killed.Load() {
			end = p.name + " ended by " + p.state.String()
		}
	case <-time.After(lastWordsPatience):
	}
	return strings.TrimSpace(strings.TrimSpace(p.console.String()+"\n"+p.complaints.String()) + "\n" + end)
}

// Explain adds its last words to an error.
func (p *Process) Explain(err error) error { return withWords(err, p.LastWords()) }

// Close is as for a Machine.
func (p *Process) Close() error {
	defer p.closeSockets()
	switch err := p.child.Kill(); {
	case err == nil:
		p.killed.Store(true)
	case !errors.Is(err, os.ErrProcessDone):
		return fmt.Errorf("end %s: %w", p.name, err)
	}
	<-p.gone
	select {
	case <-p.silent:
	case <-time.After(lastWordsPatience):
	}
	return nil
}

func (p *Process) closeSockets() {
	for _, socket := range p.sockets {
		socket.Close()
	}
}
