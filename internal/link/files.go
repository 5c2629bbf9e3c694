package link

import "time"

// The Ops of a FileOp.
const (
	FileStat    = "stat"
	FileList    = "list"
	FileRead    = "read"
	FileWrite   = "write"
	FileMakeDir = "mkdir"
	FileMove    = "move"
	FileRemove  = "remove"
)

// MaxEntries bounds a FileList.
const MaxEntries = 100_000

// FileOp is one thing to do to a path inside, with the rights of a command.
type FileOp struct {
	Op, Path  string
	To, User  string `json:",omitempty"`
	Offset    int64  `json:",omitempty"`
	Depth     int    `json:",omitempty"`
	Exclusive bool   `json:",omitempty"`
}

// FileInfo is one line of JSON. Package hutch documents the fields.
type FileInfo struct {
	Path, Type   string
	Size         int64
	Mode         uint32
	Modified     time.Time
	Owner, Group string
	Link         string `json:",omitempty"`
}
