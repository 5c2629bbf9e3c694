package snapshot

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hostpath"
)

// Blobs holds files' bytes by id. It is a git directory of hutch's own, which
// borrows what the user's repositories have, and keeps the rest as plain files.
type Blobs struct {
	dir string
	// Git runs in it.
	Git git.Git
}

// OpenBlobs returns the store at dir. program is git.
func OpenBlobs(ctx context.Context, dir, program string) Blobs {
	g := git.Git{Runner: git.Local{Ctx: ctx, Program: program}, Dir: dir, Env: git.Identity("hutch", "hutch@hutch.invalid")}
	return Blobs{dir, g.With("GIT_DIR="+dir, "GIT_WORK_TREE="+filepath.Join(dir, "refs"))}
}

// Create makes the store. borrowed are folders of SHA-1 objects.
func (b Blobs) Create(borrowed []string) error {
	var err error
	for _, name := range []string{"refs", "objects/info", "plain"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(b.dir, name), 0o700))
	}
	return errors.Join(err,
		os.WriteFile(filepath.Join(b.dir, "HEAD"), []byte(git.Symbolic+"refs/heads/none\n"), 0o600),
		os.WriteFile(filepath.Join(b.dir, "objects/info/alternates"), []byte(strings.Join(borrowed, "\n")+"\n"), 0o600))
}

func (b Blobs) path(id string) string { return filepath.Join(b.dir, "plain", id) }

func (b Blobs) has(id string) bool {
	_, err := os.Lstat(b.path(id))
	return id == "" || err == nil
}

// put stores what fill writes, if it has that id.
func (b Blobs) put(id string, fill func(*os.File) error) error {
	draft, err := os.CreateTemp(filepath.Dir(b.path(id)), ".new-*")
	if err != nil {
		return err
	}
	if err = fill(draft); err == nil {
		c := &content{Reader: io.NewSectionReader(draft, 0, 1<<62)}
		var stored State
		if c.info.size, err = draft.Seek(0, io.SeekEnd); err == nil {
			stored, err = c.pass(io.Discard, make([]byte, min(c.info.size+1, 64<<10)))
		}
		if err == nil && stored.ID != id {
			err = errors.New("it changed while it was read")
		}
	}
	if draft.Close(); err == nil {
		return hostpath.Rename(draft.Name(), b.path(id))
	}
	os.Remove(draft.Name())
	return err
}

// Keep stores a file of from, which must have this id.
func (b Blobs) Keep(from Folder, name, id string) error {
	if b.has(id) {
		return nil
	}
	c, err := from.content(name)
	if c == nil {
		return errors.Join(fmt.Errorf("%s is gone", name), err)
	}
	defer c.close()
	if err := b.put(id, func(to *os.File) error {
		if c.reflinkInto(to) {
			return nil
		}
		_, err := io.CopyN(to, c.Reader, c.info.size)
		return err
	}); err != nil {
		return fmt.Errorf("keep %s: %w", name, err)
	}
	return nil
}

// Own stores a borrowed blob, so that it outlasts the user's `git gc`.
func (b Blobs) Own(id string) error {
	if b.has(id) {
		return nil
	}
	return b.put(id, func(to *os.File) error { return b.Git.Stream(nil, to, "cat-file", "blob", id) })
}

// Head returns up to the first MiB of a blob.
func (b Blobs) Head(id string) []byte {
	if id == "" || b.Own(id) != nil {
		return nil
	}
	file, err := os.Open(b.path(id))
	if err != nil {
		return nil
	}
	defer file.Close()
	var data bytes.Buffer
	_, _ = io.CopyN(&data, file, 1<<20)
	return data.Bytes()
}

// Trees returns two trees, of the files before and after changes. Each blob must be kept or borrowed.
func (b Blobs) Trees(changes []Change) ([2]string, error) {
	var entries []git.Change
	var plain strings.Builder
	for _, c := range changes {
		entries = append(entries, git.Change{Path: c.Path, Old: c.Before.Entry(), New: c.After.Entry()})
		for _, id := range []string{c.Before.ID, c.After.ID} {
			if id != "" && b.has(id) {
				plain.WriteString(b.path(id) + "\n")
			}
		}
	}
	if _, err := b.Git.Feed(plain.String(), "-c", "core.compression=1", "hash-object", "-w", "--no-filters", "--stdin-paths"); err != nil {
		return [2]string{}, err
	}
	// Only the holder of the work's lock gets here, so a lock file is a dead one's.
	index := filepath.Join(b.dir, "index")
	os.Remove(index + ".lock")
	return b.Git.SparseTrees(index, entries)
}

// Kept lists the blobs that are plain files.
func (b Blobs) Kept() (ids []string, err error) {
	entries, err := os.ReadDir(filepath.Join(b.dir, "plain"))
	for _, entry := range entries {
		if git.IsID(entry.Name()) {
			ids = append(ids, entry.Name())
		}
	}
	return ids, err
}

// Share gives another store some of those. No sandbox can write either, so they may be hard links.
func (b Blobs) Share(with Blobs, ids []string) error {
	for _, id := range ids {
		if os.Link(b.path(id), with.path(id)) == nil {
			continue
		}
		if err := disk.Clone(filepath.Dir(b.path(id)), filepath.Dir(with.path(id)), id); err != nil {
			return err
		}
	}
	return nil
}
