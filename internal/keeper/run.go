package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/job"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/snapshot"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/work"
)

// Command is how one run is connected to its caller. Package hutch documents the fields.
type Command struct {
	Args           []string
	Name           string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Foreground     bool
	Notify         func(string)
	Report         bool
}

// Result is how a run ended.
type Result struct {
	Name        string
	Status      int
	Interrupted bool
	Waiting     bool
	control.Ending
	// Cgroups are those that it had, and should be gone.
	Cgroups []string
	// Report is nil unless it was asked for.
	Report *Report
}

// Run runs one command in a new sandbox, and removes the sandbox.
func Run(ctx context.Context, host Host, asked policy.Policy, command Command) (Result, error) {
	p, err := newPlan(host, asked, command)
	if err != nil {
		return Result{}, err
	}
	if p.named && p.folder().IsLasting() {
		return Result{}, hint.Because(hint.Exists, fmt.Errorf("%q is a lasting sandbox", p.name), "use `hutch exec`, or choose another --name")
	}
	p.warm()
	defer p.release()
	for _, notice := range work.Recover(host.Machine(ctx)) {
		command.Notify(notice)
	}
	host.SweepContainers(ctx, false)
	err = p.complete(ctx, func(step string) {
		if console.IsTerminal(command.Stderr) {
			command.Notify(step)
		}
	})
	if err != nil {
		return Result{}, err
	}
	result, err := p.run(ctx, command)
	if early := new(console.Interrupted); errors.As(err, early) {
		result.Status, err = 128+int(early.Signal), nil
	}
	result.Name = p.name
	return result, err
}

// run makes the sandbox's folders, and afterwards keeps its work.
func (p *plan) run(ctx context.Context, command Command) (result Result, err error) {
	removeScratch, err := p.makeScratch()
	if err != nil {
		return result, err
	}
	defer func() { err = cmp.Or(err, removeScratch()) }()
	log := p.host.Store.NewEventLog(store.Record{Name: p.name, Backend: p.backendName, Project: p.project})
	defer func() {
		if !p.named {
			log.Forget()
		}
		err = cmp.Or(err, log.Close())
	}()
	l := newLife(ctx, p, log, command.Notify, console.IsTerminal(command.Stderr))
	defer l.fail(nil)
	if err := l.beginWork(); err != nil {
		return result, err
	}
	result, err = l.runCommand(command)
	if !l.began.IsZero() {
		p.notePackages(l.fileClock)
		result.Flags = l.touched(l.fileClock, l.began)
	}
	waiting, endErr := l.endWork()
	result.Waiting = waiting
	return result, cmp.Or(endErr, err)
}

// listAfter spares a short run the cost of showing up in `hutch ls`.
const listAfter = 100 * time.Millisecond

// askedStop is a stop that a command has asked for, and waits on.
type askedStop struct{ why string }

func (s askedStop) Error() string { return cmp.Or(s.why, "it was stopped by `hutch stop`") }

func (l *life) runCommand(command Command) (result Result, err error) {
	p := l.plan
	one := &process{Process: store.Process{ID: 1, Args: link.Bytes(p.args), Started: time.Now().UTC()}}
	if l.processes = []*process{one}; p.task != nil {
		one.Args = link.Bytes(p.task.Args)
	}
	streams := job.Streams{Stdin: command.Stdin, Stdout: command.Stdout, Stderr: command.Stderr}
	streams.Saw, streams.Typed = func(frame link.Frame) { l.saw(one, frame) }, func(data []byte) { l.typed(one, data) }
	streams.Filter = l.masker()
	var struck []string
	// Once the terminal is the user's again.
	defer func() {
		for _, notice := range struck {
			command.Notify(notice)
		}
	}()
	if command.Foreground {
		streams.Console = console.Open(command.Stdin, command.Stdout, command.Stderr, l.fail)
		defer streams.Console.Close()
	}
	defer func() {
		err = cmp.Or(l.close(), err)
		result.Refusals = l.recorder.summary()
	}()
	if err := l.open(); err != nil {
		return result, err
	}
	var before snapshot.Listing
	if command.Report {
		before = snapshot.List(p.workspaceOnHost())
	}
	if l.background.Go(l.listRun); l.governor != nil {
		result.Cgroups = l.governor.Cgroups()
	}

	request := link.Exec{Args: p.command(one.Args), Env: link.Bytes(p.environment()), Dir: []byte(p.placed(p.dir)), Rlimits: p.rlimits()}
	exit, timedOut, err := l.exec(l.ctx, request, streams, func(j *job.Job) {
		if j.Console != nil && j.Console.Interactive() {
			l.background.Go(func() { l.showTitle(j, one) })
		}
	})
	if result.Status, result.TimedOut = exit.Status, timedOut; err == nil && !timedOut {
		result.Limit, struck = l.limitsBehind(exit, nil)
	}
	if command.Report {
		result.Report = l.report(exit, before)
	}
	result.Interrupted = streams.Console != nil && streams.Console.SawCtrlC() && exit.Signaled && exit.Status == 128+int(syscall.SIGINT)
	if exit.Failure != "" {
		err = &StartError{exit.Failure[:min(len(exit.Failure), 1024)], exit.Status}
	}
	return result, err
}

