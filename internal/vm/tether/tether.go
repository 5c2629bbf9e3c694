// Package tether runs the programs of another maker's monitor so that none outlives hutch, even one that is killed.
package tether

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/vm"
)

// anchorScript leads the process group, and ends it when its stdin closes. A parent's death signal
// would not do: macOS has none, and it does not reach the programs that a program starts.
const anchorScript = `trap '' HUP INT TERM; read -r _; kill -s KILL 0`

// endPatience bounds each wait for what has been killed. An orphan counts until it is reaped, which some containers never do.
const endPatience = 2 * time.Second

// Machine is a process group with a folder. It implements vm.Machine once Carry has succeeded.
type Machine struct {
	// Dir is the programs' working folder. They can name a socket in it by a short path.
	Dir string
	// Env is all of the programs' environment.
	Env []string
	// Logs are files in Dir whose ends belong to the last words.
	Logs []string

	anchor *exec.Cmd
	// rope is the anchor's stdin.
	rope     io.Closer
	from, to *os.File
	running  sync.WaitGroup
	stderr   vm.Tail
	closing  sync.Once

	mu sync.Mutex
	// logged is what the Logs held when they were removed.
	logged *string
}

// New empties dir of what a killed hutch has left. Close removes it.
func New(dir string) (m *Machine, err error) {
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return nil, fmt.Errorf("make the machine's folder: %w", err)
	}
	m = &Machine{Dir: dir, anchor: exec.Command("/bin/sh", "-c", anchorScript)}
	m.anchor.Dir, m.anchor.Env = "/", []string{}
	if m.rope, err = m.anchor.StdinPipe(); err == nil {
		err = startInGroup(m.anchor, 0)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return m, nil
}

// Start runs a program in the group. Its stderr goes to the last words.
func (m *Machine) Start(command *exec.Cmd) (ended <-chan struct{}, err error) {
	command.Dir, command.Env, command.Stderr, command.WaitDelay = m.Dir, append([]string{}, m.Env...), &m.stderr, endPatience
	if err := startInGroup(command, m.anchor.Process.Pid); err != nil {
		return nil, err
	}
	done := make(chan struct{})
	m.running.Go(func() {
		defer close(done)
		_ = command.Wait()
	})
	return done, nil
}

// Carry starts the program whose stdin and stdout are the line.
func (m *Machine) Carry(command *exec.Cmd) (err error) {
	var stdin, stdout *os.File
	if stdin, m.to, err = os.Pipe(); err != nil {
		return err
	}
	defer stdin.Close()
	if m.from, stdout, err = os.Pipe(); err != nil {
		return err
	}
	defer stdout.Close()
	command.Stdin, command.Stdout = stdin, stdout
	_, err = m.Start(command)
	return err
}

// Line implements vm.Machine.
func (m *Machine) Line() io.ReadWriter {
	return struct {
		io.Reader
		io.Writer
	}{m.from, m.to}
}

// LastWords implements vm.Machine.
func (m *Machine) LastWords() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	logged := m.logged
	if logged == nil {
		logged = new(m.readLogs())
	}
	return strings.TrimSpace(*logged + m.stderr.String())
}

func (m *Machine) readLogs() (words string) {
	const enough = 16 << 10
	for _, name := range m.Logs {
		file, err := os.Open(filepath.Join(m.Dir, name))
		if err != nil {
			continue
		}
		var tail vm.Tail
		size, _ := file.Seek(0, io.SeekEnd)
		_, _ = io.Copy(&tail, io.NewSectionReader(file, max(0, size-enough), enough))
		if file.Close(); tail.String() != "" {
			words += tail.String() + "\n"
		}
	}
	return words
}

// Close implements vm.Machine.
func (m *Machine) Close() (err error) {
	m.closing.Do(func() {
		// The anchor is reaped only after this, so the number is still the group's.
		group := m.anchor.Process.Pid
		killGroup(group)
		m.rope.Close()
		_ = m.anchor.Wait()
		m.running.Wait()
		for deadline := time.Now().Add(endPatience); groupExists(group) && time.Now().Before(deadline); {
			time.Sleep(5 * time.Millisecond)
		}
		m.from.Close()
		m.to.Close()
		m.mu.Lock()
		defer m.mu.Unlock()
		m.logged, err = new(m.readLogs()), os.RemoveAll(m.Dir)
	})
	return err
}

// Inherited returns the entries of this process's environment that have these names.
func Inherited(names ...string) (env []string) {
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// Path returns a PATH of the system's folders, after that of the node which host trusts. The user's may have one that a sandbox wrote.
func Path(host vm.Host) string {
	const system = "/usr/bin:/bin:/usr/sbin:/sbin"
	if node := host.Find("node"); node != "" {
		return "PATH=" + filepath.Dir(node) + ":" + system
	}
	return "PATH=" + system
}
