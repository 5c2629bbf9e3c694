package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/cgroup"
	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/procs"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/work"
)

// Entry is the hidden command that must call Reside. Its arguments are the state folder, the
// sandbox's name, and OwnMounts if it has a mount namespace of its own.
const (
	Entry     = "__keeper"
	OwnMounts = "own-mounts"
)

// resident is the keeper of a lasting sandbox, in a process of its own.
type resident struct {
	host      Host
	folder    store.Folder
	name      string
	log       *store.EventLog
	ownMounts bool
	// ctx ends with the reason to stop. gone is closed once the name is free again.
	ctx      context.Context
	quit     context.CancelCauseFunc
	gone     chan struct{}
	requests sync.WaitGroup
	// draining guards drained, after which no request is added.
	draining sync.Mutex
	drained  bool
	// rethink has the clock look again.
	rethink chan struct{}

	// turn is held by whoever starts, wakes, freezes, revises or stops the sandbox.
	turn sync.Mutex
	spec store.Spec
	slot io.Closer
	// lent are the secrets that running commands have asked for.
	lent []string
	// sleepsEmpty means that this sleep has no process, so that none can undo it.
	sleepsEmpty bool

	// labelling is held while a process is looked for by its label, and started.
	labelling sync.Mutex

	// state guards the rest. life is nil until the sandbox has started.
	state sync.Mutex
	*life
	asleep, boosted bool
	changed         time.Time
	queued          string
	// uses counts the commands, terminals and connections that are open.
	uses   int
	lastID int
	// saved is set while the sandbox is on disk.
	saved *store.Saved
	// untold are the notices of the stop.
	untold []string
	// supervised counts the detached processes whose end has yet to be recorded.
	supervised sync.WaitGroup
	// saving guards savedStop, after which the record is final.
	saving    sync.Mutex
	savedStop bool
}

