package keeper

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/store"
)

// maxRefusals bounds a run's summary. The log has them all.
const maxRefusals = 100

// recorder logs a sandbox's events, and sums up its refusals.
type recorder struct {
	sandbox string
	log     *store.EventLog
	// fail stops the sandbox, which must not go on unrecorded.
	fail  func(error)
	alert func(string)
	masks func() secret.Patterns

	mu       sync.Mutex
	refusals []control.Refusal
}

func (r *recorder) record(d gate.Decision) {
	event := store.Event{
		Kind: d.Kind, Allowed: d.Allowed, Host: string(d.To.Host), Port: int(d.To.Port), Rule: d.Rule, Reason: d.Reason, Remedy: d.Remedy,
		Method: d.Method, Path: d.Path, Status: d.Status, Sent: d.Sent, Received: d.Received,
	}
	if d.Kind != gate.KindAsk {
		r.add(event)
		return
	}
	if r.note(event); strings.HasPrefix(d.Remedy, gate.InOrgPolicy) {
		r.alert(fmt.Sprintf("the sandbox waits for %s, which only the organisation's policy can allow", hint.ShellWord(d.Rule)))
		return
	}
	r.alert(fmt.Sprintf("the sandbox waits for %s; in another terminal: `hutch allow %s %[1]s`, or `hutch events -f`", hint.ShellWord(d.Rule), hint.ShellWord(r.sandbox)))
}

// note logs an event, and returns it as it was logged.
func (r *recorder) note(event store.Event) store.Event {
	masks := r.masks()
	for _, text := range []*string{&event.Host, &event.Method, &event.Path, &event.Rule, &event.Reason, &event.Remedy} {
		*text = masks.Text(*text)
	}
	event.Time, event.Sandbox = time.Now().UTC(), r.sandbox
	if err := r.log.Append(event); err != nil {
		r.fail(fmt.Errorf("the sandbox was stopped, since its events cannot be recorded: %w", err))
	}
	return event
}

// add is note for what belongs in the summary if it was refused.
func (r *recorder) add(event store.Event) {
	if event = r.note(event); event.Allowed {
		return
	}
	refusal := control.Refusal{Host: event.Host, Port: event.Port, Rule: event.Rule, Reason: event.Reason, Remedy: event.Remedy, Method: event.Method, Path: event.Path, Count: 1}
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.refusals, func(old control.Refusal) bool { return alike(old, refusal) }); i >= 0 {
		r.refusals[i].Count++
	} else {
		r.refusals = append(r.refusals[max(len(r.refusals)+1-maxRefusals, 0):], refusal)
	}
}

func alike(a, b control.Refusal) bool {
	return a.Host == b.Host && a.Port == b.Port && a.Rule == b.Rule && a.Method == b.Method && a.Path == b.Path && (a.Path == "" || a.Reason == b.Reason)
}

func (r *recorder) summary() []control.Refusal {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.refusals)
}

// since returns the refusals that have come after an earlier summary.
func (r *recorder) since(earlier []control.Refusal) []control.Refusal {
	now := r.summary()
	for i, refusal := range now {
		for _, old := range earlier {
			if alike(old, refusal) {
				now[i].Count -= old.Count
			}
		}
	}
	return slices.DeleteFunc(now, func(refusal control.Refusal) bool { return refusal.Count <= 0 })
}

func (r *recorder) recordLimit(limit, reason string) {
	// The limit holds whether or not a full disk lets it be recorded.
	_ = r.log.Append(store.Event{Time: time.Now().UTC(), Sandbox: r.sandbox, Kind: "limit", Rule: limit, Reason: reason})
}
