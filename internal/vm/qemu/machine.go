//go:build linux || darwin

package qemu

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

	"github.com/hutch/hutch/internal/vm"
)

// lastWordsPatience bounds the wait for what a QEMU that is ending has yet to say.
const lastWordsPatience = 200 * time.Millisecond

// process is a running QEMU.
type process struct {
	*os.Process
	// gone is closed when it has been waited for. state is set by then, unless the wait failed.
	gone  chan struct{}
	state *os.ProcessState
}

func (p *process) wait() {
	p.state, _ = p.Wait()
	close(p.gone)
}

type machine struct {
	spec    vm.Spec
	process *process
	control *qmp
	line    *net.UnixConn
	sockets []*net.UnixConn
	// memory is nil if only QEMU has it.
	memory *os.File

	console, complaints vm.Tail
	// silent is closed when QEMU has gone, and all that it said has been read.
	silent chan struct{}

	saving  sync.Mutex
	closing sync.Once
	killed  atomic.Bool
}

func (m *machine) record(console, complaints io.Reader) {
	m.silent = make(chan struct{})
	var readers sync.WaitGroup
	readers.Go(func() { _, _ = io.Copy(&m.console, console) })
	readers.Go(func() { _, _ = io.Copy(&m.complaints, complaints) })
	go func() {
		readers.Wait()
		<-m.process.gone
		close(m.silent)
	}()
}

// Line implements vm.Machine.
func (m *machine) Line() io.ReadWriter { return m.line }

// LastWords implements vm.Machine.
func (m *machine) LastWords() string {
	var end string
	select {
	case <-m.silent:
		// This is all that there is to see when the host runs out of memory.
		if state := m.process.state; state != nil && !state.Exited() && !m.killed.Load() {
			end = "QEMU ended by " + state.String()
		}
	case <-time.After(lastWordsPatience):
	}
	return strings.TrimSpace(strings.TrimSpace(m.console.String()+"\n"+m.complaints.String()) + "\n" + end)
}

// explain adds the cause to an error that only says that QEMU has ended.
func (m *machine) explain(err error) error {
	if errors.Is(err, errEnded) {
		return withWords(err, m.LastWords())
	}
	return err
}

// Close implements vm.Machine.
func (m *machine) Close() (err error) {
	m.closing.Do(func() {
		if m.process != nil {
			err = m.end()
		}
		for _, socket := range m.sockets {
			if socket != nil {
				socket.Close()
			}
		}
		if m.memory != nil {
			m.memory.Close()
		}
	})
	return err
}

func (m *machine) end() error {
	switch err := m.process.Kill(); {
	case err == nil:
		m.killed.Store(true)
	case !errors.Is(err, os.ErrProcessDone):
		return fmt.Errorf("end QEMU: %w", err)
	}
	<-m.process.gone
	select {
	case <-m.silent:
	case <-time.After(lastWordsPatience):
	}
	return nil
}
