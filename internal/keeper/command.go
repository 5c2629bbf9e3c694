package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/procs"
	"github.com/hutch/hutch/internal/snapshot"
	"github.com/hutch/hutch/internal/vault"
)

// maxCommands bounds those that run at once in a lasting sandbox.
const maxCommands = 1024

// account returns who the guest should act as, for a user that a client has named.
func (r *resident) account(user string) (string, error) {
	if r.plan.onImage() || r.plan.user.madeHome != "" {
		return user, nil
	}
	own := r.plan.walled && (user == r.plan.user.name || user == strconv.Itoa(r.plan.user.uid))
	if !own && user != "" && user != r.plan.policy.User {
		return "", hint.Wrap(fmt.Errorf("the %s backend has one account", r.plan.backendName), "drop --user, choose it for the whole sandbox with `hutch set --user`, or use --account or an image")
	}
	return "", nil
}

// add gives a command its id.
func (r *resident) add(request control.Request) (_ *process, err error) {
	user := r.plan.user
	p := &process{Process: *request.Process, alone: make(chan struct{}, 1)}
	if p.User, err = r.account(request.User); err != nil {
		return nil, err
	}
	if len(p.Args) == 0 {
		p.Args = link.Bytes([]string{user.shell})
	}
	r.state.Lock()
	defer r.state.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.processes) >= maxCommands && len(r.processes)-len(r.over()) >= maxCommands {
		return nil, hint.Because(hint.Busy, fmt.Errorf("%q has %d commands running", r.name, maxCommands), "end some with `hutch kill`")
	}
	r.lastID++
	p.ID, r.processes = r.lastID, append(r.processes, p)
	return p, nil
}

func (r *resident) drop(p *process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.processes = slices.DeleteFunc(r.processes, func(other *process) bool { return other == p })
}

// lend has the gate swap more secrets until giveBack is called, and returns a plan that has their stand-ins.
// haveTurn says that the caller holds r.turn.
func (r *resident) lend(secrets []string, haveTurn bool) (p *plan, giveBack func(), err error) {
	if len(secrets) == 0 {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.current, func() {}, nil
	}
	if !haveTurn {
		if !r.takeTurn() {
			return nil, nil, control.ErrNoKeeper
		}
		defer r.turn.Unlock()
	}
	for _, text := range secrets {
		if name, _, err := policy.ParseSecret(text); err != nil {
			return nil, nil, err
		} else if _, err := r.plan.requireSecret("--secret", name); err != nil {
			return nil, nil, err
		}
	}
	withdraw := func() {
		for _, text := range secrets {
			i := slices.Index(r.lent, text)
			r.lent = slices.Delete(r.lent, i, i+1)
		}
		_, _ = r.regate()
	}
	r.lent = append(r.lent, secrets...)
	if p, err = r.regate(); err != nil {
		withdraw()
		return nil, nil, err
	}
	return p, func() {
		if r.takeTurn() {
			defer r.turn.Unlock()
			withdraw()
		}
	}, nil
}

// launched is one start of a process.
type launched struct {
	*process
	giveBack func()
	timeout  time.Duration
	// strikes, refusals and fileClock are as they were when it began.
	strikes   map[string]int
	refusals  []control.Refusal
	fileClock int64
}