// Reside keeps a lasting sandbox until it stops.
func Reside(host Host, name string, ownMounts bool) error {
	keepProcessorsToSelf()
	first, err := child.FirstClient()
	if err != nil {
		return err
	}
	r := &resident{host: host, folder: host.Store.Folder(name), name: name, ownMounts: ownMounts, gone: make(chan struct{}), rethink: make(chan struct{}, 1)}
	r.ctx, r.quit = context.WithCancelCause(context.Background())
	listener, err := r.claim()
	if err != nil {
		control.Over(first).Answer(nil, err)
		return nil
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	go func() { r.quit(signalled{fmt.Errorf("its keeper got the signal %q", <-signals)}) }()
	go accept(listener, r.serve)
	r.requests.Go(func() {
		serveOne(first, r.serve)
		r.quitIfUnstarted(errors.New("it never started"))
	})

	r.keepTime()
	r.folder.RemoveSocket()
	listener.Close()
	r.shutDown()
	close(r.gone)
	r.draining.Lock()
	r.drained = true
	r.draining.Unlock()
	answered := make(chan struct{})
	go func() {
		r.requests.Wait()
		close(answered)
	}()
	select {
	case <-answered:
	case <-time.After(stopTimeout):
	}
	return nil
}

func (r *resident) claim() (listener *net.UnixListener, err error) {
	if r.spec, err = r.folder.AnySpec(); errors.Is(err, fs.ErrNotExist) {
		return nil, control.ErrNoKeeper
	}
	r.log = r.host.Store.NewEventLog(store.Record{Name: r.name, Backend: r.spec.Policy.Backend, Project: r.spec.Policy.Dir})
	if err = cmp.Or(err, r.log.Claim()); hint.Is(err, hint.Running) {
		return nil, control.ErrNoKeeper // another is starting or stopping, so the client tries again
	}
	if err != nil {
		return nil, err
	}
	// Again, now that it cannot change.
	if r.spec, err = r.folder.AnySpec(); err != nil {
		return nil, control.ErrNoKeeper
	}
	takeEnvironment(r.spec)
	return r.folder.Listen()
}

func (r *resident) quitIfUnstarted(why error) {
	r.state.Lock()
	defer r.state.Unlock()
	if r.life == nil && r.uses == 0 {
		r.quit(why)
	}
}

// begin starts the sandbox. It needs r.turn.
func (r *resident) begin(notify func(string)) error {
	last, err := r.folder.State()
	if err != nil {
		return err
	}
	if last.Running && last.Saved == nil {
		notify(fmt.Sprintf("%s had stopped: %s", r.name, last.Reason))
		cgroup.Sweep(last.Cgroups...)
	}
	for _, notice := range slices.Concat(last.Notices, work.Recover(r.host.Machine(r.ctx))) {
		notify(notice)
	}
	if name := hint.ShellWord(r.name); r.spec.Policy.Workspace != string(policy.Copy) && work.IsWaiting(r.host.Machine(r.ctx), r.name) {
		return hint.Because(hint.Unmerged, fmt.Errorf("%q has work waiting from before", r.name),
			fmt.Sprintf("`hutch merge %s` or `hutch discard %[1]s` it; if it is a copy, `hutch set %[1]s --copy` goes on in it", name))
	}
	r.host.SweepContainers(r.ctx, false)
	if err := r.mountDisk(); err != nil {
		return err
	}
	p, err := lastingPlan(r.ctx, r.host, r.spec, toStart, last.Saved, notify)
	if err != nil {
		return err
	}
	if p.agent != nil && r.spec.Draft && !p.agentHasKey() {
		notify(fmt.Sprintf("the vault has no key for %s, and a lasting sandbox takes none from the environment; `hutch secret set %s` adds one", p.agent.Name, p.agent.UsualKey()))
	}
	l := newLife(context.Background(), p, r.log, notify, true)
	l.use = func() (func(), error) {
		useAllProcessors()
		return r.use(nil)
	}
	if l.resident = true; p.mode == policy.Copy || p.inMachine() {
		useAllProcessors()
	}
	lastID := l.numberServices(last)
	if err = l.beginWork(); err == nil {
		// A stop must not wait for a machine that hangs as it boots.
		started := context.AfterFunc(r.ctx, func() { l.fail(context.Cause(r.ctx)) })
		err = l.open()
		started()
	}
	last = r.settleSaved(l, last, err)
	l.mu.Lock()
	for _, stored := range last.Processes {
		if stored.Service == "" {
			l.processes = append(l.processes, &process{Process: stored, alone: make(chan struct{}, 1)})
		}
	}
	l.mu.Unlock()
	// Before any command, so that no work is ever in a sandbox that counts as half made.
	if pins := p.usedPins(); err == nil && (r.spec.Draft || !maps.Equal(pins, r.spec.Pins)) {
		r.spec.Draft, r.spec.Pins = false, pins
		err = r.folder.WriteSpec(r.spec)
	}
	if err != nil {
		_ = l.close()
		l.began = time.Time{}
		_, _ = l.endWork()
		p.release()
		for id := last.LastID + 1; id <= lastID; id++ {
			r.folder.RemoveLog(id) // a service's, whose id a command may get
		}
		return err
	}
	r.state.Lock()
	r.life, r.lastID, r.changed = l, lastID, time.Now()
	r.state.Unlock()
	context.AfterFunc(l.ctx, func() { r.quit(context.Cause(l.ctx)) })
	go func() {
		if <-l.handedOver; r.ctx.Err() == nil {
			r.quit(l.explainLoss(errors.New("its first process was killed")))
		}
	}()
	if r.expectTakeOver(); l.resumed() {
		if err := r.adopt(); err != nil {
			l.fail(err)
			return err
		}
	}
	_ = r.save("") // on a full disk, a command may still make room
	r.restartDue()
	return nil
}

// mountDisk gives a sandbox that was made with --disk a file system of that size, where it can.
func (r *resident) mountDisk() error {
	limits, err := r.spec.Policy.Limits(policy.Limits{})
	if err != nil {
		return err
	}
	image, dir := r.folder.Path(store.Image), r.folder.Path(store.OwnFiles)
	switch _, hasDisks := IsMachine(r.spec.Policy.Backend); {
	case hasDisks && r.folder.Has(store.Image):
		return hint.Wrap(errors.New("its files are in a disk image, which has no room for a machine's disk"), "use --backend native:IMAGE, or a new sandbox")
	case UsesEngine(r.spec.Policy.Backend) && r.folder.Has(store.Image):
		return hint.Wrap(errors.New("its files are in a disk image, which an engine cannot see"), "use --backend native:IMAGE, or a new sandbox")
	case UsesEngine(r.spec.Policy.Backend) || hasDisks || OutlivesMachine(r.spec.Policy.Backend):
	case r.folder.Has(store.Image) && !r.ownMounts:
		return hint.Wrap(errors.New("its files are in a disk image, which cannot be mounted here"), "start it as root, with CAP_SYS_ADMIN")
	case r.folder.Has(store.Image):
		return disk.MountImage(image, dir, limits.Disk)
	case r.ownMounts && r.spec.Draft && limits.Disk >= disk.MinImage && disk.MakeImage(image, limits.Disk) == nil:
		if disk.MountImage(image, dir, limits.Disk) != nil {
			return os.Remove(image) // the watcher takes over, and explain says so
		}
	}
	return nil
}

// save records the detached processes. A reason means that the sandbox has stopped.
func (r *resident) save(reason string) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	if r.savedStop {
		return nil
	}
	r.savedStop = reason != ""
	return r.folder.WriteState(r.record(reason))
}

