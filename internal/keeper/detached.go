package keeper

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/store"
)

const (
	// keptEnded is how many ended processes keep their logs.
	keptEnded = 50
	// The wait before a restart doubles from firstBackOff, and starts over after a run of steadyAfter.
	firstBackOff, maxBackOff, steadyAfter = 250 * time.Millisecond, time.Minute, time.Minute
	// maxLogSpeed, in bytes a second, keeps an endless printer from taking the keeper's time, which no limit covers.
	maxLogSpeed = 4 << 20
	// stuckViewer is how long a client that has stopped reading may hold a process up.
	stuckViewer = 5 * time.Second
)

// startDetached returns once the process has started, or has failed to. Its result is never nil.
func (r *resident) startDetached(request control.Request, size link.WindowSize) (*process, error) {
	request.Process.Detached = true
	p, err := r.add(request)
	if err != nil {
		return &process{}, err
	}
	p.size = size
	started, err := r.supervise(p, false)
	if err == nil {
		err = <-started
	}
	if err != nil {
		r.drop(p)
		r.folder.RemoveLog(p.ID)
		_ = r.save("")
		return p, err
	}
	if err := r.save(""); err != nil {
		_ = r.kill(p.ID, 0) // unrecorded, it would not be restarted or have logs
		return p, err
	}
	return p, nil
}

// supervise starts a detached process on a terminal of its own, and records its output and its end.
func (r *resident) supervise(p *process, haveTurn bool) (started <-chan error, err error) {
	log, err := r.folder.OpenLog(p.ID)
	if err != nil {
		return nil, err
	}
	terminal := &link.Terminal{WindowSize: cmp.Or(p.size, link.WindowSize{Rows: 24, Cols: 80}), Streams: [3]bool{true, true, true}}
	run, err := r.launch(p, link.Exec{Terminal: terminal}, haveTurn)
	if err != nil {
		log.Close()
		return nil, err
	}
	outcome := make(chan error, 2)
	tell := sync.OnceFunc(func() { outcome <- nil })
	r.supervised.Go(func() {
		defer log.Close()
		var pace logPace
		exit, ending, _ := r.follow(run, func(frame link.Frame) {
			if tell(); frame.Type == link.TypeTerminal || frame.Type == link.TypeInputTaken {
				r.show(p, log, frame)
			}
			pace.wait(len(frame.Payload))
		})
		if exit.Failure != "" {
			outcome <- &StartError{exit.Failure, exit.Status}
		} else {
			outcome <- errors.New(ending.Failure)
		}
		reason := cmp.Or(exit.Failure, ending.Failure)
		if ending.TimedOut {
			reason = fmt.Sprintf("it was ended after %v", run.timeout)
		} else if ending.Limit != "" {
			reason = strike(ending.Limit, r.inForce())
		}
		r.recordEnd(p, exit, reason, ending.TimedOut)
	})
	return outcome, nil
}

// logPace holds output to maxLogSpeed.
type logPace struct{ owed time.Duration }

func (p *logPace) wait(size int) {
	if p.owed += time.Duration(size) * time.Second / maxLogSpeed; p.owed > 50*time.Millisecond {
		time.Sleep(p.owed)
		p.owed = 0
	}
}

// show gives output to the log and to those who are attached.
func (r *resident) show(p *process, log *store.Log, frame link.Frame) {
	p.showing.Lock()
	defer p.showing.Unlock()
	patience := stuckViewer
	if p.Joined {
		patience = stuckJoiner
	} else if frame.Type == link.TypeTerminal {
		log.Append(frame.Payload)
	}
	p.viewers = slices.DeleteFunc(p.viewers, func(viewer *control.Conn) bool {
		if viewer.SendWithin(patience, frame) == nil {
			return false
		}
		viewer.Close()
		return true
	})
}

func (r *resident) recordEnd(p *process, exit link.Exit, reason string, timedOut bool) {
	stopping := r.ctx.Err() != nil
	r.mu.Lock()
	p.Restart = p.Restart && (stopping || exit.Status != 0 && !timedOut)
	again := p.Restart && !stopping
	r.mu.Unlock()
	if again {
		r.endTree(p.ID, 0) // what it has left would hold its port
	}
	r.mu.Lock()
	p.doomed = false
	p.Ended, p.Status, p.Reason = time.Now().UTC(), exit.Status, reason
	if p.backOff = min(max(2*p.backOff, firstBackOff), maxBackOff); p.Ended.Sub(p.Started) > steadyAfter {
		p.backOff = firstBackOff
	}
	p.due = time.Now().Add(p.backOff)
	r.forgetOldest()
	r.mu.Unlock()
	_ = r.save("") // it is tried again at the stop
	nudge(r.rethink)
	r.showExit(p, exit)
}

