// Package disks makes the ext4 disks of virtual machines: a read-only root for each image, and an empty one for each sandbox.
//
// It writes the format itself, so it needs no privilege and no program, and owners are right on every system.
// It never reads a disk, which a guest may have written. The tests check what it writes with e2fsck.
package disks

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// rootsDir has a folder for each image. That is the lock too, and holds any draft.
const rootsDir, rootFile = "roots", "root.ext4"

func folderOf(imageID string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(imageID))) }

// Root returns a read-only disk with an image's files, which it makes once. notify may be nil.
func Root(ctx context.Context, cache string, image backend.Unpacked, notify func(string)) (path string, err error) {
	dir := filepath.Join(cache, rootsDir, folderOf(image.ID))
	path = filepath.Join(dir, rootFile)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	held, err := lockFolder(ctx, dir)
	if err != nil {
		return "", err
	}
	defer held.Close()
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if notify != nil {
		notify("making a disk of the image, once")
	}
	if err := makeWhole(path, true, func(file *os.File) error { return fromImage(ctx, file, image) }); err != nil {
		return "", cmp.Or(context.Cause(ctx), explainFull(fmt.Errorf("make a disk of the image: %w", err)))
	}
	return path, nil
}

func fromImage(ctx context.Context, file *os.File, image backend.Unpacked) error {
	if err := image.ReadTar(ctx, func(archive io.Reader) error { return fromTar(file, archive) }); err != nil {
		return err
	}
	return file.Chmod(0o400)
}

func lockFolder(ctx context.Context, dir string) (*filelock.Held, error) {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
		held, err := filelock.Hold(dir, filelock.Exclusive|filelock.NoWait)
		if !errors.Is(err, filelock.ErrHeld) && !errors.Is(err, os.ErrNotExist) {
			return held, err
		}
	}
	return nil, context.Cause(ctx)
}

// makeWhole gives a file its name only once it is filled. The caller is the only one who makes it.
func makeWhole(path string, durably bool, fill func(*os.File) error) error {
	draft := path + ".new"
	_ = os.Remove(draft) // of one who was killed
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(draft)
	if err = fill(file); err == nil && durably {
		err = file.Sync()
	}
	if err = cmp.Or(err, file.Close()); err != nil {
		return err
	}
	return hostpath.Rename(draft, path)
}

func explainFull(err error) error {
	if disk.IsFull(err) {
		return hint.Wrap(err, "free some space with `hutch prune`, or set HUTCH_HOME to a folder on another disk")
	}
	return err
}

// Prune removes the disks of all other images, but for one that is being made.
func Prune(cache string, keptImageIDs []string) (removed []string) {
	entries, _ := os.ReadDir(filepath.Join(cache, rootsDir))
	for _, entry := range entries {
		if slices.ContainsFunc(keptImageIDs, func(id string) bool { return folderOf(id) == entry.Name() }) {
			continue
		}
		dir := filepath.Join(cache, rootsDir, entry.Name())
		held, err := filelock.Hold(dir, filelock.Exclusive|filelock.NoWait)
		if err == nil && os.RemoveAll(dir) == nil {
			removed = append(removed, dir)
		}
		held.Close()
	}
	return removed
}
