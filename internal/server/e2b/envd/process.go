package envd

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/link"
)

// The sandbox's keeper holds all that is known of a command, so a restart of hutchd loses none.

const (
	processService = "process.Process/"
	// labelPrefix marks the commands of E2B's clients. A random word follows, since two may share a tag, and then a space and the tag.
	labelPrefix = "e2b-"
	maxTag      = 128
)

type config struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args"`
	Envs map[string]string `json:"envs"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size struct{ Cols, Rows uint16 }
}

// selection is the part of a request that picks a command.
type selection struct {
	Process struct {
		PID int
		Tag string
	}
}

func (s *server) mountProcesses() {
	keepalive := event("keepalive", object{})
	streaming(s, processService+"Start", keepalive, s.start)
	streaming(s, processService+"Connect", keepalive, s.connect)
	unary(s, processService+"List", s.list)
	unary(s, processService+"SendSignal", s.signal)
	s.mountInput()
}

func event(kind string, body object) object { return object{"event": object{kind: body}} }

func (s *server) start(c call, in struct {
	Process config
	PTY     *terminal
	Tag     string
	Stdin   *bool
}, out *stream) error {
	p := in.Process
	if p.Cmd == "" || len(in.Tag) > maxTag {
		return invalid("a command needs a cmd, and its tag is at most %d bytes", maxTag)
	}
	// The client's timeout is the command's lifetime, whether the client stays or not.
	exec := hutch.Exec{Args: append([]string{p.Cmd}, p.Args...), Dir: fromHome(p.Cwd), User: c.User, Env: slices.Clone(c.Env), Timeout: c.timeout}
	for _, name := range slices.Sorted(maps.Keys(p.Envs)) {
		if strings.Contains(name, "=") {
			return invalid("a variable cannot be named %.40q", name)
		}
		exec.Env = append(exec.Env, name+"="+p.Envs[name])
	}
	if err := cmp.Or(checkSize(exec), s.Rules().CheckCommand(c.ctx, c.Name, exec.Env, nil)); err != nil {
		return err
	}
	join := hutch.Join{Label: labelPrefix + rand.Text()[:12] + " " + in.Tag, Start: &exec}
	if in.PTY != nil {
		join.Rows, join.Cols = cmp.Or(in.PTY.Size.Rows, 24), cmp.Or(in.PTY.Size.Cols, 80)
	}
	joint, err := s.Client.Join(c.ctx, c.Name, join)
	if err != nil {
		return whyNotStarted(c, exec.Dir, err)
	}
	defer joint.Close()
	if in.PTY == nil && in.Stdin != nil && !*in.Stdin {
		_ = joint.CloseInput() // if the connection has broken, relay says so
	}
	return s.relay(c, joint, in.PTY != nil, out)
}

// maxCommand bounds the arguments and variables of one, together.
const maxCommand = 1 << 20

func checkSize(exec hutch.Exec) error {
	size := 0
	for _, text := range slices.Concat(exec.Args, exec.Env, []string{exec.Dir}) {
		size += len(text) + 8 // as the kernel counts
	}
	if size > maxCommand {
		return invalid("the command and its variables are over 1 MiB; write them to a file")
	}
	return nil
}

func whyNotStarted(c call, dir string, err error) error {
	if _, is := errors.AsType[*keeper.StartError](err); is {
		return invalid("%v", err)
	}
	if info, statErr := c.Stat(c.ctx, dir); hint.Is(statErr, hint.NoFile) || statErr == nil && info.Type != "dir" {
		return invalid("the cwd %.200q does not exist, or is no folder", dir)
	}
	return err
}

func (s *server) connect(c call, in selection, out *stream) error {
	p, err := s.pick(c, in)
	if err != nil {
		return err
	}
	joint, err := s.Client.Join(c.ctx, c.Name, hutch.Join{ID: p.ID})
	if err != nil {
		return err
	}
	defer joint.Close()
	return s.relay(c, joint, !p.Pipes, out)
}

// relay sends a command's start, output and end.
func (s *server) relay(c call, joint *hutch.Joint, onTerminal bool, out *stream) error {
	for message := event("start", object{"pid": joint.PID}); ; {
		if err := out.send(message); err != nil {
			return err
		}
		data, stderr, err := joint.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return s.cutOff(c, err)
		}
		kind := "stdout"
		if onTerminal {
			kind = "pty"
		} else if stderr {
			kind = "stderr"
		}
		message = event("data", object{kind: data})
	}
	status, signal := joint.Status()
	code, text := status, fmt.Sprint("exit status ", status)
	if signal != 0 {
		code, text = -1, fmt.Sprint("signal: ", signal)
	}
	end := object{"exitCode": code, "exited": signal == 0, "status": text}
	if status != 0 {
		result, err := joint.Leave()
		switch {
		case err != nil:
			return s.cutOff(c, err)
		case result.TimedOut:
			return context.DeadlineExceeded
		case result.Limit != "":
			text += " (the sandbox has reached its " + result.Limit + " limit)"
		}
		end["error"] = text
	}
	return out.send(event("end", end))
}

// cutOff is the error for a stream whose sandbox has ended under it. A kill stops a sandbox before it is forgotten.
func (s *server) cutOff(c call, err error) error {
	for range 100 {
		if _, found := s.find(sandboxID(c.ctx)); !found || c.ctx.Err() != nil {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	return faultf(http.StatusServiceUnavailable, "%v", err)
}

// running lists the commands that E2B's clients have started.
func (s *server) running(c call) ([]control.Process, error) {
	all, _, err := s.Sandbox(c.Name).Processes(c.ctx)
	return slices.DeleteFunc(all, func(p control.Process) bool { return p.PID == 0 || !strings.HasPrefix(p.Label, labelPrefix) }), err
}

func tagOf(p control.Process) string {
	_, tag, _ := strings.Cut(p.Label, " ")
	return tag
}

func (s *server) pick(c call, in selection) (control.Process, error) {
	all, err := s.running(c)
	pid, tag := in.Process.PID, in.Process.Tag
	if i := slices.IndexFunc(all, func(p control.Process) bool { return p.PID == pid || tag != "" && tagOf(p) == tag }); i >= 0 {
		return all[i], nil
	}
	if err == nil && tag != "" {
		err = faultf(http.StatusNotFound, "no command with the tag %.128q runs", tag)
	} else if err == nil {
		err = faultf(http.StatusNotFound, "no command with the pid %d runs", pid)
	}
	return control.Process{}, err
}

func (s *server) list(c call, _ struct{}) (object, error) {
	all, err := s.running(c)
	processes := []object{}
	for _, p := range all {
		args, env := link.Strings(p.Args), link.Strings(p.Env)
		shown := config{Cmd: args[0], Args: args[1:], Envs: map[string]string{}}
		if len(env) >= len(c.Env) && slices.Equal(env[:len(c.Env)], c.Env) {
			env = env[len(c.Env):] // the sandbox's own
		}
		for _, entry := range env {
			name, value, _ := strings.Cut(entry, "=")
			shown.Envs[name] = value
		}
		if dir := string(p.Dir); dir != "~" {
			shown.Cwd = dir
		}
		process := object{"pid": p.PID, "config": shown}
		if tag := tagOf(p); tag != "" {
			process["tag"] = tag
		}
		processes = append(processes, process)
	}
	return object{"processes": processes}, err
}

// signals has each by name and by number, since JSON may have either.
var signals = map[string]syscall.Signal{"SIGNAL_SIGTERM": syscall.SIGTERM, "15": syscall.SIGTERM, "SIGNAL_SIGKILL": syscall.SIGKILL, "9": syscall.SIGKILL}

// signal reaches all that a command has started.
func (s *server) signal(c call, in struct {
	selection
	Signal any
}) (object, error) {
	signal, known := signals[fmt.Sprint(in.Signal)]
	if !known {
		return nil, invalid("the signal must be SIGNAL_SIGTERM or SIGNAL_SIGKILL")
	}
	p, err := s.pick(c, in.selection)
	if err == nil {
		err = s.Client.Signal(c.ctx, c.Name, p.ID, signal)
	}
	// So that a list that follows a kill does not have it.
	for wait := time.Millisecond; err == nil && signal == syscall.SIGKILL && wait < 200*time.Millisecond; wait *= 2 {
		time.Sleep(wait)
		if all, _ := s.running(c); !slices.ContainsFunc(all, func(other control.Process) bool { return other.ID == p.ID }) {
			break
		}
	}
	return object{}, err
}
