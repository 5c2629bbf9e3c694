package work

import (
	"path/filepath"
	"time"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/review"
	"github.com/hutch/hutch/internal/snapshot"
)

// The look at a live project costs a small share of the time that the command took.
const (
	entriesAtLeast        = 300
	entriesPerMillisecond = 20
	maxTouched            = 2000
)

// notLookedIn are what tools fill by themselves.
var notLookedIn = []string{"node_modules", ".venv", "venv", "__pycache__", "target", ".next", ".cache", ".gradle", ".tox"}

// Touched flags what has changed in a live project since a time from snapshot.Now.
// It has no snapshot to compare with, so it goes by the files' times.
func (w *Work) Touched(since int64, took time.Duration) []review.Flag {
	w.busy.Lock()
	defer w.busy.Unlock()
	project, err := snapshot.Open(string(w.Project))
	if err != nil {
		return nil
	}
	defer project.Close()
	defer w.bind()
	withheld := w.inProject(hostpath.Strings(w.Withheld))
	touched := project.Touched(since, entriesAtLeast+entriesPerMillisecond*int(took.Milliseconds()), notLookedIn)
	var flags []review.Flag
	staged := map[*gitpair.Pair]map[string]git.Entry{}
	for _, c := range touched[:min(len(touched), maxTouched)] {
		name, path := string(c.Path), filepath.Join(string(w.Project), string(c.Path))
		if hostpath.WithinAny(name, withheld) || filepath.Base(name) == ".git" && w.isKnownRepository(name) {
			continue
		}
		if filepath.Base(name) == ".git" {
			flags = append(flags, review.NestedRepository(name))
			continue
		}
		change := review.Change{Path: name, NewMode: c.After.Entry().Mode, New: func() []byte { return project.Head(name) }}
		change.Old = func() []byte { return nil }
		if pair := w.owner(path); pair != nil && pair.IsRepository() {
			if staged[pair] == nil {
				staged[pair] = pair.Staged()
			}
			if old := staged[pair][path]; old.ID != "" {
				change.OldMode, change.Old = old.Mode, func() []byte { return pair.Blob(old.ID) }
			}
		}
		flags = append(flags, review.Check(change, string(w.Project))...)
	}
	return flags
}
