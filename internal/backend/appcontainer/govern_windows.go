package appcontainer

import (
	"errors"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/govern"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
	"github.com/hutch/hutch/internal/winjob"
)

// The guest and the hosts of two consoles, its own and a command's, are in the job too. The limits leave room for them.
const guestMemory, guestProcesses = 128 << 20, 3

// governed is a wall with limits.
type governed struct {
	*wall
	*govern.Governor
}

var _ backend.Governor = governed{}

func newGoverned(w *wall, plan backend.Plan) (governed, error) {
	g := governed{w, govern.New(plan, sight{w.job}, caps{w.job})}
	return g, g.Resize(plan.Limits)
}

func (g governed) Resize(limits backend.Limits) error {
	if limits.NeedCPUs && !g.job.CapsCPU() {
		return hint.Wrap(errors.New("--cpus cannot be enforced: this Windows lets no job object limit CPU"), "drop --cpus")
	}
	return g.Governor.Resize(limits)
}

type caps struct{ *winjob.Job }

func (caps) Name() string { return "job object" }

func (c caps) Set(limits backend.Limits) error {
	set := winjob.Limits{CPUs: limits.CPUs}
	if limits.Memory > 0 {
		set.Memory = limits.Memory + guestMemory
	}
	if limits.Pids > 0 {
		set.Processes = limits.Pids + guestProcesses
	}
	return c.Job.Set(set)
}

func (c caps) Hits() backend.Hits {
	hits := c.Job.Hits()
	return backend.Hits{Memory: hits.Memory, Pids: hits.Processes}
}

type sight struct{ job *winjob.Job }

func (s sight) Processes() *procs.Table { return &procs.Table{System: s.job} }

// Space knows nothing, because no folder is in memory.
func (sight) Space(dirs ...string) []link.Space { return make([]link.Space, len(dirs)) }
