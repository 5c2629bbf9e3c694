package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/pressure"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/work"
)

// Engine is a plan that this process holds.
type Engine struct {
	stored
	// Changed, if set, is told each change of a task's state, one at a time. It must not call the Engine.
	Changed func(Line)
	host    keeper.Host
	notify  func(string)
	trunk   *keeper.Trunk
	journal *os.File
	memory  *pressure.Monitor
	told    sync.Map

	// mu guards the tree, which only Run changes but for an attempt's own state.
	mu   sync.Mutex
	root *node
	// queue has the tasks whose needs are met, in the order of their merges.
	queue   []*node
	running map[string]int
	// held says why nothing may start. failure ends the plan.
	held    string
	failure error
	ended   chan *attempt
	nudge   chan struct{}
}

// Create makes the plan's copy. name may be "", to take the plan's own. Close must follow.
func Create(ctx context.Context, host keeper.Host, mandate keeper.Mandate, p Plan, name string, notify func(string)) (*Engine, error) {
	return create(ctx, host, mandate, p, name, notify, nil)
}

// create takes fork to make the copy in another way.
func create(ctx context.Context, host keeper.Host, mandate keeper.Mandate, p Plan, name string, notify func(string), fork func(name string) error) (_ *Engine, err error) {
	if err := p.Check(); err != nil {
		return nil, err
	}
	for _, notice := range work.Recover(host.Machine(ctx)) {
		notify(notice)
	}
	if name, err = chooseName(ctx, host, name, p.Name); err == nil && fork != nil {
		err = fork(name)
	}
	if err != nil {
		return nil, err
	}
	e := &Engine{stored: stored{Name: name, Created: time.Now().UTC(), Mandate: mandate, Plan: p}, host: host, notify: notify}
	if e.trunk, err = keeper.OpenTrunk(ctx, host, mandate, name, fork != nil, notify); err != nil {
		return nil, err
	}
	if err = checkPolicies(e.trunk.Bounds, Task{}, p.Tasks...); err == nil {
		err = cmp.Or(os.RemoveAll(e.folder().path()), os.MkdirAll(e.folder().path(outputDir), 0o700), store.Write(e.folder().path(planFile), &e.stored), e.open(nil))
	}
	if err != nil {
		_, _ = e.trunk.Close(ctx, true)
		return nil, err
	}
	return e, nil
}

// Resume takes up a plan that has been interrupted, or has ended. Those of limits that are set take the place of its own. Close must follow.
func Resume(ctx context.Context, host keeper.Host, name string, limits Limits, notify func(string)) (*Engine, error) {
	s, _, err := load(host, name)
	if s.Limits = limits.Over(s.Limits); err != nil {
		return nil, err
	} else if err := s.Limits.check(); err != nil {
		return nil, err
	} else if host.Store.Folder(name).Answers() {
		return nil, hint.Because(hint.Running, fmt.Errorf("%q is running", name), "`hutch plan status --wait "+hint.ShellWord(name)+"` follows it")
	}
	if info, err := os.Stat(s.File); err == nil && info.ModTime().After(s.Created) {
		notify(s.File + " has changed; the plan keeps the tasks that it began with")
	}
	work.Recover(host.Machine(ctx)) // what it has to say is of copies that are dealt with below
	e := &Engine{stored: s, host: host, notify: notify}
	if e.trunk, err = keeper.OpenTrunk(ctx, host, s.Mandate, name, true, notify); err != nil {
		return nil, err
	}
	journal, err := e.folder().readJournal()
	if err = cmp.Or(err, store.Write(e.folder().path(planFile), &e.stored), e.open(journal)); err != nil {
		_, _ = e.trunk.Close(ctx, false)
		return nil, err
	}
	e.root.walk(func(n *node) {
		if n.State == Running || n.State == Checking || n.State == Skipped || n.isGroup() {
			n.Progress = Progress{ID: n.ID, State: Waiting}
		} else if n.isMerged() {
			e.discardLeftovers(n)
		}
	})
	return e, nil
}

func (e *Engine) folder() folder { return folderOf(e.host, e.Name) }

