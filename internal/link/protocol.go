package link

import "github.com/hutch/hutch/internal/spawn"

// Version changes whenever a keeper and a guest of different versions could
// misread each other.
const Version = spawn.LinkVersion

// Type says what a frame holds. The values are on the wire: only append.
type Type byte

// The first frame of a stream says what the stream is for.
const (
	TypeDone   Type = iota + 1 // a request succeeded
	TypeFailed                 // it did not; the payload is the reason

	TypeSetup    // keeper: a Setup
	TypeShutdown // keeper: end every process, and hand over the last connections
	TypeConnect  // guest: a Destination, then the connection's own bytes

	TypeExec        // keeper: an Exec; the frames below follow on its stream
	TypeInput       // keeper: bytes for stdin; none means end of input
	TypeInputTaken  // guest: ready for the next TypeInput
	TypeSignal      // keeper: a Signal
	TypeResize      // keeper: a WindowSize
	TypeCloseOutput // keeper: nobody reads the output whose Type is the payload
	TypeStdout      // guest: bytes
	TypeStderr      // guest: bytes
	TypeTerminal    // guest: bytes
	TypeStopped     // guest: the process was suspended
	TypeExit        // guest: an Exit, after all output

	TypePlan // a backend to its own set-up code, before the link starts

	TypeStarted   // guest: the process's id, before any output
	TypeThreads   // keeper: the soft RLIMIT_NPROC for every process, now and later
	TypeDial      // keeper: a port of localhost; after the reply, the connection's own bytes
	TypePack      // keeper: a Pack; the guest sends an archive of it as TypeStdout, then replies
	TypeUnpack    // keeper: an Unpack, then an archive as TypeInput; the guest replies
	TypeFile      // keeper: a File, to write again
	TypeWatch     // keeper: how often to look for listeners; the two frames below follow until it closes the stream
	TypeListening // guest: the ports that processes listen on, when they change
	TypeBrowse    // guest: a URL that a process has written to BrowseFIFO
	TypeLook      // keeper: a Look; the guest answers with a Seen, as TypeDone
	TypeGated     // keeper: a Gated, in the place of the last
	TypeFileOp    // keeper: a FileOp, and content as TypeInput; the guest sends content or FileInfos as TypeStdout, then replies

	// TypeFirstFree and above are for protocols that carry these frames among their own.
	TypeFirstFree Type = 128
)

// GuestDir is where the guest keeps the files of a Setup.
const GuestDir = "/run/hutch"

// BrowseFIFO, among the guest's files, takes one URL on each line, for the user's browser.
const BrowseFIFO = "browse"

// Setup gives a new guest its identity.
type Setup struct {
	Version int
	Files   []File
	// LocalPorts are the ports of localhost that lead to the gate.
	LocalPorts []uint16
	// Gentle gives processes a moment to clean up if the link breaks, as git must for its lock files.
	Gentle bool
	// Browse asks for BrowseFIFO.
	Browse bool `json:",omitempty"`
	// Streamed means that the keeper takes no descriptors.
	Streamed bool `json:",omitempty"`
	// Threads is a first TypeThreads, if it is not 0.
	Threads int64 `json:",omitempty"`
	// Account is added to an image's /etc/passwd, unless that has its id. Commands run as it, or else as RunAs.
	Account *Account `json:",omitempty"`
	RunAs   string   `json:",omitempty"`
	// Made means that Account takes the place of any with its name or id, and that there is a root beside it, image or not.
	Made bool `json:",omitempty"`
	// Links are put in an image where that is possible.
	Links []Symlink `json:",omitempty"`
	Gated Gated     `json:",omitzero"`
}

// Account is a line of /etc/passwd.
type Account struct {
	UID, GID          int
	Name, Home, Shell string `json:",omitempty"`
}

// Symlink is a link with a text, at a path.
type Symlink struct{ Text, At string }

// Gated is for a guest that cannot catch every connection.
type Gated struct {
	// Ports are those that the policy may allow.
	Ports []uint16 `json:",omitempty"`
	// Hosts, as host or *.host, are all that the gate wants to see where the network is another's.
	Hosts []string `json:",omitempty"`
}

// Look asks what a keeper that does not share the guest's kernel cannot see for itself. Any part may be left out.
type Look struct {
	// Read names a file of /proc/PID, and Signal is sent to each of PIDs. Without PIDs, all are read.
	PIDs   []int  `json:",omitempty"`
	Read   string `json:",omitempty"`
	Signal *int   `json:",omitempty"`
	// Space lists folders, and Covered is a path that should be a mount.
	Space   []string `json:",omitempty"`
	Covered []byte   `json:",omitempty"`
	Hits    bool     `json:",omitempty"`
	// Weigh lists folders to walk.
	Weigh []string `json:",omitempty"`
}

