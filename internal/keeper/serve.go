package keeper

import (
	"cmp"
	"context"
	"errors"
	"os"
	"syscall"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
)

func (r *resident) serve(c *control.Conn, request control.Request) {
	if !r.addRequest() {
		c.Answer(nil, control.ErrNoKeeper)
		return
	}
	defer r.requests.Done()
	switch request.Op {
	case control.OpStop:
		r.quit(askedStop{request.Why})
		<-r.gone
		for _, notice := range r.untold {
			c.Notify(notice)
		}
		c.Answer(nil, nil)
	case control.OpStatus:
		c.Answer(r.status(request), nil)
	case control.OpSleep, control.OpHold:
		r.serveSleep(c, request)
	case control.OpSet:
		c.Answer(r.revise((*policy.Policy)(request.Policy), c.Notify))
	case control.OpAmend:
		c.Answer(nil, r.amend(policy.Policy(*cmp.Or(request.Policy, &control.Policy{}))))
	case control.OpReload:
		c.Answer(r.revise(nil, c.Notify))
	case control.OpWake, control.OpBoost, control.OpStart, control.OpExec, control.OpAttach, control.OpJoin, control.OpPack, control.OpUnpack, control.OpFile, control.OpDial:
		if done, err := r.use(c); err != nil {
			c.Answer(nil, err)
		} else {
			defer done()
			r.serveAwake(c, request)
		}
	default:
		if l := r.started(); l == nil || r.ctx.Err() != nil {
			c.Answer(nil, control.ErrNoKeeper)
		} else if request.Op == control.OpKill {
			c.Answer(nil, r.kill(request.ID, syscall.Signal(request.Signal)))
		} else {
			c.Answer(l.answer(request))
		}
	}
}

func (r *resident) addRequest() bool {
	r.draining.Lock()
	defer r.draining.Unlock()
	if !r.drained {
		r.requests.Add(1)
	}
	return !r.drained
}

// unlessStopping has a client try again, with the next keeper, if this one's stop is what made something fail.
func (r *resident) unlessStopping(err error) error {
	if err != nil && r.isStopping() {
		return control.ErrNoKeeper
	}
	return err
}

// isStopping waits for the stop that follows a guest's death, whose reason may take an engine a while to give.
func (r *resident) isStopping() bool {
	return r.ctx.Err() != nil || r.link.IsBroken() && !pause(r.ctx, startTimeout)
}

func (r *resident) started() *life {
	r.state.Lock()
	defer r.state.Unlock()
	return r.life
}

func (r *resident) serveAwake(c *control.Conn, request control.Request) {
	switch request.Op {
	case control.OpWake:
		c.Answer(nil, nil)
	case control.OpBoost:
		c.Answer(nil, r.boost(c.Notify))
	case control.OpStart:
		p, err := r.startDetached(request, link.WindowSize{})
		if failed, is := errors.AsType[*StartError](err); is {
			c.Answer(control.Started{Exit: link.Exit{Status: failed.Status, Failure: failed.Reason}}, nil)
		} else {
			c.Answer(control.Started{ID: p.ID}, err)
		}
	case control.OpExec:
		r.serveExec(c, request)
	case control.OpAttach:
		r.serveAttach(c, request)
	case control.OpJoin:
		r.serveJoin(c, request)
	case control.OpFile:
		r.serveFile(c, *cmp.Or(request.File, &link.FileOp{}))
	case control.OpDial:
		r.serveDial(c, request.Port)
	default:
		r.serveCopy(c, request)
	}
}

func (r *resident) status(request control.Request) control.Status {
	status := control.Status{Name: r.name, State: control.Stopped, Lasting: true, KeeperPID: os.Getpid()}
	if l := r.started(); l != nil {
		status = l.status(request)
	}
	status.IdleSince = r.idleSince()
	r.state.Lock()
	defer r.state.Unlock()
	if status.Reason, status.Boosted, status.Changed = r.queued, r.boosted, r.changed.UTC(); r.asleep {
		status.State = control.Asleep
	}
	return status
}

func (r *resident) serveSleep(c *control.Conn, request control.Request) {
	if request.IfIdle {
		c.Answer(nil, r.sleepIfIdle())
		return
	}
	r.turn.Lock()
	wasAwake := !r.asleep
	sleep := r.sleep
	if request.Op == control.OpHold {
		sleep = r.suspend
	}
	err := sleep()
	if err == nil && errors.Is(context.Cause(r.ctx), errScaledToZero) {
		r.turn.Unlock()
		<-r.gone
		c.Answer(nil, nil)
		return
	}
	if request.Op == control.OpHold && err == nil && r.plan.hasImage() {
		err = disk.Sync(r.plan.ownDir)
	}
	if c.Answer(nil, err); request.Op == control.OpSleep || err != nil {
		r.turn.Unlock()
		return
	}
	defer context.AfterFunc(r.ctx, func() { c.Close() })()
	_, _ = c.Receive()
	if r.turn.Unlock(); wasAwake {
		_ = r.wake(nil) // or else its next use will
	}
}
