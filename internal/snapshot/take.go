package snapshot

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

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

func (d details) stamp() int64 { return d.changed ^ int64(d.inode<<32) ^ d.size }

// Manifest is a project as it was at the start.
type Manifest struct {
	Files []File `json:"files"`
	// Overlays are the large ignored folders, which were not copied.
	Overlays []hostpath.Name `json:"overlays,omitempty"`
	// Unrecorded are the ignored files and folders of a project that was only recorded.
	// Should git list them later, they are still not new.
	Unrecorded []hostpath.Name `json:"unrecorded,omitempty"`
}

// Order says what to take. Paths are relative to the project.
type Order struct {
	// To is an empty folder for the copy, or "" to only record the project.
	From, To string
	Blobs    Blobs
	// Borrowed gives the id of each file that Blobs has without keeping it.
	Borrowed map[string]string
	// Ignored returns files, and folders with a final slash. It is called at most
	// once, for the first path that is not Borrowed: git ignores none of those.
	Ignored func() (map[string]bool, error)
	// Withheld are left empty, and Repositories are the folders whose .git gets a mount point.
	Withheld, Repositories []string
	// Limit bounds the bytes that are copied without a reflink.
	Limit int64
}

type taker struct {
	Order
	Manifest
	from, to Folder
	// tracked holds the folders that have a Borrowed file.
	tracked map[string]bool
	ignored func() (map[string]bool, error)

	// The walk hands out each folder's files, so that workers seldom want the same lock in the kernel.
	batches   []*batch
	queue     chan *batch
	copied    atomic.Int64
	noReflink atomic.Bool
}

// batch is some files of one folder, when each last changed, and how copying them went.
type batch struct {
	dir   string
	files []File
	times []int64
	err   error
}

// Take copies a project, or only records it.
func Take(order Order) (Manifest, error) {
	t := &taker{Order: order, tracked: map[string]bool{}, ignored: sync.OnceValues(order.Ignored), queue: make(chan *batch, 1024)}
	for name := range order.Borrowed {
		for end := strings.LastIndexByte(name, '/'); end > 0 && !t.tracked[name[:end]]; end = strings.LastIndexByte(name[:end], '/') {
			t.tracked[name[:end]] = true
		}
	}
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
	var copying sync.WaitGroup
	for range min(runtime.NumCPU(), 16) {
		copying.Go(func() {
			buffer := make([]byte, 256<<10)
			for b := range t.queue {
				b.err = t.takeBatch(b, buffer)
			}
		})
	}
	err = t.walk(".", false)
	close(t.queue)
	copying.Wait()
	now := time.Now()
	for _, b := range t.batches {
		err = cmp.Or(err, b.err)
		for i, changed := range b.times {
			// A file that changes again within the clock's tick would keep its stamp.
			if age := now.Sub(time.Unix(0, changed)); age < 20*time.Millisecond || changed%1e9 == 0 && age < 2*time.Second {
				b.files[i].Stamp = 0
			}
			if b.files[i].ID != "" {
				t.Files = append(t.Files, b.files[i])
			}
		}
	}
	return t.Manifest, unreadable(err)
}

func unreadable(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return hint.Wrap(err, "leave it out with --hide")
	}
	return err
}

func (t *taker) walk(dir string, inIgnored bool) error {
	entries, err := t.from.list(dir)
	if err != nil {
		return err
	}
	var files []File
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		ignored := false
		switch isGit := hostpath.Same(entry.Name(), ".git"); {
		case !hostpath.Plain(entry.Name()): // nothing could open it by that name
		case isGit && !names(t.Repositories, dir):
		case isGit || names(t.Withheld, name):
			err = t.placeholder(name, entry.IsDir())
		case entry.IsDir():
			err = t.walkFolder(name, inIgnored)
		default:
			if ignored, err = t.isIgnored(name, false); !ignored && !inIgnored || t.To != "" {
				files = append(files, File{Path: hostpath.Name(name), Ignored: ignored || inIgnored})
			} else {
				t.Unrecorded = append(t.Unrecorded, hostpath.Name(name))
			}
		}
		if err != nil {
			return err
		}
	}
	for some := range slices.Chunk(files, 256) {
		b := &batch{dir: dir, files: some}
		t.batches = append(t.batches, b)
		t.queue <- b
	}
	return nil
}

// names reports whether paths has name, in any spelling.
func names(paths []string, name string) bool {
	return slices.ContainsFunc(paths, func(other string) bool { return hostpath.Same(other, name) })
}

func (t *taker) isIgnored(name string, folder bool) (bool, error) {
	if t.Borrowed[name] != "" && !folder || folder && (t.tracked[name] || names(t.Repositories, name)) {
		return false, nil
	}
	if folder {
		name += "/"
	}
	ignored, err := t.ignored()
	return ignored[name], err
}

func (t *taker) walkFolder(name string, inIgnored bool) error {
	ignored, err := t.isIgnored(name, true)
	if err = cmp.Or(err, t.placeholder(name, true)); err != nil {
		return err
	}
	if ignored && !slices.ContainsFunc(t.Repositories, func(repo string) bool { return hostpath.Within(repo, name) }) {
		if t.To == "" {
			t.Unrecorded = append(t.Unrecorded, hostpath.Name(name))
			return nil
		}
		if entries, bytes := smallFolderEntries, int64(smallFolderBytes); !t.fits(name, &entries, &bytes) {
			t.Overlays = append(t.Overlays, hostpath.Name(name))
			return nil
		}
	}
	return t.walk(name, ignored || inIgnored && !names(t.Repositories, name))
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
		if *bytes -= info.size; err != nil || *bytes < 0 || info.perm&0o400 == 0 || entry.IsDir() && !t.fits(name, entries, bytes) {
			return false
		}
	}
	return true
}

func (t *taker) placeholder(name string, folder bool) error {
	if t.To == "" {
		return nil
	}
	if folder {
		return t.to.mkdir(name)
	}
	return t.to.makeEmpty(name)
}