func (r *resident) record(reason string) store.State {
	r.state.Lock()
	state := store.State{Running: reason == "", Reason: reason, LastID: r.lastID, Notices: r.untold, Cgroups: r.governor.Cgroups(), Saved: r.saved}
	state.Running = state.Running || r.saved != nil && r.saved.Instance != "" // a pod that its keeper leaves
	state.Asleep = reason == errScaledToZero.Error()
	r.state.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.plan.services {
		state.Processes = append(state.Processes, s.listed)
	}
	for _, p := range r.processes {
		if p.Detached && (!p.Joined || state.Saved != nil) {
			state.Processes = append(state.Processes, p.Process)
		}
	}
	return state
}

func (r *resident) shutDown() {
	r.turn.Lock()
	defer r.turn.Unlock()
	defer r.log.Close()
	defer r.releaseSlot()
	if r.life == nil {
		return
	}
	var notices []string
	reason := context.Cause(r.ctx)
	r.notify = func(notice string) { notices = append(notices, notice) }
	grace := termGrace
	if r.life.ctx.Err() != nil {
		grace = 0 // something that protects the host has failed
	}
	stays := r.staysSaved(reason)
	if r.leavesRunning(reason) {
		stays = true
		r.letGo(reason)
	} else if stays {
		_ = r.save("it sleeps on disk") // which is final, so its processes do not count as ended
	} else if !r.outOfReach() && (r.life.ctx.Err() != nil || r.unstow() == nil) {
		_ = r.freeze(false)
		r.governor.Processes().End(procs.Any, grace)
	}
	if err := r.close(); err != nil {
		reason = err
	}
	if r.supervised.Wait(); !stays {
		r.setSaved(nil)
		_ = os.RemoveAll(r.folder.Path(store.Memory)) // or else the next start will
	}
	if _, err := r.endWork(); err != nil {
		notices = append(notices, err.Error())
	}
	asked := errors.As(reason, new(askedStop))
	if !asked && !errors.As(reason, new(plannedStop)) {
		notices = append(notices, fmt.Sprintf("%s had stopped: %v", r.name, reason))
	}
	// Whoever asked for the stop is told now. Otherwise the next to start it is.
	r.setUntold(notices, !asked)
	_ = r.save(reason.Error())
	r.setUntold(notices, asked)
}

func (r *resident) setUntold(notices []string, wanted bool) {
	r.state.Lock()
	defer r.state.Unlock()
	if r.untold = nil; wanted {
		r.untold = notices
	}
}

// plannedStop is a reason to stop that is no news to the user.
type plannedStop struct{ error }
