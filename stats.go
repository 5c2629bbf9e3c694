package hutch

import (
	"context"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/pulse"
)

// Stats is what one sandbox takes, and may take. A stopped one has only the limits that its policy sets.
type Stats struct {
	Sandbox
	Limits  Limits `json:"limits"`
	Boosted bool   `json:"boosted"`
	// Threads and Disk are what counts towards Limits' Pids and Disk.
	Threads int64 `json:"threads"`
	Disk    int64 `json:"disk"`
	// IdleSince is zero while it is in use or at work.
	IdleSince time.Time `json:"idle_since,omitzero"`
	KeeperPID int       `json:"keeper_pid,omitempty"`
}

// Limits are in cores, bytes, and threads. 0 means none.
type Limits struct {
	CPUs   float64 `json:"cpus"`
	Memory int64   `json:"memory"`
	Disk   int64   `json:"disk"`
	Pids   int64   `json:"pids"`
	// EnforcedBy is "cgroup v1", "cgroup v2", or "watcher", which does not enforce CPUs.
	EnforcedBy string `json:"enforced_by,omitempty"`
	// DiskEnforcedBy is "file system" or "watcher".
	DiskEnforcedBy string `json:"disk_enforced_by,omitempty"`
}

// Stats describes a sandbox or a run. It does not wake it.
func (c *Client) Stats(ctx context.Context, name string) (Stats, error) {
	if c.server != nil {
		return ask[Stats](ctx, c, of("GET", name, ""), nil, nil)
	}
	s, err := c.sandbox(name).Status(ctx, control.Request{Points: pulse.Points, Disk: true})
	return Stats{
		Sandbox: newSandbox(s), Boosted: s.Boosted, Threads: s.Threads, Disk: s.Disk, IdleSince: s.IdleSince, KeeperPID: s.KeeperPID,
		Limits: Limits{s.Limits.CPUs, s.Limits.Memory, s.Limits.Disk, s.Limits.Pids, s.EnforcedBy, s.DiskBy},
	}, err
}
