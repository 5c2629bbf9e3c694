package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/snapshot"
)

// stuckJoiner is longer than stuckViewer, since no log has what a joiner misses.
const stuckJoiner = time.Minute

// serveJoin connects a client to a command that goes on without it, and may start that first.
func (r *resident) serveJoin(c *control.Conn, request control.Request) {
	if request.InputOnly {
		r.serveInput(c, request.ID)
		return
	}
	p, isNew, err := r.joinable(c, request)
	if failed, is := errors.AsType[*StartError](err); is {
		c.Answer(control.Started{Exit: link.Exit{Status: failed.Status, Failure: failed.Reason}}, nil)
		return
	}
	if err != nil {
		c.Answer(nil, err)
		return
	}
	if request.Alone {
		defer func() { <-p.alone }()
	}
	since := &launched{refusals: r.recorder.summary(), fileClock: snapshot.Now()}
	began := time.Now()
	plan, giveBack, err := r.lend(request.Secrets, false)
	if err != nil {
		c.Answer(nil, err)
		r.dropViewer(p, c)
		p.showing.Unlock()
		return
	}
	defer giveBack()
	started := control.Started{ID: p.ID, New: isNew}
	for _, text := range request.Secrets {
		name, _, _ := strings.Cut(text, "@")
		started.Env = append(started.Env, name+"="+plan.env[name])
	}
	r.mu.Lock()
	since.strikes, started.PID = maps.Clone(r.meter.strikes), p.pid
	r.mu.Unlock()
	c.Answer(started, nil)
	p.showing.Unlock()

	left, fed := r.takeInput(c, p)
	if !left {
		c.Close() // output may be waiting on it
	}
	p.showing.Lock()
	r.dropViewer(p, c)
	p.showing.Unlock()
	if left {
		_ = c.Send(control.TypeResult, r.endingSince(p, since, began))
	} else if request.Alone && fed {
		_ = r.kill(p.ID, syscall.SIGINT)
	}
}

// serveInput never waits for showing, which a viewer that is stuck may hold.
func (r *resident) serveInput(c *control.Conn, id int) {
	p, _, err := r.findOrStart(c, control.Request{ID: id})
	if c.Answer(control.Started{ID: id}, err); err != nil {
		return
	}
	if left, _ := r.takeInput(c, p); left {
		_ = c.Send(control.TypeResult, control.Ending{})
	}
}

// dropViewer needs p.showing.
func (*resident) dropViewer(p *process, c *control.Conn) {
	p.viewers = slices.DeleteFunc(p.viewers, func(viewer *control.Conn) bool { return viewer == c })
}

// joinable returns a process that has c as a viewer, with its showing held, and its alone if that is asked for.
func (r *resident) joinable(c *control.Conn, request control.Request) (p *process, isNew bool, err error) {
	for {
		if p, isNew, err = r.findOrStart(c, request); isNew || err != nil {
			return p, isNew, err
		}
		if request.Alone && !r.awaitAlone(p, c) {
			return nil, false, control.ErrNoKeeper
		}
		p.showing.Lock()
		r.mu.Lock()
		runs := p.runs()
		if r.mu.Unlock(); runs {
			p.viewers = append(p.viewers, c)
			return p, false, nil
		}
		if p.showing.Unlock(); request.Alone {
			<-p.alone
		}
	}
}

func (r *resident) awaitAlone(p *process, c *control.Conn) bool {
	for r.ctx.Err() == nil {
		select {
		case p.alone <- struct{}{}:
			return true
		case <-time.After(100 * time.Millisecond):
			if c.Gone() {
				return false
			}
		}
	}
	return false
}

func (r *resident) findOrStart(c *control.Conn, request control.Request) (p *process, isNew bool, err error) {
	if request.Name != "" {
		r.labelling.Lock()
		defer r.labelling.Unlock()
	}
	r.mu.Lock()
	i := slices.IndexFunc(r.processes, func(p *process) bool {
		return p.Detached && p.runs() && p.channel != nil && (p.ID == request.ID || request.Name != "" && p.Label == request.Name && !p.doomed)
	})
	if i >= 0 {
		defer r.mu.Unlock()
		return r.processes[i], false, nil
	}
	if r.mu.Unlock(); request.Process == nil {
		return nil, false, hint.Because(hint.NotFound, fmt.Errorf("no such command runs in %q", r.name), "`hutch ps "+hint.ShellWord(r.name)+"` lists them")
	}
	terminal := cmp.Or(request.Link, &link.Exec{}).Terminal
	request.Process.Detached, request.Process.Joined, request.Process.Restart = true, true, false
	request.Process.Label, request.Process.Pipes = request.Name, terminal == nil
	if p, err = r.add(request); err != nil {
		return nil, false, err
	}
	p.showing.Lock()
	if p.viewers = []*control.Conn{c}; request.Alone {
		p.alone <- struct{}{}
	}
	if err = r.startJoined(p, terminal, false); err != nil {
		p.viewers = nil
		p.showing.Unlock()
		r.drop(p)
	} else if r.plan.inPod() {
		_ = r.save("") // for a keeper that takes over
	}
	return p, err == nil, err
}

// startJoined returns once the process has started, or has failed to. It is forgotten when it ends.
func (r *resident) startJoined(p *process, terminal *link.Terminal, haveTurn bool) error {
	run, err := r.launch(p, link.Exec{Terminal: terminal}, haveTurn)
	if err != nil {
		return err
	}
	outcome := make(chan error, 2)
	tell := sync.OnceFunc(func() { outcome <- nil })
	r.supervised.Go(func() {
		exit, ending, _ := r.follow(run, func(frame link.Frame) {
			if tell(); frame.Type != link.TypeStarted {
				r.show(p, nil, frame)
			}
		})
		if exit.Failure != "" {
			outcome <- &StartError{exit.Failure, exit.Status}
		} else {
			outcome <- errors.New(ending.Failure)
		}
		if ending.Failure != "" {
			exit.Status = cmp.Or(exit.Status, 128+int(syscall.SIGKILL))
		}
		r.mu.Lock()
		p.Ended, p.Status, p.ending = time.Now().UTC(), exit.Status, ending
		r.mu.Unlock()
		r.drop(p)
		r.showExit(p, exit)
		if !exit.Alone && r.ctx.Err() == nil {
			r.noteLeftovers()
		}
	})
	return <-outcome
}

// endingSince says what has happened in the sandbox while a client was joined.
func (r *resident) endingSince(p *process, since *launched, began time.Time) control.Ending {
	r.mu.Lock()
	ending := p.ending
	r.mu.Unlock()
	if ending.Refusals = r.recorder.since(since.refusals); r.ctx.Err() != nil {
		return ending
	}
	r.limitsBehind(link.Exit{}, since.strikes)
	r.mu.Lock()
	for _, name := range []string{limitDisk, limitMemory, limitPids} {
		if r.meter.strikes[name] > since.strikes[name] {
			ending.Limit = cmp.Or(ending.Limit, name)
		}
	}
	r.mu.Unlock()
	r.catchUp()
	ending.Flags = r.touched(since.fileClock, began)
	return ending
}
