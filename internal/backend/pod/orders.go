package pod

import (
	"errors"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
)

// ClerkEntry is hutchd's hidden command, the clerk. It reads one Order, and writes one Answer.
// The end of its input calls the Order off.
const ClerkEntry = "__kubernetes"

// ClerkVariable names hutchd, where that is not beside hutch or on PATH.
const ClerkVariable = "HUTCHD_BIN"

// Verb says what an Order is for.
type Verb string

// The Verbs.
const (
	// Start makes, claims or adopts a pod, and answers once it runs. If it fails, it removes what it has made.
	Start Verb = "start"
	// Attach joins the clerk's input and output to the door, after its Answer.
	Attach Verb = "attach"
	// Stop deletes the Ticket's pod, unless a later keeper has it. With no Ticket it deletes the Key's.
	Stop Verb = "stop"
	// Remove deletes the Key's pod and volume.
	Remove Verb = "remove"
)

// Settings are the table [kubernetes] of config.toml.
type Settings struct {
	Namespace, GuestImage, StorageClass, RuntimeClass, PullSecret string
	// Warm is the size of the pool. Reserve is the percentage of its limits that a pod requests.
	Warm, Reserve int
	// Queue is how long a pod may be unschedulable, and Patience how long a whole start may take.
	Queue, Patience time.Duration
}

// Shape is all that a sandbox asks of its pod. A warm one suits any sandbox of its Shape.
type Shape struct {
	Image, Hostname, Home string
	CPUs                  float64
	Memory, Disk          int64
}

// Order is what a keeper asks of the cluster.
type Order struct {
	Version  int
	Verb     Verb
	Settings Settings
	Shape    Shape
	// Name and Key are those of a backend.Owner.
	Name, Key string
	// Lasting asks for a volume. Known means that it has had one, which must not be replaced by an empty one.
	Lasting, Known bool
	// Ticket is the caller's. For Start, its UID names the pod to adopt.
	Ticket Ticket
}

// Ticket is one keeper's hold on a pod. Each that adopts the pod has a higher Turn.
type Ticket struct {
	Pod, UID string
	Turn     int64
}

// Answer is the outcome of an Order, or of a greeting to the door.
type Answer struct {
	Ticket  Ticket
	Adopted bool
	// Superseded means that a later keeper has the pod. Ended says why the pod runs no more.
	Superseded bool
	Ended      string
	// Failure, Reason and Hints are those of an error.
	Failure, Reason string
	Hints           []string
}

// Failed returns the Answer for an error.
func Failed(err error) Answer {
	a := Answer{Failure: err.Error(), Hints: hint.Of(err)}
	if reasoned, is := errors.AsType[*hint.Reasoned](err); is {
		a.Reason = reasoned.Reason
	}
	return a
}

// Err undoes Failed.
func (a Answer) Err() error {
	if a.Failure == "" {
		return nil
	}
	err := errors.New(a.Failure)
	if a.Reason != "" {
		err = hint.WithReason(a.Reason, err)
	}
	return hint.Wrap(err, a.Hints...)
}

// Entry is the hidden command that must call Enter.
const Entry = "__pod"

// The roles that this program has in a pod.
const (
	RoleInstall = "install"
	// RoleDoor is followed by the pod's UID, and by Once if the pod is a run's.
	RoleDoor   = "door"
	RoleAttach = "attach"
	RoleGuest  = "guest"
	Once       = "once"
)

// The places in a pod.
const (
	// ProgramDir is read-only once RoleInstall has put Program there.
	ProgramDir = "/.hutch"
	Program    = ProgramDir + "/hutch"
	// DoorDir is only in the door's container.
	DoorDir   = "/.door"
	Workspace = backend.AliasDir
)

// Temporary are the folders in memory that anyone inside may write.
var Temporary = []string{"/tmp", "/var/tmp", "/dev/shm"}

// silence is how long either end waits for a sign of life before it drops an exec stream.
const silence = 45 * time.Second

// greeting begins each exec stream.
type greeting struct {
	Version int
	Ticket  Ticket
}

// furnishing is what a new guest is told before the link begins.
type furnishing struct {
	User     link.Account
	Hostname string
	// Folders are those of the volume.
	Folders []string
	Links   []link.Symlink
}

// Send sends one of this package's messages.
func Send(channel *link.Channel, message any) error { return channel.Send(link.TypePlan, message) }
