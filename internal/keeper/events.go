package keeper

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/store"
)

// maxRefusals bounds a run's summary. The log has them all.
const maxRefusals = 100

// recorder logs the gate's decisions, and sums up its refusals.
type recorder struct {
	sandbox string
	log     *store.EventLog
	// fail stops the sandbox, which must not go on unrecorded.
	fail func(error)

	mu       sync.Mutex
	refusals []control.Refusal
}

func (r *recorder) record(d gate.Decision) {
	event := store.Event{
		Time: time.Now().UTC(), Sandbox: r.sandbox, Kind: d.Kind, Allowed: d.Allowed,
		Host: string(d.To.Host), Port: int(d.To.Port), Rule: d.Rule, Reason: d.Reason, Remedy: d.Remedy,
	}
	if err := r.log.Append(event); err != nil {
		r.fail(fmt.Errorf("the sandbox was stopped, since its events cannot be recorded: %w", err))
	}
	if d.Allowed {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.refusals, func(old control.Refusal) bool {
		return old.Host == event.Host && old.Port == event.Port && old.Rule == event.Rule
	})
	if i >= 0 {
		r.refusals[i].Count++
	} else {
		r.refusals = append(r.refusals[max(len(r.refusals)+1-maxRefusals, 0):], control.Refusal{Host: event.Host, Port: event.Port, Rule: event.Rule, Reason: event.Reason, Remedy: event.Remedy, Count: 1})
	}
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
			if old.Host == refusal.Host && old.Port == refusal.Port && old.Rule == refusal.Rule {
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
