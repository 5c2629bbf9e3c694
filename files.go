package hutch

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/link"
)

// Files are those of a lasting sandbox, as its commands see them and with their rights, but for /proc. Each method wakes it.
// A relative path starts at the workspace, and ~ is the home. A path is at most 4096 bytes of UTF-8.
// An error may have ReasonNoFile, ReasonPathExists, ReasonDenied, ReasonWrongType, or ReasonTooLarge for a full disk.
type Files struct {
	// User is as in Exec.
	User    string
	sandbox lasting.Sandbox
}

// Files starts nothing.
func (c *Client) Files(name string) Files { return Files{sandbox: c.sandbox(name)} }

// FileInfo describes a file, or what a link leads to. Its text comes from the sandbox.
type FileInfo struct {
	// Path is absolute.
	Path string `json:"path"`
	// Type is "file", "dir" or "other".
	Type string `json:"type"`
	Size int64  `json:"size"`
	// Mode holds the permission bits.
	Mode     uint32    `json:"mode"`
	Modified time.Time `json:"modified"`
	Owner    string    `json:"owner"`
	Group    string    `json:"group"`
	// Link is a link's text.
	Link string `json:"link,omitempty"`
	// Metadata holds up to 4096 bytes of its extended attributes whose names begin with "user.", without that.
	Metadata map[string]string `json:"metadata,omitempty"`
}

// maxListing bounds what a guest may say of files, in bytes.
const maxListing = 64 << 20

func (f Files) do(ctx context.Context, op link.FileOp, content io.Reader) (infos []FileInfo, err error) {
	op.User = f.User
	answer, err := f.sandbox.File(ctx, op, content)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	for lines := json.NewDecoder(io.LimitReader(answer, maxListing)); ; {
		var info link.FileInfo
		if err := lines.Decode(&info); errors.Is(err, io.EOF) {
			return infos, nil
		} else if err != nil {
			return nil, err
		}
		if infos = append(infos, FileInfo(info)); len(infos) > link.MaxEntries {
			return nil, errors.New("the sandbox has described too many files")
		}
	}
}

func (f Files) one(ctx context.Context, op link.FileOp, content io.Reader) (FileInfo, error) {
	infos, err := f.do(ctx, op, content)
	if len(infos) != 1 {
		return FileInfo{}, cmp.Or(err, errors.New("the sandbox did not describe the file"))
	}
	return infos[0], nil
}

// Stat describes one.
func (f Files) Stat(ctx context.Context, path string) (FileInfo, error) {
	return f.one(ctx, link.FileOp{Op: link.FileStat, Path: path}, nil)
}

// List describes what is in a folder, by name, down to depth levels. It fails past 100,000 entries.
func (f Files) List(ctx context.Context, dir string, depth int) ([]FileInfo, error) {
	return f.do(ctx, link.FileOp{Op: link.FileList, Path: dir, Depth: depth}, nil)
}

// Open reads a regular file from an offset on. Revealed secrets are masked in it.
func (f Files) Open(ctx context.Context, path string, offset int64) (io.ReadCloser, error) {
	answer, err := f.sandbox.File(ctx, link.FileOp{Op: link.FileRead, Path: path, User: f.User, Offset: offset}, nil)
	if err != nil {
		return nil, err
	}
	content := bufio.NewReader(answer)
	if _, err := content.Peek(1); errors.Is(err, io.EOF) {
		return io.NopCloser(strings.NewReader("")), answer.Close()
	} else if err != nil {
		answer.Close()
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{content, answer}, nil
}

// WriteOptions say how to write a file.
type WriteOptions struct {
	// Exclusive fails if anything is at the path, and leaves nothing if the write fails.
	Exclusive bool
	// Metadata, unless it is nil, replaces the file's: up to 4096 bytes of UTF-8, with 5 more counted for each key.
	// Where attributes cannot be set, as in a sandbox that root has started, it lasts only until the sandbox stops, and
	// commands do not see it. Outside Linux the error is errors.ErrUnsupported.
	Metadata map[string]string
}

// Write makes or replaces a file, and the folders above it. If content fails within its first MiB, nothing changes.
// It writes in place, so a later failure leaves what had arrived.
func (f Files) Write(ctx context.Context, path string, content io.Reader, options WriteOptions) (FileInfo, error) {
	if content == nil {
		content = strings.NewReader("")
	}
	return f.one(ctx, link.FileOp{Op: link.FileWrite, Path: path, Exclusive: options.Exclusive, Metadata: options.Metadata}, content)
}

// MakeDir makes a folder, which must not exist, and those above it.
func (f Files) MakeDir(ctx context.Context, path string) (FileInfo, error) {
	return f.one(ctx, link.FileOp{Op: link.FileMakeDir, Path: path}, nil)
}

// Move renames a file or a folder, over any file that is there.
func (f Files) Move(ctx context.Context, from, to string) (FileInfo, error) {
	return f.one(ctx, link.FileOp{Op: link.FileMove, Path: from, To: to}, nil)
}

// Remove deletes a file, or a folder with all that is in it. That there is none is no error.
func (f Files) Remove(ctx context.Context, path string) error {
	_, err := f.do(ctx, link.FileOp{Op: link.FileRemove, Path: path}, nil)
	return err
}

// WatchOptions say how to watch a folder.
type WatchOptions struct {
	// Recursive covers up to 16,384 folders beneath it, new ones too. It enters no link.
	Recursive bool
	// Describe fills in each event's Info.
	Describe bool
}

// FileEvent is a change in a watched folder. Its text comes from the sandbox.
type FileEvent struct {
	// Op is "create", "write", "chmod", "remove", or "rename" for the old name of what has moved.
	// The first is always "ready": no change after it is missed.
	Op string `json:"op"`
	// Name is relative to the folder, which itself is ".".
	Name string `json:"name"`
	// Info is nil if the file was no longer there.
	Info *FileInfo `json:"info,omitempty"`
}

// maxEvent bounds what a guest may say of one, in bytes.
const maxEvent = 256 << 10

// Watch yields the changes in a folder until ctx ends, and keeps the sandbox awake. It needs a Linux sandbox, which may have 32 watches.
// What appears in a new folder may be reported twice. An error is the last thing that it yields:
// it has ReasonTooLarge if a limit is passed, or if changes were lost because the caller fell behind.
func (f Files) Watch(ctx context.Context, dir string, options WatchOptions) iter.Seq2[FileEvent, error] {
	return func(yield func(FileEvent, error) bool) {
		answer, err := f.sandbox.File(ctx, link.FileOp{Op: link.FileWatch, Path: dir, User: f.User, Recursive: options.Recursive, Describe: options.Describe}, nil)
		if err != nil {
			yield(FileEvent{}, err)
			return
		}
		defer answer.Close()
		lines := bufio.NewScanner(answer)
		for lines.Buffer(nil, maxEvent); err == nil && lines.Scan(); {
			var event link.FileEvent
			if err = json.Unmarshal(lines.Bytes(), &event); err == nil && !yield(FileEvent{event.Op, event.Name, (*FileInfo)(event.Info)}, nil) {
				return
			}
		}
		if ctx.Err() == nil {
			yield(FileEvent{}, cmp.Or(lines.Err(), err, errors.New("the sandbox has ended the watch")))
		}
	}
}
