package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/review"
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
}

// Result is how a run ended.
type Result struct {
	Name        string
	Status      int
	TimedOut    bool
	Interrupted bool
	Refusals    []Refusal
	Flags       []review.Flag
	Waiting     bool
}

// Run runs one command in a new sandbox, and removes the sandbox.
func Run(ctx context.Context, host Host, asked policy.Policy, command Command) (Result, error) {
	p, err := newPlan(host, asked, command)
	if err != nil {
		return Result{}, err
	}
	if cold, warms := p.backend.(backend.Warmer); warms {
		var discard func()
		p.backend, discard = cold.Warm(host.Program)
		defer discard()
	}
	if command.Notify == nil {
		command.Notify = func(string) {}
	}
	for _, notice := range work.Recover(host.Machine(ctx)) {
		command.Notify(notice)
	}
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
	if p.mode == policy.Private {
		scratch, scratchErr := store.NewScratch(p.ownDir)
		if scratchErr != nil {
			return result, scratchErr
		}
		defer func() { err = cmp.Or(err, scratch.Remove()) }()
	}
	if err := p.makeFolders(); err != nil {
		return result, hint.Wrap(fmt.Errorf("prepare the sandbox's folders: %w", err), "free some space, or set HUTCH_HOME to another folder")
	}
	r := &run{sandbox: &sandbox{plan: p}, command: command}
	r.log = p.host.Store.NewEventLog(store.Record{Name: p.name, Backend: p.backendName, Project: p.project})
	defer func() { err = cmp.Or(err, r.log.Close()) }()
	if err := r.beginWork(); err != nil {
		return result, err
	}
	result, err = r.runCommand(ctx)
	return result, cmp.Or(r.endWork(&result), err)
}

// run is one command's sandbox.
type run struct {
	*sandbox
	command Command
	// hasWork means that the plan's work has a folder. began is zero until the command starts.
	hasWork   bool
	began     time.Time
	fileClock int64
}

func (r *run) runCommand(ctx context.Context) (result Result, err error) {
	p, command := r.plan, r.command
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	watcher, err := p.newWatcher()
	if err != nil {
		return result, err
	}
	defer watcher.close()
	var foreground *console.Console
	if command.Foreground {
		foreground = console.Open(command.Stdin, command.Stdout, command.Stderr, fail)
		defer foreground.Close()
	}
	var background sync.WaitGroup
	running, ended := context.WithCancel(ctx)
	defer func() {
		ended()
		r.stop()
		background.Wait()
		// With the sandbox gone, nothing can change behind this last look.
		err = cmp.Or(watcher.check(nil), err)
		result.Refusals = r.refusals()
	}()

	var notices []string
	if err := r.start(ctx, func() (files []link.File, err error) {
		filled := r.fillWorkAside()
		files, notices, err = r.prepareOutside(console.IsTerminal(command.Stderr), fail)
		return files, cmp.Or(<-filled, err)
	}); err != nil {
		return result, err
	}
	if !p.walled {
		notices = p.backend.Caveats(p.backendPlan())
	}
	for _, notice := range slices.Concat(p.notices, notices) {
		command.Notify(notice)
	}
	if wall, covers := r.wall.(backend.Coverer); covers {
		background.Go(func() {
			// Once the command has ended, a cover that fails means only that the sandbox has.
			if err := watcher.run(running, wall); err != nil && running.Err() == nil {
				fail(err)
			}
		})
	}
	background.Go(p.host.Store.Sweep)
	if r.hasWork {
		background.Go(func() { p.work.Follow(running) })
	}

	r.began, r.fileClock = time.Now(), snapshot.Now()
	request := link.Exec{Args: link.Bytes(p.args), Env: link.Bytes(p.environment()), Dir: []byte(p.dir)}
	exit, timedOut, err := r.exec(ctx, request, command, foreground)
	result.Status, result.TimedOut = exit.Status, timedOut
	result.Interrupted = foreground != nil && foreground.SawCtrlC() && exit.Signaled && exit.Status == 128+int(syscall.SIGINT)
	if exit.Failure != "" {
		err = &StartError{exit.Failure[:min(len(exit.Failure), 1024)]}
	}
	return result, err
}

// StartError says that the sandbox started, but its command could not.
type StartError struct{ Reason string }

func (e *StartError) Error() string { return e.Reason }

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
	return p.host.Store.AddWritten(p.newlyWritten)
}

func (p *plan) backendPlan() backend.Plan {
	mounts := p.view.planned()
	if p.mode == policy.Copy {
		i := slices.IndexFunc(mounts, func(m backend.Mount) bool { return m.Target == p.project })
		mounts = slices.Replace(mounts, i, i+1, p.work.CopyMounts()...)
		sortParentsFirst(mounts)
	}
	return backend.Plan{Program: p.host.Program, Hostname: hostname, Mounts: mounts}
}