// Seen answers a Look.
type Seen struct {
	Files map[int][]byte `json:",omitempty"`
	Space []Space        `json:",omitempty"`
	// Covered is true of a mount, and false of anything else or nothing.
	Covered bool `json:",omitempty"`
	Hits    Hits `json:",omitzero"`
	// Weight is the bytes in all of Weigh.
	Weight int64 `json:",omitempty"`
}

// Hits counts how often each limit has struck.
type Hits struct{ Memory, Pids int64 }

// Space is a file system's, in bytes.
type Space struct {
	Used, Free int64
	// Known is false if it could not be read.
	Known bool
}

// File is written to GuestDir as Head, then the file inside at Body, then Tail.
// Large parts that never change are thus copied by the kernel, not sent.
type File struct {
	Name string
	Head []byte
	Body string `json:",omitempty"`
	Tail []byte `json:",omitempty"`
	// Sealed leaves it only where the backend has mounted it, read-only.
	Sealed, Executable bool `json:",omitempty"`
}

// Exec starts a process. Its text is []byte because JSON strings would mangle
// whatever is not UTF-8.
type Exec struct {
	Args, Env [][]byte
	Dir       []byte
	// User is NAME or UID, with :GROUP if need be. "" is the sandbox's own.
	User string `json:",omitempty"`
	// MergeStderr gives stdout and stderr one pipe, which keeps their order.
	MergeStderr bool
	Terminal    *Terminal
	// NoInput stands for a first TypeInput with no bytes.
	NoInput bool `json:",omitempty"`
	// Mark is not 0 in a lasting sandbox, where what a command leaves running goes on. Every
	// descendant inherits it as its soft RLIMIT_LOCKS, which Linux keeps but does not use, or elsewhere as MarkVariable.
	Mark int64 `json:",omitempty"`
	// Detached means that no user's shell stands behind its terminal.
	Detached bool     `json:",omitempty"`
	Rlimits  []Rlimit `json:",omitempty"`
	// Adopt starts nothing, but joins the detached command with this Mark, which an earlier keeper has started.
	Adopt bool `json:",omitempty"`
}

// MarkVariable carries an Exec's Mark on macOS and Windows.
const MarkVariable = "HUTCH_MARK"

// Rlimit is both the soft and the hard limit on a resource of setrlimit(2).
type Rlimit struct {
	Resource int
	Value    int64
}

// Unpack says where an archive of something named Name goes, as cp(1) would put it.
type Unpack struct{ To, Name string }

// Terminal asks for a pty.
type Terminal struct {
	WindowSize
	// Streams says which of stdin, stdout and stderr are the pty.
	Streams [3]bool
	// Cooked means that the user's own terminal echoes and edits lines.
	Cooked bool
}

// WindowSize is a terminal's size in characters.
type WindowSize struct{ Rows, Cols uint16 }

// Signal goes to a process, or to its whole group as a terminal would send it.
type Signal struct {
	// Number is Linux's, whatever system each end runs on.
	Number int
	Group  bool
}

// Exit is how a process ended, as a shell would report it.
type Exit struct {
	Status   int
	Signaled bool `json:",omitempty"`
	// CPUSeconds tells RLIMIT_CPU's SIGKILL from another.
	CPUSeconds float64 `json:",omitempty"`
	// PeakRSS is that of its largest process, in bytes.
	PeakRSS int64 `json:",omitempty"`
	// Hits is what a Look would have seen then, where the guest has them. Alone means that no process is left.
	Hits  *Hits `json:",omitempty"`
	Alone bool  `json:",omitempty"`
	// Failure says why the process could not start.
	Failure string `json:",omitempty"`
}

// Destination is where a connection inside was headed. The gate parses Host.
type Destination struct {
	Host string
	Port uint16
}

// Bytes converts text for an Exec.
func Bytes(texts []string) [][]byte {
	out := make([][]byte, len(texts))
	for i, text := range texts {
		out[i] = []byte(text)
	}
	return out
}

// Strings undoes Bytes.
func Strings(raw [][]byte) []string {
	out := make([]string, len(raw))
	for i, text := range raw {
		out[i] = string(text)
	}
	return out
}
