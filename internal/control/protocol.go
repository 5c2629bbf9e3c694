// Package control is how commands talk to a keeper, over its private socket.
// A connection carries one Request. Keepers outlive an upgrade, so fields are only ever added.
package control

import (
	"encoding/json"
	"time"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/pulse"
	"github.com/hutch/hutch/internal/review"
	"github.com/hutch/hutch/internal/store"
)

// Version changes if an older keeper could misread a Request. Stop works across versions.
const Version = 1

// The frames that are not the link's own.
const (
	typeRequest = link.TypeFirstFree + iota
	// TypeNotice is text for a person.
	TypeNotice
	// TypeResult is a piece of a JSON document.
	TypeResult
	// typeAnswer ends the answer with a failure, or with nothing. For the Ops that stream, the link's frames follow.
	typeAnswer
	// TypeAlert is a notice that cannot wait for a command's end.
	TypeAlert
	// TypeLeave ends an OpJoin. The keeper answers with an Ending, as TypeResult.
	TypeLeave
)

// Op is what a Request asks.
type Op string

// The Ops, with the fields that each reads and its result.
const (
	OpStatus    Op = "status"    // Points, Disk: a Status
	OpProcesses Op = "processes" // []Process
	OpHeap      Op = "heap"      // a profile, as []byte
	OpDiff      Op = "diff"      // a work.Diff
	OpExplain   Op = "explain"   // a keeper.Explanation, or with Path a keeper.PathVerdict
	OpStop      Op = "stop"      // Why
	OpWake      Op = "wake"
	OpSleep     Op = "sleep"   // IfIdle
	OpHold      Op = "hold"    // sleep, and do not wake until the connection closes
	OpSet       Op = "set"     // Policy: whether it could be applied without a new start
	OpReload    Op = "reload"  // read the vault again
	OpAmend     Op = "amend"   // Policy: rules to add
	OpDecline   Op = "decline" // Name: the rule that a question wants
	OpBoost     Op = "boost"
	OpCancel    Op = "cancel" // Name: a plan's task, or "" for all
	OpKill      Op = "kill"   // ID, Signal
	OpStart     Op = "start"  // Process: a Started
	OpExec      Op = "exec"   // Process, User, Link; streams, with an Ending before the exit
	OpAttach    Op = "attach" // ID or else Process, and Link; streams
	OpPack      Op = "pack"   // Path; streams
	OpUnpack    Op = "unpack" // Path, Name; streams
	OpJoin      Op = "join"   // ID or Name, Process, User, Link, Alone, InputOnly, Secrets: a Started; streams
	OpFile      Op = "file"   // File; streams
	OpDial      Op = "dial"   // Port; then the connection's own bytes
)

// Request is the first frame of a connection.
type Request struct {
	Version int
	Op      Op
	Process *store.Process `json:",omitempty"`
	// Link says how a command's streams are arranged.
	Link       *link.Exec   `json:",omitempty"`
	Policy     *Policy      `json:",omitempty"`
	User       string       `json:",omitempty"`
	ID, Signal int          `json:",omitempty"`
	Points     int          `json:",omitempty"`
	Disk       bool         `json:",omitempty"`
	IfIdle     bool         `json:",omitempty"`
	Why        string       `json:",omitempty"`
	Path, Name string       `json:",omitempty"`
	Alone      bool         `json:",omitempty"`
	OwnOnly    bool         `json:",omitempty"`
	InputOnly  bool         `json:",omitempty"`
	Secrets    []string     `json:",omitempty"`
	File       *link.FileOp `json:",omitempty"`
	Port       uint16       `json:",omitempty"`
}

// Policy hides its fields from package json, which would study them at every command's start.
type Policy policy.Policy

// MarshalJSON implements json.Marshaler.
func (p *Policy) MarshalJSON() ([]byte, error) { return json.Marshal((*policy.Policy)(p)) }

// UnmarshalJSON implements json.Unmarshaler.
func (p *Policy) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, (*policy.Policy)(p)) }

// The states of a sandbox.
const (
	Running = "running"
	Asleep  = "asleep"
	Stopped = "stopped"
)

// Status describes a sandbox. Package hutch documents the fields.
type Status struct {
	Name, State, Backend, Workspace, Project, Reason string
	Lasting, Boosted                                 bool
	Changed                                          time.Time
	// IdleSince is zero while it is busy.
	IdleSince        time.Time
	Needs, KeeperPID int
	Ports            []policy.Port
	Questions        []string

	Limits             policy.Limits
	EnforcedBy, DiskBy string
	Threads, Disk      int64
	History            pulse.History
}

// Process is a command, or what one has left running.
type Process struct {
	store.Process
	PID, Pids int
	RSS       int64
	NeedsYou  bool
}

// Started is a detached command's id, or else why it could not start.
type Started struct {
	ID   int
	Exit link.Exit
	// The rest is for OpJoin. Package hutch documents the fields.
	PID int      `json:",omitempty"`
	New bool     `json:",omitempty"`
	Env []string `json:",omitempty"`
}

// Refusal counts like refusals of the gate. Package hutch documents the fields.
type Refusal struct {
	Host   string `json:"host"`
	Port   int    `json:"port"`
	Rule   string `json:"rule"`
	Reason string `json:"reason"`
	Remedy string `json:"remedy,omitempty"`
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	Count  int    `json:"count"`
}

// Ending is what there is to say of a command, beside its status.
type Ending struct {
	TimedOut bool          `json:",omitempty"`
	Limit    string        `json:",omitempty"`
	Refusals []Refusal     `json:",omitempty"`
	Flags    []review.Flag `json:",omitempty"`
	// Failure is why the sandbox ended under the command.
	Failure string `json:",omitempty"`
}
