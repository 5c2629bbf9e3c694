package keeper

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

// accept serves each connection's Request, until the listener closes.
func accept(listener *net.UnixListener, serve func(*control.Conn, control.Request)) {
	for {
		socket, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
			continue
		}
		go serveOne(socket, serve)
	}
}

func serveOne(socket *net.UnixConn, serve func(*control.Conn, control.Request)) {
	c := control.Over(socket)
	defer c.Close()
	if request, err := c.Request(); err != nil {
		c.Answer(nil, err)
	} else {
		serve(c, request)
	}
}

// answer serves the Requests that a run and a lasting sandbox have in common.
func (l *life) answer(request control.Request) (any, error) {
	name := l.plan.name
	switch request.Op {
	case control.OpStatus:
		return l.status(request), nil
	case control.OpProcesses:
		return l.listProcesses(), nil
	case control.OpDecline:
		if l.gate == nil || !slices.ContainsFunc(l.gate.Questions(), func(wanted string) bool { return l.masks().Text(wanted) == request.Name && l.gate.Decline(wanted) }) {
			return nil, hint.Because(hint.NotFound, fmt.Errorf("%q is not waiting for %.300q", name, request.Name), "`hutch ls --json` lists its questions")
		}
		return nil, nil
	case control.OpAmend, control.OpReload:
		if !l.plan.lasting {
			return nil, l.amend((*policy.Policy)(request.Policy))
		}
	case control.OpExplain:
		l.mu.Lock()
		current := l.current
		if l.mu.Unlock(); request.Path != "" {
			return current.judgePath(filepath.Clean(request.Path)), nil
		}
		return current.explain(), nil
	case control.OpHeap:
		var profile bytes.Buffer
		runtime.GC()
		err := pprof.WriteHeapProfile(&profile)
		return profile.Bytes(), err
	case control.OpDiff:
		if !l.hasWork || l.plan.mode != policy.Copy {
			return nil, hint.Because(hint.NotFound, fmt.Errorf("%q has a %s workspace, not a copy", name, l.plan.mode), "only a sandbox with --copy has work to review")
		}
		return l.plan.work.Diff()
	}
	if !l.plan.lasting {
		return nil, hint.Because(hint.Running, fmt.Errorf("%q is a `hutch run`, which can only be looked at, given rules, or stopped", name), "`hutch create` makes a lasting sandbox")
	}
	return nil, hint.Wrap(fmt.Errorf("its keeper cannot %s", request.Op), "`hutch stop` it, and it starts again with this version of hutch")
}

func (l *life) status(request control.Request) control.Status {
	p := l.plan
	status := control.Status{
		Name: p.name, State: control.Running, Backend: p.backendName, Workspace: string(p.mode), Project: p.project,
		Lasting: p.lasting, Changed: l.began.UTC(), KeeperPID: os.Getpid(),
	}
	if l.governor != nil {
		if status.EnforcedBy, status.DiskBy = l.governor.EnforcedBy(), backend.Watcher; p.hasImage() {
			status.DiskBy = "file system"
		}
		if request.Disk {
			status.Disk = l.diskInUse()
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	status.Limits, status.Ports = l.limits, l.published()
	status.Threads, status.History = l.meter.last.Threads, l.meter.history.Last(request.Points)
	status.Needs, status.Questions = l.needs(), l.questions()
	return status
}

// needs counts the commands and the questions that wait for the user. It needs l.mu.
func (l *life) needs() int {
	count := len(l.questions())
	for _, one := range l.processes {
		if one.needsYou() {
			count++
		}
	}
	return count
}
