// Package backend is the contract between a keeper and whatever builds its wall.
// A backend holds no rule about hosts, secrets or git.
package backend

import (
	"context"

	"github.com/hutch/hutch/internal/link"
)

// Backend builds walls of one kind.
type Backend interface {
	// Enforces says which promises this backend can keep.
	Enforces() Promises
	// Caveats lists, for people, where this plan's wall is weaker than they might assume.
	Caveats(plan Plan) []string
	// Start enforces all of plan and starts the guest, or fails leaving nothing behind.
	Start(ctx context.Context, plan Plan) (Wall, error)
}

// Warmer is a Backend that can begin before it has a plan.
type Warmer interface {
	// Warm returns a Backend that is good for one Start, and a function that
	// undoes the beginning if that Start never comes.
	Warm(program string) (warmed Backend, discard func())
}

// Diagnoser is a Backend that can say why it may have failed to start.
type Diagnoser interface {
	Obstacles() []string
	// Circumstances is quick, and changes when an obstacle comes or goes.
	Circumstances() string
}

// Promises are the things that a wall can enforce.
type Promises struct {
	Files     bool `json:"files"`
	Network   bool `json:"network"`
	Secrets   bool `json:"secrets"`
	Limits    bool `json:"limits"`
	OwnKernel bool `json:"own_kernel"`
}

// Wall is a running sandbox.
type Wall interface {
	// Transport reaches the guest. The Wall owns it.
	Transport() link.Transport
	// LastWords returns what a guest that has died said about it. The text is untrusted.
	LastWords() string
	// Close ends the guest and all that it started.
	Close() error
}

// Coverer is a Wall that can add a Hide or a Seal while it runs.
type Coverer interface {
	// Cover does nothing if the target is absent or already covered.
	Cover(mount Mount) error
}

// Linked is a Wall that needs its guest's help. It is given the link before anything else is asked of it.
type Linked interface {
	UseLink(*link.Link)
}

// Lender is a Wall in which another account's files would stay that account's, if the guest were killed.
type Lender interface {
	// Lend comes before a command runs as another account.
	Lend() error
}

// Adoptable is a Wall that runs on when its keeper is killed, for a keeper on any machine to take over.
type Adoptable interface {
	// Instance names it, for a later Plan. Resumed means that it is the Plan's, whose guest has had its Setup.
	Instance() string
	Resumed() bool
	// Superseded is closed once a later keeper has it, a little before the link breaks. Close then does not end it.
	Superseded() <-chan struct{}
	// InReach is false while the link waits for a connection.
	InReach() bool
	// Leave has Close leave it running.
	Leave()
}

// Plan is everything that a backend needs to know.
type Plan struct {
	// Program is the hutch binary, which becomes the guest.
	Program  string
	Hostname string
	// User is who the caller is inside.
	User link.Account
	// Owner is needed only by an Opened or an InPlace.
	Owner Owner
	// LocalPorts are those of localhost that lead to the gate. The guest listens on them.
	LocalPorts []uint16
	// Mounts come parents first.
	Mounts []Mount
	// Limits is zero for a sandbox that has none.
	Limits Limits
	// Most is what a boost could raise them to. Resume asks a Saver for what it has saved, which is otherwise removed.
	Most   Limits
	Resume bool
	// Instance, if set, names the Adoptable that an earlier keeper had.
	Instance string
	// Alias, if set, is the Target of a folder that a machine also shows at AliasDir.
	Alias string
	// Trace, if set, is shown each path that a process is about to use. The process waits for it, and then goes on.
	Trace func(Access)
}

// AliasDir is where a machine of the user's own has the workspace.
const AliasDir = "/workspace"

// Owner is the sandbox that a wall is for.
type Owner struct {
	// Name is for people. Key is fit for a label, and no other sandbox that exists has it.
	Name, Key string
	// Lasting means that what is written to the root should be there at the next start.
	Lasting bool
	// Dir is the backend's own, and lasts as long as the sandbox. Ledger is one folder for all sandboxes.
	Dir, Ledger string
	// Saved is where a lasting sandbox's Saver keeps its memory.
	Saved  string
	Notify func(string)
}

// Access is one use of a path, which is absolute and as it is inside.
type Access struct {
	Path  string
	Write bool
	// Exists reports whether the process has something there.
	Exists func() bool
}

// Mount is one entry of the file system inside. Paths hold no links.
type Mount struct {
	Kind     MountKind
	Source   string
	Target   string
	Writable bool
	// Layer is where an Overlay keeps its changes: in the folders upper and work.
	Layer string
	// Lower names the folders of Source that an Image is made of, the topmost first, with colons between.
	Lower string
	// Size bounds a Memory, if it is not 0.
	Size int64
}

// MountKind says what appears at a Mount's Target.
type MountKind int

// The kinds of Mount.
const (
	// System is a folder of the host's that anyone on it may read.
	System MountKind = iota + 1
	// Tool is an installed program's file or folder.
	Tool
	// Shared is a path of the user's. The backend never creates anything in it.
	Shared
	// Private is a folder that hutch keeps for the sandbox, and may put mount points in.
	Private
	// Overlay is a path of the user's that is copy-on-write. Its changes may be lost.
	Overlay
	// Image is a root that is copy-on-write. A backend adds it for itself.
	Image
	// Memory is an empty folder that lasts as long as the sandbox.
	Memory
	// Symlink is a link whose text is Source.
	Symlink
	// GuestFile shows the file that the guest will write as Source in link.GuestDir.
	GuestFile
	// Hide makes Target empty and read-only.
	Hide
	// Seal makes Target read-only.
	Seal
)

// FromHost reports whether m shows a path of the host.
func (m Mount) FromHost() bool { return m.Kind >= System && m.Kind <= Image }

// IsCover reports whether m takes away from what an earlier mount shows.
func (m Mount) IsCover() bool { return m.Kind == Hide || m.Kind == Seal }
