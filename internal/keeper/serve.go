package keeper

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

func (r *resident) serve(c *control.Conn, request control.Request) {
	r.requests.Add(1)
	defer r.requests.Done()
	switch request.Op {
	case control.OpStop:
		r.quit(errStopped)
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
		c.Answer(r.revise(*request.Policy, c.Notify))
	case control.OpWake, control.OpBoost, control.OpKill, control.OpStart, control.OpExec, control.OpAttach, control.OpPack, control.OpUnpack:
		if done, err := r.use(c); err != nil {
			c.Answer(nil, err)
		} else {
			defer done()
			r.serveAwake(c, request)
		}
	default:
		if l := r.started(); l == nil || r.ctx.Err() != nil {
			c.Answer(nil, control.ErrNoKeeper)
		} else {
			c.Answer(l.answer(request))
		}
	}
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
	case control.OpKill:
		c.Answer(nil, r.kill(request.ID, syscall.Signal(request.Signal)))
	case control.OpStart:
		p, err := r.startDetached(request, link.WindowSize{})
		c.Answer(p.ID, err)
	case control.OpExec:
		r.serveExec(c, request)
	case control.OpAttach:
		r.serveAttach(c, request)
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
	wasAwake, err := !r.asleep, r.sleep()
	if request.Op == control.OpHold && err == nil && r.plan.hasImage() {
		err = disk.Sync(r.plan.ownDir)
	}
	if c.Answer(nil, err); request.Op == control.OpSleep || err != nil {
		r.turn.Unlock()
		return
	}
	_, _ = c.Receive()
	if r.turn.Unlock(); wasAwake {
		_ = r.wake(nil) // or else its next use will
	}
}

// liveFlags are those that can change without a new start.
var liveFlags = strings.Fields("allow deny secret env publish cpus memory disk pids cpu-time address-space open-files file-size timeout idle stop-after")

// revise applies a changed policy, or reports that it takes a new start.
func (r *resident) revise(asked policy.Policy, notify func(string)) (applied bool, err error) {
	r.turn.Lock()
	defer r.turn.Unlock()
	if r.life == nil || r.ctx.Err() != nil {
		return false, control.ErrNoKeeper
	}
	changed := r.spec.Policy.Differences(asked)
	if slices.ContainsFunc(changed, func(flag string) bool { return !slices.Contains(liveFlags, flag) }) {
		return false, nil
	}
	next, err := r.plan.revised(r.ctx, asked)
	if err != nil {
		return false, err
	}
	if image, err := os.Stat(r.folder.Path(store.Image)); err == nil && slices.Contains(changed, "disk") && next.limits.Disk > image.Size() {
		return false, nil // it grows only while it is not mounted
	}
	before, limits := r.inForce(), next.limits
	if r.boosted && !slices.ContainsFunc(changed, func(flag string) bool { return slices.Contains([]string{"cpus", "memory", "disk", "pids"}, flag) }) {
		limits = limits.Raised(before)
	}
	// A connection that the old rules allowed must not outlast them.
	narrowed := slices.Contains(changed, "deny") || !containsAll(asked.Allow, r.spec.Policy.Allow) || !containsAll(asked.Secrets, r.spec.Policy.Secrets)
	spec := r.spec
	spec.Policy = asked
	notices, err := r.publish(next.ports)
	if err == nil {
		err = r.resize(next, limits)
	}
	if err == nil {
		err = r.folder.WriteSpec(spec)
	}
	if err != nil {
		_, _ = r.publish(r.current.ports)
		return false, cmp.Or(err, r.resize(r.current, before))
	}
	r.state.Lock()
	r.mu.Lock()
	r.spec, r.current, r.boosted = spec, next, limits != next.limits
	r.mu.Unlock()
	r.state.Unlock()
	for _, notice := range notices {
		notify(notice)
	}
	nudge(r.rethink)
	_, err = r.regate(narrowed)
	return true, err
}

func containsAll(list, items []string) bool {
	return !slices.ContainsFunc(items, func(item string) bool { return !slices.Contains(list, item) })
}

// regate gives the gate the current policy and the lent secrets, and returns that plan. It needs r.turn.
func (r *resident) regate(cut bool) (*plan, error) {
	asked := r.spec.Policy
	asked.Secrets = slices.Concat(asked.Secrets, r.lent)
	p, err := r.plan.revised(r.ctx, asked)
	if err != nil {
		r.gates.follow(r.current, cut)
		return nil, err
	}
	r.gates.follow(p, cut)
	return p, nil
}

func (r *resident) boost(notify func(string)) error {
	r.turn.Lock()
	defer r.turn.Unlock()
	settings, err := config.Load(r.host.ConfigFile())
	if err != nil {
		return err
	}
	limits, err := r.current.boosted(settings)
	if r.plan.hasImage() {
		limits.Disk = r.current.limits.Disk
		notify("its disk is a file system of a fixed size; `hutch set --disk` grows it")
	}
	if err = cmp.Or(err, r.resize(r.current, limits)); err == nil {
		r.state.Lock()
		defer r.state.Unlock()
		r.boosted = true
	}
	return err
}

// serveCopy joins the client to the guest, which packs or unpacks what the sandbox itself sees.
func (r *resident) serveCopy(c *control.Conn, request control.Request) {
	path := request.Path
	if rest, inHome := strings.CutPrefix(path+"/", "~/"); inHome {
		path = r.plan.user.home + "/" + strings.TrimSuffix(rest, "/")
	} else if !filepath.IsAbs(path) {
		path = r.plan.dir + "/" + path
	}
	kind, what := link.TypePack, any(path)
	if request.Op == control.OpUnpack {
		kind, what = link.TypeUnpack, link.Unpack{To: path, Name: request.Name}
	}
	channel, err := r.link.Open(kind, what)
	if c.Answer(nil, err); err != nil {
		return
	}
	defer channel.Close()
	go func() {
		forward(channel, c.Channel)
		channel.Close()
	}()
	forward(c.Channel, channel)
}

// forward copies frames until from ends. It reads on if to has gone, or the sender would wait for ever.
func forward(to, from *link.Channel) {
	for {
		frame, err := from.Receive()
		if err != nil {
			return
		}
		_ = to.SendBytes(frame.Type, frame.Payload)
	}
}
