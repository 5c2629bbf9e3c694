package boot

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/fileinfo"
	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

const (
	cacheDir = "boot"
	// draftPrefix is also that of hostpath.WriteFile.
	draftPrefix = ".new-"
	keptFor     = 7 * 24 * time.Hour
	freeSpace   = "free some space with `hutch prune`, or set HUTCH_HOME to a folder on another disk"
)

// cache has kernels and archives, named for their content, and notes, named for what they were made from.
type cache struct {
	dir       string
	init      *os.File
	initStamp string
	// held keeps Prune away. Starts do not exclude each other: they would write the same bytes.
	held *filelock.Held
}

// note is what came of one source with one init.
type note struct {
	Kernel, Initramfs stored
	Origin            string
	// Watched is the folder of the modules, and Stamp its state then.
	Watched, Stamp string
	Unfit          unfitError
}

type stored struct {
	Name string
	Size int64
}

func openCache(parent string, init *os.File) (*cache, error) {
	info, err := fileinfo.Of(init)
	if err != nil {
		return nil, err
	}
	c := &cache{dir: filepath.Join(parent, cacheDir), init: init, initStamp: stamp(info)}
	if err = os.MkdirAll(c.dir, 0o700); err == nil {
		c.held, err = filelock.Hold(c.dir, filelock.Shared)
	}
	return c, explainFull(err)
}

func (c *cache) close() { c.held.Close() }

func stamp(info fileinfo.Info) string {
	return fmt.Sprint(info.ID, info.Size, info.Modified.UnixNano(), info.Changed.UnixNano())
}

func stampOf(path string) string {
	info, _ := fileinfo.Stat(path) // what is missing has a state too
	return stamp(info)
}

func digest(data []byte) string { return fmt.Sprintf("%.16x", sha256.Sum256(data)) }

// remember calls load only if source, which must say all that its result depends on, is new.
func (c *cache) remember(source string, load func() (parts, error)) (Files, error) {
	path := filepath.Join(c.dir, "note-"+digest([]byte(c.initStamp+" "+source)))
	n, found := c.recall(path)
	if !found {
		var err error
		if n, err = c.make(load); err != nil {
			return Files{}, err
		}
		text, _ := json.Marshal(n)
		_ = hostpath.WriteFile(path, text) // without it, the next start is only slower
	}
	if n.Unfit != "" {
		return Files{}, n.Unfit
	}
	return Files{
		Kernel: filepath.Join(c.dir, n.Kernel.Name), Initramfs: filepath.Join(c.dir, n.Initramfs.Name),
		ID: digest([]byte(n.Kernel.Name + n.Initramfs.Name)), Origin: n.Origin,
	}, nil
}

func (c *cache) recall(path string) (n note, found bool) {
	text, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(text, &n) != nil || !touch(path) {
		return n, false
	}
	return n, n.Unfit != "" || n.Stamp == stampOf(n.Watched) && c.has(n.Kernel) && c.has(n.Initramfs)
}

func (c *cache) has(file stored) bool {
	path := filepath.Join(c.dir, file.Name)
	info, err := os.Stat(path)
	return err == nil && info.Size() == file.Size && touch(path)
}

// touch tells Prune that a file is in use.
func touch(path string) bool { return os.Chtimes(path, time.Time{}, time.Now()) == nil }

func (c *cache) make(load func() (parts, error)) (n note, err error) {
	found, err := load()
	if errors.As(err, &n.Unfit) {
		return n, nil
	} else if err != nil {
		return n, err
	}
	n.Origin, n.Watched, n.Stamp = found.origin, found.watched, stampOf(found.watched)
	archive, err := initramfs(c.init, found.modules)
	if err == nil {
		n.Initramfs, err = c.store("initramfs-", archive)
	}
	if err == nil {
		n.Kernel, err = c.store("kernel-", found.kernel.bootable())
	}
	if err != nil {
		return n, explainFull(fmt.Errorf("write what the machine boots from: %w", err))
	}
	return n, nil
}

func (c *cache) store(prefix string, data []byte) (stored, error) {
	file := stored{prefix + digest(data), int64(len(data))}
	path := filepath.Join(c.dir, file.Name)
	if old, err := hostpath.ReadFile(path, file.Size); err == nil && bytes.Equal(old, data) && touch(path) {
		return file, nil
	}
	return file, hostpath.WriteDurably(path, data)
}

func explainFull(err error) error {
	if disk.IsFull(err) {
		return hint.Wrap(err, freeSpace)
	}
	return err
}

// Prune removes what has not been used for a week, and the drafts of those who were killed. It does nothing during a Prepare.
func Prune(cache string) (removed []string) {
	dir := filepath.Join(cache, cacheDir)
	held, err := filelock.Hold(dir, filelock.Exclusive|filelock.NoWait)
	if err != nil {
		return nil
	}
	defer held.Close()
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		info, err := entry.Info()
		if err == nil && (strings.HasPrefix(entry.Name(), draftPrefix) || time.Since(info.ModTime()) > keptFor) && os.Remove(path) == nil {
			removed = append(removed, path)
		}
	}
	return removed
}