// launch has the guest start a process, with its streams as exec arranges them.
func (r *resident) launch(p *process, exec link.Exec, haveTurn bool) (*launched, error) {
	revealed, err := r.plan.reveal(p.Reveal, nil)
	if i := slices.IndexFunc(revealed, func(entry vault.Entry) bool { return entry.File != "" }); i >= 0 {
		err = hint.Wrap(fmt.Errorf("%s is a file, which only a whole sandbox can be given", revealed[i].Name), fmt.Sprintf("run `hutch set %s --reveal %s`", hint.ShellWord(r.name), revealed[i].Name))
	}
	if err = cmp.Or(err, r.lendTo(p.User)); err != nil {
		return nil, err
	}
	if wall, covers := r.wall.(backend.Coverer); covers {
		if err := r.watcher.catchUp(wall); err != nil {
			r.fail(err)
			return nil, err
		}
	}
	r.mask(revealed)
	plan, giveBack, err := r.lend(p.Secrets, haveTurn)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(plan.dir, string(p.Dir))
	if rest, inHome := strings.CutPrefix(string(p.Dir)+"/", "~/"); inHome {
		dir = filepath.Join(plan.user.homeOf(p.User), rest)
	} else if filepath.IsAbs(string(p.Dir)) {
		dir = filepath.Clean(string(p.Dir))
	}
	own, dir := *plan, plan.placed(dir)
	own.env = maps.Clone(plan.env)
	if own.set("PWD=" + dir); exec.Terminal != nil && own.env["TERM"] == "" {
		own.set("TERM=xterm")
	}
	if plan.user.homeOf(p.User) != plan.user.insideHome() {
		own.set("HOME=" + rootHome)
	}
	own.set(link.Strings(p.Env)...)
	own.setRevealed(revealed)
	exec.Args, exec.Env, exec.Dir, exec.User = plan.command(p.Args), link.Bytes(own.environment()), []byte(dir), p.User
	exec.Mark, exec.Detached, exec.Rlimits = firstMark+int64(p.ID), p.Detached, plan.rlimits()

	exec.Adopt, p.adopted = p.adopted, false
	run := &launched{process: p, giveBack: giveBack, timeout: p.Timeout, refusals: r.recorder.summary(), fileClock: snapshot.Now()}
	if !p.Detached {
		run.timeout = cmp.Or(p.Timeout, plan.policy.Timeout)
	}
	r.catchUp()
	r.mu.Lock()
	run.strikes = maps.Clone(r.meter.strikes)
	r.mu.Unlock()
	channel, err := r.link.Open(link.TypeExec, exec)
	if err != nil {
		go giveBack()
		return nil, r.unlessStopping(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.channel = channel; !exec.Adopt {
		p.Started, p.Ended, p.Status, p.Reason = time.Now().UTC(), time.Time{}, 0, ""
	}
	r.meter.working = r.meter.working || p.Detached // until the pulse says otherwise
	p.pid = 0
	nudge(r.meter.hurry[0])
	nudge(r.meter.hurry[1])
	return run, nil
}

// follow passes a process's frames to deliver, and returns how it ended.
func (r *resident) follow(run *launched, deliver func(link.Frame)) (exit link.Exit, ending control.Ending, notices []string) {
	defer run.channel.Close()
	defer run.giveBack()
	treeEnded := make(chan struct{})
	var timer *time.Timer
	if run.timeout > 0 {
		timer = time.AfterFunc(run.timeout, func() {
			defer close(treeEnded)
			r.endAwake(run.ID)
		})
	}
	exit, err := r.receive(run, deliver)
	if timer != nil && !timer.Stop() {
		<-treeEnded
		return link.Exit{Status: statusTimeout}, control.Ending{TimedOut: true}, nil
	}
	if errors.As(err, new(link.RemoteError)) {
		return exit, control.Ending{Failure: err.Error()}, nil
	}
	if err != nil {
		pause(r.ctx, time.Second) // the reason is about to be known
	}
	if r.ctx.Err() != nil && (err != nil || exit.Status != 0) {
		return link.Exit{Status: cmp.Or(exit.Status, 128+int(syscall.SIGKILL))}, control.Ending{Failure: context.Cause(r.ctx).Error()}, nil
	}
	if err != nil {
		return exit, control.Ending{Failure: err.Error()}, nil
	}
	if exit.Status != 0 || r.diskIsIdle() {
		r.checkDisk(exit.Status != 0)
	}
	ending.Limit, notices = r.limitsBehind(exit, run.strikes)
	return exit, ending, notices
}

func (r *resident) receive(run *launched, deliver func(link.Frame)) (exit link.Exit, err error) {
	for mask := r.masker(); ; {
		frame, err := run.channel.Receive()
		if err != nil {
			return exit, err
		}
		frames := mask(frame)
		for _, held := range frames[:len(frames)-1] {
			deliver(held)
		}
		switch frame = frames[len(frames)-1]; {
		case frame.Type == link.TypeFailed:
			return exit, link.RemoteError(frame.Payload[:min(len(frame.Payload), 1024)])
		case frame.Type == link.TypeExit:
			if err = frame.Decode(&exit); exit.Status < 0 || exit.Status > 255 {
				return link.Exit{}, fmt.Errorf("%d is no exit status", exit.Status)
			}
			exit.Failure = exit.Failure[:min(len(exit.Failure), 1024)]
			return exit, err
		case frame.Type < link.TypeFirstFree: // the guest must not speak as the keeper
			r.saw(run.process, frame)
			deliver(frame)
		}
	}
}

// endAwake ends a command's tree, which a frozen one would not do.
func (r *resident) endAwake(id int) { r.thawed(func() { r.endTree(id, termGrace) }) }

// serveExec runs a command for as long as its client is there.
func (r *resident) serveExec(c *control.Conn, request control.Request) {
	p, err := r.add(request)
	if err != nil {
		c.Answer(nil, err)
		return
	}
	defer r.drop(p)
	if c.Gone() {
		return
	}
	run, err := r.launch(p, *request.Link, false)
	if c.Answer(nil, err); err != nil {
		return
	}
	var over atomic.Bool
	go func() {
		if r.takeInput(c, p); !over.Load() {
			r.endAwake(p.ID)
		}
	}()
	exit, ending, notices := r.follow(run, func(frame link.Frame) {
		if frame.Type != link.TypeStarted {
			_ = c.SendBytes(frame.Type, frame.Payload)
		}
	})
	if over.Store(true); r.ctx.Err() == nil {
		r.catchUp()
		if r.plan.notePackages(run.fileClock); !exit.Alone {
			r.noteLeftovers()
		}
		ending.Flags = r.touched(run.fileClock, p.Started)
	}
	for _, notice := range notices {
		c.Notify(notice)
	}
	if ending.Refusals = r.recorder.since(run.refusals); ending.TimedOut || ending.Limit+ending.Failure != "" || len(ending.Refusals)+len(ending.Flags) > 0 {
		_ = c.Send(control.TypeResult, ending)
	}
	_ = c.Send(link.TypeExit, exit)
}

// noteLeftovers counts what a command has left running as work, until the pulse says otherwise.
func (r *resident) noteLeftovers() {
	if all, _ := r.governor.Processes().List(); len(all) > 0 {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.meter.working = true
	}
}

// takeInput passes a client's frames to a process, until the client goes or says that it leaves.
func (r *resident) takeInput(c *control.Conn, p *process) (left, fed bool) {
	defer r.watchedBy(c)()
	for {
		frame, err := c.Receive()
		if err != nil || frame.Type == control.TypeLeave {
			return err == nil, fed
		}
		typed := frame.Type == link.TypeInput && len(frame.Payload) > 0
		if fed = fed || typed; typed {
			r.typed(p, frame.Payload)
		}
		if typed || frame.Type == link.TypeSignal {
			_ = r.wake(nil) // it may have been put to sleep by hand
		} else if p.Detached && frame.Type != link.TypeResize && (!p.Pipes || frame.Type != link.TypeInput) {
			continue // it outlives this client's input and output
		}
		r.mu.Lock()
		channel := p.channel
		if p.Pipes && frame.Type == link.TypeInput && !typed {
			p.InputClosed = true
		}
		r.mu.Unlock()
		if !p.Pipes {
			_ = channel.SendBytes(frame.Type, frame.Payload)
		} else if !r.feed(channel, frame, c) {
			return false, fed
		}
	}
}

// feed gives up if the client goes while a process takes no input. The frame is then sent whenever it does.
func (r *resident) feed(channel *link.Channel, frame link.Frame, c *control.Conn) bool {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_ = channel.SendBytes(frame.Type, frame.Payload)
	}()
	for {
		select {
		case <-sent:
			return true
		case <-time.After(200 * time.Millisecond):
			if c.Gone() || r.ctx.Err() != nil {
				return false
			}
		}
	}
}

// kill ends a command's whole tree for good, or else sends it a signal.
func (r *resident) kill(id int, signal syscall.Signal) error {
	if err := r.notACommand(id); err != nil {
		return err
	}
	belongs := func(p procs.Process) bool { return r.owner(p) == id }
	r.mu.Lock()
	p := r.find(id)
	if p != nil && signal == 0 {
		p.Restart = false
	}
	r.mu.Unlock()
	if r.isSaved() && (signal != 0 || p == nil) {
		return r.signalSaved(id, signal)
	}
	if r.governor.Processes().SignalAll(belongs, signal) == 0 && p == nil {
		return NoProcess(r.name, id)
	}
	if signal != 0 {
		return nil
	}
	r.endAwake(id)
	for range 100 { // until ps says so
		r.mu.Lock()
		ended := p == nil || r.find(id) != p || !p.runs()
		if r.mu.Unlock(); ended {
			break
		}
		time.Sleep(5 * time.Millisecond)
	}
	return r.save("")
}
