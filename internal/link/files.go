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
	FileWatch   = "watch"
)

// MaxEntries bounds a FileList.
const MaxEntries = 100_000

// MaxMetadata bounds a file's, in bytes of keys, with MetadataPrefix, and values. MaxMetadataKey is what Linux leaves after that prefix.
const (
	MetadataPrefix = "user."
	MaxMetadata    = 4096
	MaxMetadataKey = 255 - len(MetadataPrefix)
)

// FileOp is one thing to do to a path inside, with the rights of a command.
type FileOp struct {
	Op, Path  string
	To, User  string `json:",omitempty"`
	Offset    int64  `json:",omitempty"`
	Depth     int    `json:",omitempty"`
	Exclusive bool   `json:",omitempty"`
	// Metadata is for a write, where nil and empty differ. The rest is for a watch.
	Metadata            map[string]string `json:",omitzero"`
	Recursive, Describe bool              `json:",omitempty"`
}

// FileInfo is one line of JSON. Package hutch documents the fields.
type FileInfo struct {
	Path, Type   string
	Size         int64
	Mode         uint32
	Modified     time.Time
	Owner, Group string
	Link         string            `json:",omitempty"`
	Metadata     map[string]string `json:",omitempty"`
}

// FileEvent is one line of a watch. Package hutch documents the fields.
type FileEvent struct {
	Op, Name string
	Info     *FileInfo `json:",omitempty"`
}

// Pack asks for a file or a folder, without the slashed paths beneath it in Skip.
type Pack struct {
	Path string
	Skip []string `json:",omitempty"`
}