func (r *resident) showExit(p *process, exit link.Exit) {
	payload, _ := json.Marshal(exit)
	r.show(p, nil, link.Frame{Type: link.TypeExit, Payload: payload})
}

// over returns the processes that have ended, and will not come back. It needs r.mu.
func (r *resident) over() []*process {
	return slices.DeleteFunc(slices.Clone(r.processes), func(p *process) bool { return p.runs() || p.Restart })
}

// forgetOldest needs r.mu.
func (r *resident) forgetOldest() {
	ended := r.over()
	slices.SortFunc(ended, func(a, b *process) int { return a.Ended.Compare(b.Ended) })
	for _, old := range ended[:max(len(ended)-keptEnded, 0)] {
		r.folder.RemoveLog(old.ID)
		r.processes = slices.DeleteFunc(r.processes, func(p *process) bool { return p == old })
	}
}

// restartDue needs r.turn. It returns how long it is until the next restart.
func (r *resident) restartDue() time.Duration {
	next := time.Hour
	var due []*process
	r.mu.Lock()
	for _, p := range r.processes {
		if wait := time.Until(p.due); p.Restart && !p.runs() && wait > 0 {
			next = min(next, wait)
		} else if p.Restart && !p.runs() {
			p.Restarts, due = p.Restarts+1, append(due, p)
		}
	}
	r.mu.Unlock()
	for _, p := range due {
		if _, err := r.supervise(p, true); err != nil {
			r.mu.Lock()
			p.Reason, p.due = err.Error(), time.Now().Add(maxBackOff)
			r.mu.Unlock()
		}
	}
	if len(due) > 0 {
		_ = r.save("")
	}
	return next
}

// serveAttach joins a client to a detached process's terminal. With no id that is the sandbox's shell, which it starts if need be.
func (r *resident) serveAttach(c *control.Conn, request control.Request) {
	var size link.WindowSize
	if request.Link.Terminal != nil {
		size = request.Link.Terminal.WindowSize
	}
	p, err := r.attachable(request, size)
	if err != nil {
		c.Answer(nil, err)
		return
	}
	p.showing.Lock()
	r.mu.Lock()
	channel, runs := p.channel, p.runs()
	p.attention.Seen()
	r.mu.Unlock()
	if !runs {
		p.showing.Unlock()
		c.Answer(nil, hint.Wrap(fmt.Errorf("process %d has ended", p.ID), fmt.Sprintf("`hutch logs %s %d` shows what it printed", hint.ShellWord(r.name), p.ID)))
		return
	}
	c.Answer(p.ID, nil)
	log := r.folder.ReadLog(p.ID)
	past := replay(log.Next())
	log.Close()
	_ = c.SendWithin(stuckViewer, link.Frame{Type: link.TypeTerminal, Payload: past})
	p.viewers = append(p.viewers, c)
	p.showing.Unlock()
	if size.Cols > 1 {
		// A full-screen program redraws only if the size has changed.
		_ = channel.Send(link.TypeResize, link.WindowSize{Rows: size.Rows, Cols: size.Cols - 1})
		_ = channel.Send(link.TypeResize, size)
	}
	r.takeInput(c, p)
	p.showing.Lock()
	defer p.showing.Unlock()
	r.dropViewer(p, c)
}

func (r *resident) attachable(request control.Request, size link.WindowSize) (*process, error) {
	r.mu.Lock()
	i := slices.IndexFunc(r.processes, func(p *process) bool {
		return p.Detached && !p.Pipes && (p.channel != nil || !p.runs()) && (p.ID == request.ID || request.ID == 0 && p.Shell && p.runs())
	})
	if i >= 0 {
		defer r.mu.Unlock()
		return r.processes[i], nil
	}
	if r.mu.Unlock(); request.ID != 0 {
		return nil, hint.Wrap(NoProcess(r.name, request.ID), "only one that was started with `exec -d` has a terminal to attach to")
	}
	request.Process.Shell = true
	return r.startDetached(request, size)
}
