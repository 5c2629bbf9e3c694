package keeper

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/image"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

const (
	autoBackend = "auto"
	// lastResort is for a machine that has an engine, and no wall of its own.
	lastResort = managedKind + ":" + image.Default
	// recheckAfter keeps a passing failure from weakening every later sandbox.
	recheckAfter = time.Hour
)

// choice is what a probe has found. It holds while the Circumstances do.
type choice struct {
	store.Versioned
	Circumstances string    `json:"circumstances"`
	Made          time.Time `json:"made"`
	// Backend is "" if none works. Passed says why each better one does not.
	Backend string   `json:"backend"`
	Passed  []string `json:"passed,omitempty"`
}

func (h Host) choiceFile() string { return filepath.Join(h.Store.CacheDir(), "backend.json") }

// localBackend returns the best of those that need no other program.
func (h Host) localBackend() choice {
	if len(h.Local) == 1 {
		return choice{Backend: h.Local[0]}
	}
	var now, known choice
	if diagnoser, is := h.Backends[cmp.Or(h.Local...)].(backend.Diagnoser); is {
		now.Circumstances = diagnoser.Circumstances()
	}
	if store.Read(h.choiceFile(), &known) == nil && known.Circumstances == now.Circumstances && (len(known.Passed) == 0 || time.Since(known.Made) < recheckAfter) {
		return known
	}
	for _, name := range h.Local {
		err := h.Probe(name)
		if now.Made = time.Now(); err == nil {
			now.Backend = name
			break
		}
		now.Passed = append(now.Passed, fmt.Sprintf("%s: %v", name, err))
	}
	if now.Backend != "" && os.MkdirAll(h.Store.CacheDir(), 0o700) == nil {
		_ = store.Write(h.choiceFile(), &now) // or else it is probed again
	}
	return now
}

// Probe builds a whole wall with nothing behind it.
func (h Host) Probe(name string) error {
	r, err := h.openRoomOn(context.Background(), name, nil, nil)
	if err == nil {
		r.Close()
	}
	return err
}

// ForgetChoice has the next sandbox probe again.
func (h Host) ForgetChoice() { _ = os.Remove(h.choiceFile()) }

// Auto returns what the backend auto stands for, and a notice if that is not the best. It is never one without a wall.
func (h Host) Auto() (name, notice string, err error) {
	found := h.localBackend()
	if len(found.Passed) == 0 && found.Backend != "" {
		return found.Backend, "", nil
	}
	if found.Backend != "" {
		return found.Backend, fmt.Sprintf("%s cannot start here, so this uses %s, where the workspace is a copy; `hutch doctor` says why, and how to mend it", h.Local[0], found.Backend), nil
	}
	catalog, err := h.Catalog(func(string) {})
	if err == nil {
		_, err = catalog.Engine(context.Background())
	}
	if err != nil {
		return "", "", hint.Wrap(fmt.Errorf("no wall can be built here: %s", strings.Join(append(found.Passed, err.Error()), "; ")), "`hutch doctor` says what would mend each")
	}
	return lastResort, "no wall of hutch's own can start here, so this uses " + lastResort + "; `hutch doctor` says why", nil
}

// Resolve returns the backend that a policy would run on, and Auto's notice.
func (h Host) Resolve(asked policy.Policy) (name, notice string, err error) {
	under, err := h.readLayers(asked)
	merged := config.Merge(under.with(asked))
	if err != nil {
		return cmp.Or(merged.Backend, autoBackend), "", err
	}
	return h.backendFor(merged)
}

func (h Host) backendFor(merged policy.Policy) (name, notice string, err error) {
	switch {
	case cmp.Or(merged.Backend, autoBackend) != autoBackend:
		return merged.Backend, "", nil
	case merged.Isolation == "max":
		name, err = h.bestMachine()
		return name, "", err
	}
	return h.Auto()
}

// Traits returns those of a backend that cannot mount, or nil.
func (h Host) Traits(name string) *backend.Traits {
	if b, is := h.Backends[name].(backend.InPlace); is {
		return new(b.Traits())
	}
	return nil
}

// usualWorkspace is a copy where a live one could not be protected. Without git there can be no copy,
// and a live one is refused if it has anything to protect.
func (h Host) usualWorkspace(name string) policy.WorkspaceMode {
	if OutlivesMachine(name) {
		return policy.Private
	}
	if traits := h.Traits(name); traits != nil && !traits.Denies && h.FindProgram("git") != "" {
		return policy.Copy
	}
	return policy.Live
}
