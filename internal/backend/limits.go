package backend

import (
	"errors"
	"time"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

// Limits cap all the processes of a sandbox together, but for the guest.
type Limits struct {
	CPUs float64
	// NeedCPUs fails a start that cannot enforce CPUs.
	NeedCPUs bool
	// Pids counts threads.
	Memory, Pids int64
	// Disk is the keeper's to enforce. A wall with a disk of its own sizes it by that.
	Disk int64
}

// ErrFixedSize means that limits can be raised so far only by a new start.
var ErrFixedSize = errors.New("its size is fixed while it runs")

// Usage is what a sandbox's processes take at one moment.
type Usage struct {
	// CPU is all the time that they have had.
	CPU               time.Duration
	RSS, VMS, Threads int64
	Processes         []procs.Process
	// Headroom is the memory that is left, where Measure must enforce that limit. Otherwise it is MaxInt64.
	Headroom int64
}

// Hits counts how often each limit has struck.
type Hits = link.Hits

// Governor is a Wall whose Plan had Limits. Its methods are safe for concurrent use.
type Governor interface {
	// EnforcedBy is "cgroup v1", "cgroup v2", an engine's name, or Watcher.
	EnforcedBy() string
	// Resize changes the limits of a running sandbox.
	Resize(Limits) error
	// Measure also enforces what the kernel does not, so it must be called often.
	Measure() Usage
	Hits() Hits
	// FullFolders names the Memory mounts that have no room left.
	FullFolders() []string
	// Freeze stops every process but the guest, or lets them go on. Without Cgroups
	// a process can resume itself with a timer, so the call should be repeated.
	Freeze(frozen bool) error
	Processes() *procs.Table
	// Cgroups are what cgroup.Sweep must be given if this process is killed.
	Cgroups() []string
}

// Watcher means that no cgroup holds a sandbox's limits.
const Watcher = "watcher"

// RootKeeper is a Wall whose root is on a disk that the keeper cannot walk.
type RootKeeper interface {
	// RootBytes is about how much has been written there. It may be called often.
	RootBytes() int64
}

// Saver is a Wall whose memory can be moved to Owner.Saved, where it outlasts this process. Its link waits meanwhile.
type Saver interface {
	// Save is for a frozen sandbox, which stays as it is if that fails. Load brings it back, still frozen. Each does nothing if it has been done.
	Save() error
	Load() error
	IsSaved() bool
	// Resumed means that Start has loaded what another keeper saved. It is frozen, and its guest has had its Setup.
	Resumed() bool
}
