package hutch

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/pulse"
	"github.com/hutch/hutch/internal/work"
)

// Sandbox is one entry of List.
type Sandbox struct {
	Name string `json:"name"`
	// State is "running", "asleep" or "stopped". Work that waits is stopped.
	State   string `json:"state"`
	Backend string `json:"backend"`
	// NeedsYou means that Needs, the count of commands and Questions that wait for a person, is not 0.
	NeedsYou bool `json:"needs_you"`
	Needs    int  `json:"needs"`
	// Questions are the rules that its connections wait for, under --net ask. Allow or Decline answers one.
	Questions []string `json:"questions,omitempty"`
	// Lasting is false for a Run, and for the work that one has left.
	Lasting bool `json:"lasting"`
	// Workspace is "live", "copy", "readonly" or "private".
	Workspace string `json:"workspace"`
	Project   string `json:"project"`
	// Changed is when it came into its State.
	Changed time.Time `json:"changed"`
	// Reason says, for people, why it stopped or why it is queued.
	Reason string `json:"reason,omitempty"`
	Ports  []Port `json:"ports,omitempty"`
	// Pulse is its latest points, oldest first: 20 from List, and up to 512 from Stats.
	Pulse []Point `json:"pulse,omitempty"`
}

// Port is one that is published on the host's 127.0.0.1.
type Port struct {
	Host   uint16 `json:"host"`
	Inside uint16 `json:"inside"`
}

// Point is about one second of an awake sandbox's life.
type Point struct {
	Time time.Time `json:"time"`
	// CPU is in cores, and Output in bytes a second.
	CPU    float64 `json:"cpu"`
	Output int64   `json:"output"`
	// RSS and VMS are in bytes, summed over its processes.
	RSS int64 `json:"rss"`
	VMS int64 `json:"vms"`
}

func newSandbox(s control.Status) Sandbox {
	return Sandbox{
		Name: s.Name, State: s.State, Backend: s.Backend, NeedsYou: s.Needs > 0, Needs: s.Needs, Questions: s.Questions, Lasting: s.Lasting,
		Workspace: s.Workspace, Project: s.Project, Changed: s.Changed, Reason: s.Reason,
		Ports: convert(s.Ports, func(p policy.Port) Port { return Port(p) }),
		Pulse: convert(s.History, func(p pulse.Point) Point { return Point(p) }),
	}
}

// List returns the lasting sandboxes, the runs, and the work that waits, by name. It wakes none.
func (c *Client) List(ctx context.Context) ([]Sandbox, error) {
	if c.server != nil {
		return c.listThere(ctx)
	}
	const points, workWaits = 20, "its work waits for merge or discard"
	lasting.Sweep(c.host)
	c.Recover(ctx)
	list := convert(lasting.List(ctx, c.host, points), newSandbox)
	for _, r := range work.List(c.host.Machine(ctx)) {
		if i := slices.IndexFunc(list, func(s Sandbox) bool { return s.Name == r.Name }); i >= 0 {
			if r.State != work.Running && list[i].Workspace != string(policy.Copy) {
				list[i].Reason = workWaits
			}
			continue
		}
		s := Sandbox{Name: r.Name, State: control.Stopped, Backend: r.Backend, Workspace: string(r.Mode), Project: string(r.Project), Changed: r.Changed}
		if r.State == work.Running {
			s.State = control.Running
		} else {
			s.Reason = workWaits
		}
		list = append(list, s)
	}
	slices.SortFunc(list, func(a, b Sandbox) int { return strings.Compare(a.Name, b.Name) })
	return list, nil
}
