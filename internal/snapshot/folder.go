// Package snapshot copies a project, tells what has changed in the copy, and
// carries such changes into the project. It compares bytes, and so runs none of
// git's filters. No path that it opens may cross a link.
package snapshot

import (
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// State is a file's kind and content. The zero value is no file.
type State struct {
	// Mode holds the permissions, or is fs.ModeSymlink.
	Mode fs.FileMode `json:"mode,omitempty"`
	// ID is the id that git would give the bytes.
	ID string `json:"id,omitempty"`
}

// Entry is the part of a State that git can tell, and that counts as a change.
func (s State) Entry() git.Entry {
	switch {
	case s.ID == "":
		return git.Entry{}
	case s.Mode&fs.ModeSymlink != 0:
		return git.Entry{Mode: git.ModeLink, ID: s.ID}
	case s.Mode&0o100 != 0:
		return git.Entry{Mode: git.ModeExecutable, ID: s.ID}
	}
	return git.Entry{Mode: git.ModeFile, ID: s.ID}
}

// become returns the State of entry, with as much of s's permissions as it allows.
func (s State) become(entry git.Entry) State {
	mode := s.Mode.Perm()
	if mode == 0 {
		mode = 0o644
	}
	switch entry.Mode {
	case "":
		return State{}
	case git.ModeLink:
		mode = fs.ModeSymlink
	case git.ModeExecutable:
		mode |= mode & 0o444 >> 2
	default:
		mode &^= 0o111
	}
	return State{mode, entry.ID}
}

const maxLinkText = 4096

// details is what is needed of a file's status.
type details struct {
	// kind is 0 for a regular file.
	kind, perm fs.FileMode
	exists     bool
	inode      uint64
	// changed and modified are in nanoseconds.
	size, changed, modified int64
}

// content is a regular file's bytes, or a link's text.
type content struct {
	io.Reader
	mode fs.FileMode
	info details
}

func (f Folder) list(name string) ([]fs.DirEntry, error) {
	folder, err := f.folder(name)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return folder.entries(0)
}

// pass reads the content once, writes it to also, and returns its State. buffer may be nil.
func (c *content) pass(also io.Writer, buffer []byte) (State, error) {
	sum := sha1.New()
	sum.Write(append(strconv.AppendInt([]byte("blob "), c.info.size, 10), 0))
	n, err := io.CopyBuffer(io.MultiWriter(sum, also), io.LimitReader(c.Reader, c.info.size), buffer)
	if err == nil && n != c.info.size {
		err = errors.New("it changed while it was read")
	}
	return State{c.mode, hex.EncodeToString(sum.Sum(nil))}, err
}

// State hashes one file, unless it is over limit bytes.
func (f Folder) State(name string, limit int64) (State, error) {
	c, err := f.content(name)
	if c == nil {
		return State{}, err
	}
	defer c.close()
	if c.info.size > limit {
		return State{}, hint.Because(hint.TooLarge, fmt.Errorf("%s is over %d MiB", name, limit>>20),
			"merge with a larger --copy-limit, or move it out of "+f.dir.Name(), name)
	}
	return c.pass(io.Discard, nil)
}

// Head returns up to the first MiB of a file, or a link's text.
func (f Folder) Head(name string) []byte {
	c, _ := f.content(name)
	if c == nil {
		return nil
	}
	defer c.close()
	data, _ := io.ReadAll(io.LimitReader(c, 1<<20))
	return data
}

// InGit reports whether a path is, or is in, a .git on any file system.
func InGit(name string) bool {
	for part := range strings.SplitSeq(hostpath.Fold(name), "/") {
		if part = strings.TrimRight(part, ". "); strings.EqualFold(part, ".git") || strings.EqualFold(part, "git~1") {
			return true
		}
	}
	return false
}
