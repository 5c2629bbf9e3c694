package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// An ignored folder up to this size is copied, so that `rm -r dist` works. A mount point cannot be removed.
const (
	smallFolderEntries = 500
	smallFolderBytes   = 16 << 20
)

// File is one file as it was at the start.
type File struct {
	Path hostpath.Name `json:"path"`
	State
	// Stamp tells, without reading it, that a file has not changed. It is 0 where it cannot.
	Stamp int64 `json:"stamp,omitempty"`
	// Ignored files count as changed only once git lists them.
	Ignored bool `json:"ignored,omitempty"`
}

func stampOf(info *unix.Stat_t) int64 { return info.Ctim.Nano() ^ int64(info.Ino<<32) ^ info.Size }

// Manifest is a project as it was at the start.
type Manifest struct {
	Files []File `json:"files"`
	// Overlays are the large ignored folders, which were not copied.
	Overlays []hostpath.Name `json:"overlays,omitempty"`
}

// Order says what to take. Paths are relative to the project.
type Order struct {
	// To is an empty folder for the copy, or "" to only record the project.
	From, To string
	Blobs    Blobs
	// Borrowed gives the id of each file that Blobs has without keeping it.
	Borrowed map[string]string
	// Ignored holds files, and folders with a final slash.
	Ignored map[string]bool
	// Withheld are left empty, and Repositories are the folders whose .git gets a mount point.
	Withheld, Repositories []string
	// Limit bounds the bytes that are copied without a reflink.
	Limit int64
}

type taker struct {
	Order
	Manifest
	from, to  Folder
	copied    atomic.Int64
	noReflink atomic.Bool
}

// Take copies a project, or only records it.
func Take(order Order) (Manifest, error) {
	t := &taker{Order: order}
	var err error
	if t.from, err = Open(order.From); err != nil {
		return Manifest{}, err
	}
	defer t.from.Close()
	if t.To != "" {
		if t.to, err = Open(order.To); err != nil {
			return Manifest{}, err
		}
		defer t.to.Close()
	}
	if err := t.walk(".", false); err != nil {
		return Manifest{}, unreadable(err)
	}
	// Each worker gets a run of files, and so mostly folders of its own to lock.
	workers := min(2*runtime.NumCPU(), 16)
	failures, times := make([]error, workers), make([]int64, len(t.Files))
	var copying sync.WaitGroup
	for w := range workers {
		copying.Go(func() {
			buffer := make([]byte, 256<<10)
			for i := len(t.Files) * w / workers; i < len(t.Files)*(w+1)/workers && failures[w] == nil; i++ {
				times[i], failures[w] = t.take(&t.Files[i], buffer)
			}
		})
	}
	copying.Wait()
	// A file that changes again within the clock's tick would keep its stamp.
	for i, changed := range times {
		if age := time.Since(time.Unix(0, changed)); age < 20*time.Millisecond || changed%1e9 == 0 && age < 2*time.Second {
			t.Files[i].Stamp = 0
		}
	}
	t.Files = slices.DeleteFunc(t.Files, func(f File) bool { return f.ID == "" })
	return t.Manifest, unreadable(cmp.Or(failures...))
}

func unreadable(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return hint.Wrap(err, "leave it out with --hide")
	}
	return err
}

