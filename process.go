package hutch

import (
	"context"
	"fmt"
	"iter"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
)

// Process is a command in a sandbox, with all that descends from it. Its text may come from the sandbox.
type Process struct {
	ID   int      `json:"id"`
	Args []string `json:"args"`
	// Label is the one that it was started under by Join. PID is its first process's, inside, while it runs.
	Label string `json:"label,omitempty"`
	PID   int    `json:"pid,omitempty"`
	// Service is set for the command of one, which runs beside the sandbox, and cannot be killed or attached to.
	Service string `json:"service,omitempty"`
	// State is "running", "restarting" or "exited".
	State    string `json:"state"`
	Detached bool   `json:"detached"`
	NeedsYou bool   `json:"needs_you"`
	// Started is zero for what an ended Exec has left in the background.
	Started time.Time `json:"started,omitzero"`
	// Ended, Status and Reason are of its last end.
	Ended    time.Time `json:"ended,omitzero"`
	Status   int       `json:"status"`
	Reason   string    `json:"reason,omitempty"`
	Restarts int       `json:"restarts"`
	// Pids counts its processes, and RSS is their memory in bytes.
	Pids int   `json:"pids"`
	RSS  int64 `json:"rss"`
}

// Processes lists a sandbox's commands and services, and the last 50 detached ones that have ended. It does not wake it.
func (c *Client) Processes(ctx context.Context, name string) ([]Process, error) {
	if c.server != nil {
		return ask[[]Process](ctx, c, of("GET", name, "/processes"), nil, nil)
	}
	list, _, err := c.sandbox(name).Processes(ctx)
	return convert(list, func(p control.Process) Process {
		state := "exited"
		if p.Ended.IsZero() {
			state = "running"
		} else if p.Restart {
			state = "restarting"
		}
		return Process{
			ID: p.ID, Args: link.Strings(p.Args), Label: p.Label, PID: p.PID, Service: p.Service, State: state, Detached: p.Detached, NeedsYou: p.NeedsYou, Started: p.Started,
			Ended: p.Ended, Status: p.Status, Reason: p.Reason, Restarts: p.Restarts, Pids: p.Pids, RSS: p.RSS,
		}
	}), err
}

// Kill ends a command and all that descends from it, for good: SIGTERM, and after two seconds SIGKILL.
func (c *Client) Kill(ctx context.Context, name string, id int) error {
	if c.server != nil {
		return c.tell(ctx, of("DELETE", name, fmt.Sprint("/processes/", id)), nil, nil)
	}
	return c.sandbox(name).Kill(ctx, id, 0)
}

// Signal only sends them a signal.
func (c *Client) Signal(ctx context.Context, name string, id int, signal syscall.Signal) error {
	if signal < 1 || signal > 64 {
		return hint.Wrap(fmt.Errorf("there is no signal %d", signal), "`kill -l` lists them")
	}
	if c.server != nil {
		return c.tell(ctx, of("DELETE", name, fmt.Sprint("/processes/", id)), query("signal", int(signal)), nil)
	}
	return c.sandbox(name).Kill(ctx, id, signal)
}

// Output is a piece of what a detached command wrote to its terminal, so its lines end in "\r\n". A service has no terminal.
type Output struct {
	ID   int    `json:"id"`
	Data []byte `json:"data"`
}

// LogFilter picks output.
type LogFilter struct {
	// ID is a command's, or 0 for all.
	ID int
	// Follow waits for more, until the commands or the context end. It waits for a service only if ID names it.
	Follow bool
}

// Logs yields the last 1 to 2 MiB of the output of each detached command, and of a lasting sandbox's services. It does not wake the sandbox.
// An error is the last thing that it yields.
func (c *Client) Logs(ctx context.Context, name string, filter LogFilter) iter.Seq2[Output, error] {
	if c.server != nil {
		return c.logsThere(ctx, name, filter)
	}
	return func(yield func(Output, error) bool) {
		if err := c.sandbox(name).Logs(ctx, filter.ID, filter.Follow, func(id int, data []byte) bool { return yield(Output{id, data}, nil) }); err != nil {
			yield(Output{}, err)
		}
	}
}
