package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/account"
	"github.com/hutch/hutch/internal/cgroup"
	"github.com/hutch/hutch/internal/link"
)

const (
	statusNotExecutable = 126
	statusNotFound      = 127
	statusSignalBase    = 128
)

// exec runs one command to its end. An error means that the guest failed, not the command.
func (g *guest) exec(channel *link.Channel, frame link.Frame) error {
	var request link.Exec
	if err := frame.Decode(&request); err != nil {
		return err
	}
	if len(request.Args) == 0 {
		return errors.New("no command")
	}
	if err := syscall.Access(string(request.Dir), 1); err != nil {
		return fmt.Errorf("enter %s: %w", request.Dir, err)
	}
	who, err := g.people.find(request.User)
	if err != nil {
		return err
	}
	streams, err := openStreams(request)
	if err != nil {
		return err
	}
	if request.Mark == 0 {
		defer streams.close()
	} else {
		defer streams.linger()
	}

	p, err := g.start(request, who, streams)
	streams.closeChildEnds()
	if err != nil {
		return channel.Send(link.TypeExit, failureToStart(string(request.Args[0]), err))
	}
	_ = channel.Send(link.TypeStarted, p.pid)
	var pumps sync.WaitGroup
	for kind, file := range streams.outputs {
		pumps.Go(func() { pump(channel, kind, file) })
	}
	go g.control(channel, p, streams)

	for {
		select {
		case signal := <-p.stopped:
			if signal == syscall.SIGSTOP && request.Mark != 0 {
				continue // the sandbox has been put to sleep, which is no Ctrl-Z
			}
			time.Sleep(50 * time.Millisecond) // an editor's last output restores the screen, and must go first
			_ = channel.SendBytes(link.TypeStopped, nil)
		case status := <-p.exited:
			// Background processes may hold the pipes for ever: take what is there and go.
			streams.stopWaiting()
			if pumps.Wait(); g.people.isStranger(who) {
				g.people.giveBack()
			}
			return channel.Send(link.TypeExit, g.describeExit(p, status))
		}
	}
}

// describeExit adds what the keeper would ask next, since each question through an engine takes a millisecond.
func (g *guest) describeExit(p *process, status syscall.WaitStatus) link.Exit {
	exit := link.Exit{Status: status.ExitStatus(), PeakRSS: p.peakRSS, Alone: hasNoChildren()}
	if status.Signaled() {
		exit.Status, exit.Signaled, exit.CPUSeconds = statusSignalBase+int(status.Signal()), true, p.cpu.Seconds()
	}
	if g.Accounts == Switched {
		exit.Hits = new(link.Hits(cgroup.ContainerHits()))
	}
	return exit
}

func (g *guest) start(request link.Exec, who link.Account, streams *streams) (*process, error) {
	args, env, dir := link.Strings(request.Args), link.Strings(request.Env), string(request.Dir)
	if g.Accounts != 0 || g.Visitor != "" {
		env = g.fitImage(args, env, who)
	}
	if g.proxy != nil {
		env = g.proxy.offer(env)
	}
	path, err := findProgram(args[0], env, dir)
	if err != nil {
		return nil, err
	}
	l := launch{path, args, &syscall.ProcAttr{Dir: dir, Env: env, Files: streams.childFDs(), Sys: streams.session(request)}}
	done, err := g.people.dress(&l, who, streams)
	if err != nil {
		return nil, err
	}
	defer done()
	p, err := g.children.start(l, request)
	if errors.Is(err, syscall.ENOEXEC) && isText(path) {
		// As in a shell, a script needs no #! line.
		l.path, l.args = "/bin/sh", slices.Concat([]string{"sh", path}, args[1:])
		return g.children.start(l, request)
	}
	return p, err
}

// fitImage puts in what only the inside knows: the account's name, and which shell there is.
func (g *guest) fitImage(args, env []string, who link.Account) []string {
	if shell := variable(env, "SHELL"); shell != "" {
		if env = setVariable(env, "SHELL", usableShell(shell)); len(args) == 1 && args[0] == shell {
			args[0] = usableShell(shell)
		}
	}
	if g.Visitor != "" {
		if home, set := os.LookupEnv("HOME"); set && variable(env, "HOME") == "" {
			env = setVariable(env, "HOME", home)
		}
		return env
	}
	if name := account.Read().ByID(who.UID, who.GID).Name; name != "" {
		env = setVariable(setVariable(env, "USER", name), "LOGNAME", name)
	}
	return env
}

func variable(env []string, name string) (value string) {
	for _, entry := range env {
		if rest, found := strings.CutPrefix(entry, name+"="); found {
			value = rest
		}
	}
	return value
}

func setVariable(env []string, name, value string) []string {
	return append(slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") }), name+"="+value)
}

// control applies the keeper's frames to a running process.
func (g *guest) control(channel *link.Channel, p *process, streams *streams) {
	// One input at a time, written aside, so that a full stdin never delays a signal.
	input := make(chan []byte, 1)
	defer close(input)
	go func() {
		for data := range input {
			if streams.feed(data) == nil {
				_ = channel.SendBytes(link.TypeInputTaken, nil)
			}
		}
	}()
	for {
		frame, err := channel.Receive()
		if err != nil {
			return
		}
		switch frame.Type {
		case link.TypeInput:
			input <- frame.Payload
		case link.TypeSignal:
			var signal link.Signal
			if frame.Decode(&signal) == nil {
				g.children.signal(p, syscall.Signal(signal.Number), signal.Group)
			}
		case link.TypeResize:
			var size link.WindowSize
			if frame.Decode(&size) == nil && streams.terminal != nil {
				_ = resize(streams.terminal, size)
			}
		case link.TypeCloseOutput:
			if len(frame.Payload) == 1 {
				streams.outputs[link.Type(frame.Payload[0])].Close()
			}
		}
	}
}

var errNotOnPath = errors.New("command not found")

// findProgram searches the command's own PATH as a shell does.
func findProgram(name string, env []string, dir string) (string, error) {
	fromDir := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return dir + "/" + path
	}
	if strings.Contains(name, "/") {
		return fromDir(name), nil
	}
	search := "/usr/local/bin:/usr/bin:/bin"
	for _, entry := range env {
		if value, found := strings.CutPrefix(entry, "PATH="); found {
			search = value
		}
	}
	failure := errNotOnPath
	for _, folder := range filepath.SplitList(search) {
		path := fromDir(filepath.Join(folder, name))
		if info, err := os.Stat(path); err != nil || info.IsDir() {
			continue
		}
		if failure = syscall.Access(path, 1); failure == nil {
			return path, nil
		}
	}
	return "", failure
}

func isText(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, 128)
	n, _ := file.Read(start)
	return !slices.Contains(start[:n], 0)
}

func failureToStart(name string, err error) link.Exit {
	status := statusNotExecutable
	if errors.Is(err, errNotOnPath) || errors.Is(err, syscall.ENOENT) {
		status = statusNotFound
	}
	return link.Exit{Status: status, Failure: name + ": " + err.Error()}
}
