package guest

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
)

// heldBack is how much of a write must have arrived before the old content is dropped.
const heldBack = 1 << 20

var (
	errNotRegular = errors.New("is not a regular file")
	errTooMany    = fmt.Errorf("has over %d entries", link.MaxEntries)
	errFull       = errors.New("is over its limit")
)

// fileOp returns an error that begins with its reason and a space.
func (g *guest) fileOp(channel *link.Channel, op link.FileOp) error {
	err := g.people.as(op.User, func() error { return doFileOp(channel, op) })
	if err == nil {
		return nil
	}
	reason := ""
	switch {
	case errors.Is(err, fs.ErrNotExist):
		reason = hint.NoFile
	case errors.Is(err, fs.ErrExist):
		reason = hint.PathExists
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS), errors.Is(err, syscall.EBUSY):
		reason = hint.Denied
	case disk.IsFull(err), errors.Is(err, errTooMany), errors.Is(err, errFull):
		reason = hint.TooLarge
	case errors.Is(err, errors.ErrUnsupported):
		reason = hint.Unsupported
	case errors.Is(err, errNotRegular), errors.Is(err, syscall.EISDIR), errors.Is(err, syscall.ENOTDIR):
		reason = hint.WrongType
	}
	return fmt.Errorf("%s %w", reason, err)
}

// withoutLinks resolves as much of a path as exists, by the text of each link, and its last part only if follow is set.
// A link in /proc then leads only where its text does, and not to what the guest has open.
func withoutLinks(path string, follow bool) (string, error) {
	dir, name := filepath.Split(strings.TrimRight(path, "/"))
	resolved, err := filepath.EvalSymlinks(path)
	if (err != nil || !follow) && dir != "" && name != "" && name != "." && name != ".." {
		if dir, err = withoutLinks(dir, true); err == nil {
			resolved = filepath.Join(dir, name)
		}
	}
	if err == nil && (strings.HasPrefix(resolved, "/proc/") || strings.HasPrefix(path, "/proc/")) {
		err = fmt.Errorf("%s is in /proc, which only a command can use: %w", path, fs.ErrPermission)
	}
	return resolved, err
}

func doFileOp(channel *link.Channel, op link.FileOp) (err error) {
	out := bufio.NewWriterSize(channel.Writer(link.TypeStdout), chunkSize)
	defer out.Flush()
	d, named := describer{json.NewEncoder(out), ownerNames()}, op.Path
	if op.Path, err = withoutLinks(named, op.Op == link.FileRead || op.Op == link.FileList || op.Op == link.FileWatch || op.Op == link.FileWrite && !op.Exclusive); err != nil {
		return err
	}
	switch op.Op {
	case link.FileStat:
	case link.FileRead:
		return readFile(channel, op)
	case link.FileList:
		return d.list(op.Path, named, max(op.Depth, 1), new(0))
	case link.FileWatch:
		return watchFolder(channel, op, named, d)
	case link.FileWrite:
		if strings.HasSuffix(named, "/") {
			return fmt.Errorf("%s %w", named, errNotRegular)
		}
		err = writeFile(channel.Reader(), op)
	case link.FileMakeDir:
		if err = os.MkdirAll(filepath.Dir(op.Path), 0o777); err == nil {
			err = os.Mkdir(op.Path, 0o777)
		}
	case link.FileMove:
		op.Path, err = move(op.Path, op.To)
		named = op.To
	case link.FileRemove:
		return os.RemoveAll(op.Path)
	default:
		return fmt.Errorf("unknown operation %q", op.Op)
	}
	if err != nil {
		return err
	}
	return d.describe(op.Path, named)
}

func move(from, to string) (string, error) {
	to, err := withoutLinks(to, false)
	if err == nil {
		_, err = os.Lstat(from)
	}
	if err != nil {
		return "", err
	}
	return to, cmp.Or(os.MkdirAll(filepath.Dir(to), 0o777), os.Rename(from, to))
}

// openRegular never waits at a FIFO, and never opens the guest's own memory.
func openRegular(path string, flag int) (*os.File, error) {
	file, err := os.OpenFile(path, flag|syscall.O_NONBLOCK|noFollow, 0o666)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || isProcessFile(file) {
		file.Close()
		return nil, fmt.Errorf("%s %w", path, errNotRegular)
	}
	return file, nil
}

