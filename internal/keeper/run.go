package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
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
}

// Run runs one command in a new sandbox, and removes the sandbox.
func Run(ctx context.Context, host Host, asked policy.Policy, command Command) (Result, error) {
	p, err := newPlan(host, asked, command.Args)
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
	return result, err
}

func (p *plan) run(ctx context.Context, command Command) (result Result, err error) {
	result.Name = cmp.Or(command.Name, store.NewName())
	if err := store.CheckName(result.Name); err != nil {
		return result, err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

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
	watcher, err := p.newWatcher()
	if err != nil {
		return result, err
	}
	defer watcher.close()

	s := &sandbox{plan: p, name: result.Name, named: command.Name != ""}
	s.log = p.host.Store.NewEventLog(store.Record{Name: s.name, Backend: p.backendName, Project: p.project})
	defer func() {
		s.stop()
		// With the sandbox gone, nothing can change behind this last look.
		if damage := watcher.check(nil); damage != nil {
			err = damage
		}
		result.Refusals = s.refusals()
		err = cmp.Or(err, s.log.Close())
	}()
	var foreground *console.Console
	if command.Foreground {
		foreground = console.Open(command.Stdin, command.Stdout, command.Stderr, fail)
		defer foreground.Close()
	}
	notices, err := s.start(ctx, console.IsTerminal(command.Stderr), fail)
	if err != nil {
		return result, err
	}
	if !p.walled {
		notices = p.backend.Caveats(p.backendPlan())
	}
	for _, notice := range slices.Concat(p.notices, notices) {
		command.Notify(notice)
	}

	if wall, covers := s.wall.(backend.Coverer); covers {
		watching, stopWatching := context.WithCancel(ctx)
		watched := make(chan struct{})
		go func() {
			defer close(watched)
			if err := watcher.run(watching, wall); err != nil {
				fail(err)
			}
		}()
		defer func() {
			stopWatching()
			<-watched
		}()
	}
	exit, timedOut, err := s.exec(ctx, command, foreground)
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
		if m.Kind != backend.Private {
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
	return backend.Plan{Program: p.host.Program, Hostname: hostname, Mounts: p.view.planned()}
}