// listRun answers other commands' questions about a run, until it ends.
func (l *life) listRun() {
	if !pause(l.running, listAfter) || l.log.Claim() != nil {
		return
	}
	listener, err := l.plan.folder().Listen()
	if err != nil {
		return
	}
	defer l.plan.folder().RemoveSocket()
	context.AfterFunc(l.running, func() { listener.Close() })
	if len(l.plan.network.secrets)+len(l.plan.revealed) > 0 {
		_ = l.amend(nil) // a secret may have changed while nothing could tell this run
	}
	accept(listener, func(c *control.Conn, request control.Request) {
		if request.Op != control.OpStop {
			c.Answer(l.answer(request))
			return
		}
		l.fail(askedStop{request.Why})
		<-l.running.Done()
		c.Answer(nil, nil)
	})
}

// StartError says that the sandbox started, but its command could not.
type StartError struct {
	Reason string
	Status int
}

func (e *StartError) Error() string { return e.Reason }

func (e *StartError) Unwrap() error {
	const notFound = 127
	if e.Status == notFound {
		return exec.ErrNotFound
	}
	return fs.ErrPermission
}

func (p *plan) makeFolders() error {
	for _, m := range p.view.mounts {
		if m.Kind != backend.Private || !hostpath.Within(m.Source, p.ownDir) {
			continue
		}
		if err := os.MkdirAll(m.Source, 0o700); err != nil {
			return err
		}
	}
	if len(p.newlyWritten) == 0 {
		return nil
	}
	if p.layers.user.within(p.newlyWritten) {
		if err := p.layers.user.pin(p.host.Store); err != nil {
			return err
		}
	}
	return p.host.Store.AddWritten(p.newlyWritten)
}

// mounts has the copy in the place of the project.
func (p *plan) mounts() []backend.Mount {
	mounts := p.view.planned()
	if p.mode == policy.Copy {
		i := slices.IndexFunc(mounts, func(m backend.Mount) bool { return m.Target == p.project })
		copied := slices.DeleteFunc(p.work.CopyMounts(), func(m backend.Mount) bool {
			return m.Kind == backend.Overlay && p.view.holder(m.Target).Kind == backend.Private
		})
		mounts = slices.Replace(mounts, i, i+1, copied...)
		sortParentsFirst(mounts)
	}
	return mounts
}

func (p *plan) backendPlan() backend.Plan {
	plan := backend.Plan{Program: p.host.Program, Hostname: hostname, User: p.user.ids(), Mounts: p.mounts(), Limits: p.wallLimits(p.limits)}
	if p.inPod() {
		plan.User.Home = p.user.insideHome()
	}
	if p.saved != nil {
		plan.Instance = p.saved.Instance
	}
	for _, route := range p.network.routes {
		if route.From.Host == policy.Localhost && p.walled && !slices.Contains(plan.LocalPorts, route.From.Port) {
			plan.LocalPorts = append(plan.LocalPorts, route.From.Port)
		}
	}
	return plan
}