func readFile(channel *link.Channel, op link.FileOp) error {
	file, err := openRegular(op.Path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	go closeWithKeeper(channel)
	_, err = io.Copy(channel.Writer(link.TypeStdout), io.NewSectionReader(file, op.Offset, math.MaxInt64-op.Offset))
	return err
}

// writeFile works in place, so that links, modes and watchers see an ordinary write.
func writeFile(content io.Reader, op link.FileOp) error {
	first, err := io.ReadAll(io.LimitReader(content, heldBack))
	if err = cmp.Or(err, os.MkdirAll(filepath.Dir(op.Path), 0o777)); err != nil {
		return err
	}
	flag := os.O_WRONLY | os.O_CREATE
	if op.Exclusive {
		flag |= os.O_EXCL
	}
	_, absence := os.Lstat(op.Path)
	file, err := openRegular(op.Path, flag)
	if err != nil {
		return err
	}
	if op.Metadata != nil { // first, so that a refusal keeps the content
		err = setMetadata(file, op.Metadata)
	}
	undo := op.Exclusive || err != nil && errors.Is(absence, fs.ErrNotExist)
	if err == nil {
		err = file.Truncate(0)
	}
	if err == nil {
		_, err = io.Copy(file, io.MultiReader(bytes.NewReader(first), content))
	}
	if err = cmp.Or(err, file.Close()); err != nil && undo {
		_ = os.Remove(op.Path)
	}
	return err
}

type describer struct {
	out   *json.Encoder
	names func(fs.FileInfo) (owner, group string)
}

func (d describer) describe(path, named string) error {
	entry, err := d.entry(path, named)
	if err != nil {
		return err
	}
	return d.out.Encode(entry)
}

// entry gives it the name that it was asked by.
func (d describer) entry(path, named string) (*link.FileInfo, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	entry := &link.FileInfo{Path: filepath.Clean(named), Type: "other"}
	if info.Mode()&fs.ModeSymlink != 0 {
		entry.Link, _ = os.Readlink(path)
		if target, err := os.Stat(path); err == nil {
			info = target
			path, _ = filepath.EvalSymlinks(path)
		}
	}
	if info.IsDir() {
		entry.Type = "dir"
	} else if info.Mode().IsRegular() {
		entry.Type = "file"
	}
	entry.Size, entry.Mode, entry.Modified = info.Size(), uint32(info.Mode().Perm()), info.ModTime().UTC()
	entry.Owner, entry.Group = d.names(info)
	entry.Metadata = metadataOf(path)
	return entry, nil
}

func byName(a, b fs.DirEntry) int { return cmp.Compare(a.Name(), b.Name()) }

// eachEntry reads a folder in pieces, since the whole may not fit in memory, until take returns false.
func eachEntry(dir string, take func(fs.DirEntry) bool) error {
	folder, err := os.Open(dir + "/.") // which fails for a FIFO, and does not wait
	if err != nil {
		return &fs.PathError{Op: "open", Path: dir, Err: errors.Unwrap(err)}
	}
	defer folder.Close()
	for {
		entries, err := folder.ReadDir(1024)
		slices.SortFunc(entries, byName)
		for _, entry := range entries {
			if !take(entry) {
				return nil
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// list enters no link below dir, and passes over what it cannot read there.
func (d describer) list(dir, named string, depth int, count *int) error {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return cmp.Or(err, fmt.Errorf("%s: %w", dir, syscall.ENOTDIR))
	}
	var entries []fs.DirEntry
	err := eachEntry(dir, func(entry fs.DirEntry) bool {
		entries = append(entries, entry)
		*count++
		return *count <= link.MaxEntries
	})
	if *count > link.MaxEntries {
		return fmt.Errorf("the folder %w", errTooMany)
	}
	slices.SortFunc(entries, byName)
	for _, entry := range entries {
		path, named := filepath.Join(dir, entry.Name()), filepath.Join(named, entry.Name())
		if d.describe(path, named) != nil || !entry.IsDir() || depth == 1 || path == "/proc" {
			continue
		}
		if err := d.list(path, named, depth-1, count); errors.Is(err, errTooMany) {
			return err
		}
	}
	return err
}