func (e *Engine) open(journal map[string]Progress) error {
	settings, err := config.Load(e.host.ConfigFile())
	if err != nil {
		return err
	}
	e.root, e.running, e.memory = newTree(e.Plan, journal), map[string]int{}, keeper.NewMonitor(settings)
	e.ended, e.nudge = make(chan *attempt), make(chan struct{}, 1)
	e.journal, err = os.OpenFile(e.folder().path(journalFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	return err
}

// Retry has the tasks that did not succeed run again. It comes before Run.
func (e *Engine) Retry() error {
	e.root.walk(func(n *node) {
		if n.State == Failed || n.State == Conflict || n.State == Cancelled {
			e.set(n, Progress{State: Waiting})
		}
	})
	return e.failure
}

// Choose picks one attempt of a task, which is named ID@N. It comes before Run.
func (e *Engine) Choose(attempt string) error {
	id, _, _ := strings.Cut(attempt, "@")
	n, name := e.root.find(id), e.Name+"."+attempt
	if n == nil || n.State != Choose || !slices.Contains(n.Copies, name) {
		return hint.Because(hint.NotFound, fmt.Errorf("%.80q is no attempt that waits to be chosen", attempt), "`hutch plan status "+hint.ShellWord(e.Name)+"` lists those; name one as ID@N")
	}
	chosen := n.Progress
	chosen.State, chosen.Why, chosen.Copies = Finished, "", append([]string{name}, slices.DeleteFunc(n.Copies, func(other string) bool { return other == name })...)
	e.set(n, chosen)
	return e.failure
}

var (
	errInterrupted = errors.New("it was interrupted")
	errCancelled   = errors.New("it was cancelled")
)

// Cancel ends a task and all beneath it, or with "" every task. What they have done is kept.
func (e *Engine) Cancel(id string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	n := e.root
	if id != "" {
		n = e.root.find(id)
	}
	if n == nil || n.ended {
		return hint.Because(hint.NotFound, fmt.Errorf("%.80q has ended, or is no task", id), "`hutch plan status "+hint.ShellWord(e.Name)+"` lists them")
	}
	e.stop(n, errCancelled)
	// Now, so that it holds after an interruption too.
	record := func(one *node) {
		if one.State == Waiting && !one.isGroup() {
			e.move(one, Cancelled, errCancelled.Error())
		}
	}
	record(n)
	n.walk(record)
	return nil
}

func (e *Engine) stop(n *node, why error) {
	n.cancel(why)
	select {
	case e.nudge <- struct{}{}:
	default:
	}
}

// Run returns when no task runs, and none can start. If ctx ends first, the plan can be resumed. ready is called once other commands can reach it.
func (e *Engine) Run(ctx context.Context, ready func()) error {
	serving, stopServing := context.WithCancel(context.Background())
	defer stopServing()
	interrupt := func() { e.stop(e.root, errInterrupted) }
	defer context.AfterFunc(ctx, interrupt)()
	if err := e.trunk.Serve(serving, interrupt, e.Cancel); err != nil {
		return err
	}
	ready()
	e.schedule()
	return e.failure
}

// Close lets the plan's copy wait for the user, and returns how the plan stands.
func (e *Engine) Close() (Status, error) {
	e.root.cancel(errInterrupted)
	status := statusOf(e.stored, e.root, false)
	notices, err := e.trunk.Close(e.root.ctx, status.State == Done)
	for _, notice := range notices {
		e.notify(notice)
	}
	return status, cmp.Or(err, e.journal.Close())
}

// set needs e.mu. A plan that cannot record its steps must not take more.
func (e *Engine) set(n *node, p Progress) {
	p.ID, p.Changed = n.ID, time.Now().UTC()
	n.Progress = p
	if err := record(e.journal, p); err != nil {
		e.fail(fmt.Errorf("record the plan's progress: %w", err))
	}
	if e.Changed != nil {
		e.Changed(lineOf(n))
	}
}

// move is set for the state alone.
func (e *Engine) move(n *node, state, why string) {
	p := n.Progress
	p.State, p.Why = state, why
	e.set(n, p)
}

func (e *Engine) fail(err error) {
	e.failure = cmp.Or(e.failure, hint.Wrap(err, "remove the cause, and go on with `hutch plan --resume "+hint.ShellWord(e.Name)+"`"))
	e.stop(e.root, errInterrupted)
}

// tell says once what many tasks may have to say.
func (e *Engine) tell(notice string) {
	if _, again := e.told.LoadOrStore(notice, true); !again {
		e.notify(notice)
	}
}
