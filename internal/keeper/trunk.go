package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/work"
)

// Trunk is a plan's own copy. While it is open, the plan shows in `hutch ls`.
type Trunk struct {
	*work.Trunk
	Mandate
	Bounds
	host Host
	log  *store.EventLog
}

// OpenTrunk makes the copy, or with resume takes up the one that waits. Close must follow.
func OpenTrunk(ctx context.Context, host Host, m Mandate, name string, resume bool, notify func(string)) (_ *Trunk, err error) {
	p, err := m.plan(host, name, "sh", policy.Policy{})
	if err != nil {
		return nil, err
	}
	defer p.release()
	t := &Trunk{Mandate: m, host: host, log: host.Store.NewEventLog(store.Record{Name: name, Backend: p.backendName, Project: m.Policy.Dir})}
	if err := t.log.Claim(); err != nil {
		return nil, err
	}
	defer func() {
		if err == nil {
			return
		}
		if t.log.Forget(); p.work != nil && (p.work.Resumed() || t.Trunk != nil) {
			p.work.Abandon()
			p.work.Close()
		}
		t.log.Close()
	}()
	if p.resumes = resume; resume && !work.IsWaiting(host.Machine(ctx), name) {
		return nil, hint.Because(hint.NotFound, fmt.Errorf("the copy of %q has been merged or discarded", name), "run the plan again, or bring the copy back with `hutch undo "+hint.ShellWord(name)+"`")
	}
	if err := p.complete(ctx, notify); err != nil {
		return nil, err
	}
	removeScratch, err := p.makeScratch()
	if err != nil {
		return nil, err
	}
	defer func() { _ = removeScratch() }() // or else a sweep will
	if err := newLife(ctx, p, t.log, notify, false).beginWork(); err != nil {
		return nil, err
	}
	for _, notice := range p.notices {
		notify(notice)
	}
	t.Bounds = Bounds{p.policy, p.limits}
	t.Trunk, err = work.NewTrunk(p.work)
	return t, err
}

// Serve answers other commands until ctx ends.
func (t *Trunk) Serve(ctx context.Context, stop func(), cancel func(task string) error) error {
	folder, began := t.host.Store.Folder(t.Name), time.Now().UTC()
	listener, err := folder.Listen()
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	go accept(listener, func(c *control.Conn, request control.Request) {
		switch request.Op {
		case control.OpStatus:
			c.Answer(control.Status{
				Name: t.Name, State: control.Running, Backend: t.Backend, Workspace: string(policy.Copy), Project: string(t.Project), Reason: "a plan", Changed: began, KeeperPID: os.Getpid(),
			}, nil)
		case control.OpDiff:
			c.Answer(t.Diff())
		case control.OpCancel:
			c.Answer(nil, cancel(request.Name))
		case control.OpReload: // each task reads the vault for itself
			c.Answer(nil, nil)
		case control.OpStop:
			listener.Close() // so that the caller waits for the name to be free
			c.Answer(nil, nil)
			stop()
		default:
			c.Answer(nil, hint.Because(hint.Running, fmt.Errorf("%q is a plan", t.Name), "`hutch plan status "+hint.ShellWord(t.Name)+"` names its tasks"))
		}
	})
	return nil
}

// Close lets the copy wait for the user, or with dropUnchanged only if it holds work.
func (t *Trunk) Close(ctx context.Context, dropUnchanged bool) (notices []string, err error) {
	notices, err = t.Finish()
	t.Work.Close()
	// Before the name is free: whoever waits for that merges next, and must not find the copy in use.
	if dropUnchanged && work.DropIfUnchanged(t.host.Machine(ctx), t.Name) {
		notices = append(notices, "no task has changed anything, so no copy is kept")
	}
	t.host.Store.Folder(t.Name).RemoveSocket()
	t.log.Forget()
	return slices.DeleteFunc(notices, func(notice string) bool { return strings.HasPrefix(notice, work.CopyIsKept) }), cmp.Or(err, t.log.Close())
}

// Task is one command on a branch of the trunk.
type Task struct {
	Copy *work.Work
	// Program chooses the agent and the toolchain. It is apart from Args, which a sandbox may have written.
	Program string
	Args    []string
	// Env is set last, and shapes nothing else. Paths are variables that name a file of work.TaskDir.
	Env, Paths map[string]string
	// Policy has passed CheckNarrower.
	Policy         policy.Policy
	Timeout        time.Duration
	Stdout, Stderr io.Writer
	Notify         func(string)
}

// Run is the package's Run, for a task.
func (t *Trunk) Run(ctx context.Context, task Task) (Result, error) {
	p, err := t.plan(t.host, task.Copy.Name, task.Program, task.Policy)
	if err != nil {
		return Result{}, err
	}
	p.task, p.named, p.policy.Timeout = &task, false, min(task.Timeout, cmp.Or(p.policy.Timeout, task.Timeout))
	p.warm()
	defer p.release()
	if err := p.complete(ctx, func(string) {}); err != nil {
		return Result{}, err
	}
	for name, value := range task.Env {
		p.env[name] = value
	}
	for name, file := range task.Paths {
		p.env[name] = filepath.Join(p.placed(p.dir), work.TaskDir, file)
	}
	defer task.Copy.Ran()
	return p.run(ctx, Command{Stdout: task.Stdout, Stderr: task.Stderr, Notify: task.Notify})
}

// WasStopped reports whether a run ended because the user stopped its sandbox.
func WasStopped(err error) bool { return errors.As(err, new(askedStop)) }
