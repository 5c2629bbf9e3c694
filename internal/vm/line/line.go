// Package line is the protocol between a keeper and the init of its virtual machine. It uses the link's frames.
// The keeper's end trusts nothing that it reads.
package line

import (
	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/vm"
)

// Version changes whenever a keeper could misread an init that another version has saved.
const Version = 1

// The frames.
const (
	TypeLink    = link.TypeFirstFree + iota // both: bytes of the link
	TypeFiles                               // init: a request of FUSE; keeper: its reply
	TypeRequest                             // keeper: a Request, when the last has been answered
	TypeAnswer                              // init: an Answer, and one unasked when it has booted
	TypeGone                                // init: the guest has ended, with these last words
)

// The Ops of a Request.
const (
	// Start has the guest build its root from Orders. The link begins with the Answer.
	Start = "start"
	// Limit sets Limits, and Look only answers.
	Limit = "limit"
	Look  = "look"
	// Freeze and Thaw concern every process but the guest.
	Freeze = "freeze"
	Thaw   = "thaw"
	Sync   = "sync"
	// Hush has the init send nothing but Answers until Wake. Meanwhile the line may break, and be replaced.
	Hush = "hush"
	// Wake mixes Seed into the kernel's entropy. With NewLink the guest's link breaks, and another begins.
	Wake = "wake"
	// Stop ends the guest and writes the disk out.
	Stop = "stop"
)

// Request is one thing for the init to do.
type Request struct {
	Op string
	// Time, if it is not 0, sets the clock first. It is in nanoseconds since 1970.
	Time    int64          `json:",omitempty"`
	Orders  *Orders        `json:",omitempty"`
	Limits  backend.Limits `json:",omitzero"`
	Seed    []byte         `json:",omitempty"`
	NewLink bool           `json:",omitempty"`
}

// Answer is the outcome of a Request, and the state of the sandbox.
type Answer struct {
	Failure string `json:",omitempty"`
	// Capped means that a cgroup holds the limits, and CapsCPU that it has the controller for that.
	Capped, CapsCPU bool
	// Catches means that the kernel lets every connection be caught.
	Catches bool
	Hits    link.Hits `json:",omitzero"`
}

// Orders describe a sandbox's file system.
type Orders struct {
	Hostname string
	Mounts   []Mount
	// Alias is that of the backend.Plan.
	Alias []byte
	vm.Layout
	// DataBytes is the size of the data disk, which a copy of a template takes to be larger.
	DataBytes int64
	// Changes names the folder of the data disk that has the changes to this root.
	Changes string
	// Lasting keeps the changes. Virtiofs means that the host's files are not on the line.
	Lasting, Virtiofs bool
	// Cgroup is added by the init.
	Cgroup string `json:",omitempty"`
}

// Mount is a backend.Mount without the host's paths. Its text is []byte because JSON strings would mangle whatever is not UTF-8.
type Mount struct {
	Kind backend.MountKind
	// Name is the Source of a Symlink or a GuestFile.
	Target, Name []byte
	Writable     bool
	Size         int64
}
