package keeper

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/store"
)

// maxRefusals bounds a run's summary. The log has them all.
const maxRefusals = 100

// Refusal counts like refusals. Package hutch documents the fields.
type Refusal struct {
	Host   string `json:"host"`
	Port   int    `json:"port"`
	Rule   string `json:"rule"`
	Reason string `json:"reason"`
	Remedy string `json:"remedy,omitempty"`
	Count  int    `json:"count"`
}

// recorder logs the gate's decisions, and sums up its refusals.
type recorder struct {
	sandbox string
	log     *store.EventLog
	// fail stops the sandbox, which must not go on unrecorded.
	fail func(error)

	mu       sync.Mutex
	refusals []Refusal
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
	i := slices.IndexFunc(r.refusals, func(old Refusal) bool {
		return old.Host == event.Host && old.Port == event.Port && old.Rule == event.Rule
	})
	if i >= 0 {
		r.refusals[i].Count++
	} else if len(r.refusals) < maxRefusals {
		r.refusals = append(r.refusals, Refusal{event.Host, event.Port, event.Rule, event.Reason, event.Remedy, 1})
	}
}

func (r *recorder) summary() []Refusal {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.refusals)
}