func (t *taker) walk(dir string, ignored bool) error {
	entries, err := t.from.list(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		switch isGit := entry.Name() == ".git"; {
		case isGit && !slices.Contains(t.Repositories, dir):
		case isGit || slices.Contains(t.Withheld, name):
			err = t.placeholder(name, entry.IsDir())
		case entry.IsDir():
			err = t.walkFolder(name, ignored && !slices.Contains(t.Repositories, name) || t.ignoredFolder(name))
		case !ignored && !t.Ignored[name] || t.To != "":
			t.Files = append(t.Files, File{Path: hostpath.Name(name), Ignored: ignored || t.Ignored[name]})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *taker) ignoredFolder(name string) bool {
	return t.Ignored[name+"/"] && !slices.Contains(t.Repositories, name)
}

func (t *taker) walkFolder(name string, ignored bool) error {
	if err := t.placeholder(name, true); err != nil {
		return err
	}
	if t.ignoredFolder(name) && !slices.ContainsFunc(t.Repositories, func(repo string) bool { return hostpath.Within(repo, name) }) {
		if t.To == "" {
			return nil
		}
		if entries, bytes := smallFolderEntries, int64(smallFolderBytes); !t.fits(name, &entries, &bytes) {
			t.Overlays = append(t.Overlays, hostpath.Name(name))
			return nil
		}
	}
	return t.walk(name, ignored)
}

// fits is false too for a folder with something unreadable, which an overlay does not mind.
func (t *taker) fits(dir string, entries *int, bytes *int64) bool {
	found, err := t.from.list(dir)
	if *entries -= len(found); err != nil || *entries < 0 {
		return false
	}
	for _, entry := range found {
		name := path.Join(dir, entry.Name())
		info, err := t.from.stat(name)
		if *bytes -= info.Size; err != nil || *bytes < 0 || info.Mode&0o400 == 0 || entry.IsDir() && !t.fits(name, entries, bytes) {
			return false
		}
	}
	return true
}

func (t *taker) placeholder(name string, folder bool) error {
	if t.To == "" {
		return nil
	}
	return t.to.in(name, func(dir int, base string) error {
		if folder {
			return unix.Mkdirat(dir, base, 0o777)
		}
		return unix.Mknodat(dir, base, unix.S_IFREG|0o644, 0)
	})
}

// take fills f in, and returns when the file that it stamped last changed.
func (t *taker) take(f *File, buffer []byte) (int64, error) {
	name := string(f.Path)
	c, err := t.from.content(name)
	if c == nil {
		return 0, err // a socket, or it has just gone
	}
	defer c.close()
	source := t.from
	switch {
	case t.To == "":
		f.State, err = c.pass(io.Discard, buffer)
	case c.file == nil:
		text := t.from.Head(name)
		if err = t.to.in(name, func(dir int, base string) error { return unix.Symlinkat(string(text), dir, base) }); err == nil {
			f.State, err = t.to.State(name, unix.PathMax)
		}
		source = t.to
	default:
		f.State, err = t.copy(c, name, buffer)
		source = t.to
	}
	if err != nil {
		return 0, fmt.Errorf("copy %s: %w", name, err)
	}
	if c.file != nil {
		f.Stamp = stampOf(&c.info)
	}
	if t.Borrowed[name] != f.ID {
		if t.To == "" {
			err = t.count(c.info.Size)
		}
		if err == nil {
			err = t.Blobs.Keep(source, name, f.ID)
		}
	}
	return c.info.Ctim.Nano(), err
}

// copy leaves the new file's details in c.info.
func (t *taker) copy(c *content, name string, buffer []byte) (state State, err error) {
	// Never a hard link, through which the sandbox could write the user's file.
	fd, err := t.to.open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, c.mode)
	if err != nil {
		return state, err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	to := io.Discard
	if t.noReflink.Load() || unix.IoctlFileClone(fd, int(c.file.Fd())) != nil {
		t.noReflink.Store(true)
		if to, err = file, t.count(c.info.Size); err != nil {
			return state, err
		}
	}
	if state, err = c.pass(to, buffer); err != nil {
		return state, err
	}
	// The time stays, so that neither git nor make takes the file for new.
	times := [2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, c.info.Mtim}
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return state, errno
	}
	if err = unix.Fstat(fd, &c.info); err == nil && fs.FileMode(c.info.Mode).Perm() != c.mode {
		err = errors.Join(unix.Fchmod(fd, uint32(c.mode)), unix.Fstat(fd, &c.info)) // the umask took some
	}
	return state, err
}

func (t *taker) count(bytes int64) error {
	if t.copied.Add(bytes) <= t.Limit {
		return nil
	}
	return hint.Because(hint.TooLarge, fmt.Errorf("the project is over the limit of %.3g GiB for a plain copy", float64(t.Limit)/(1<<30)),
		"raise it with --copy-limit 5GiB, or have git ignore the large folders")
}
