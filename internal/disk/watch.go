// Package disk holds a sandbox to its disk limit: with a file system of that
// size where root can mount one, and otherwise by watching. It also clones a sandbox's folders.
package disk

import (
	"maps"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/fileinfo"
)

// MinImage is the smallest file system that is worth making.
const MinImage = 16 << 20

// slack is how much a sandbox that is over its limit may still write, so that it can clean up.
const slack = 256 << 10

// Watcher measures what a sandbox has on disk. It walks no folder until the
// disk's free space has fallen enough to matter. It is not safe for concurrent use.
type Watcher struct {
	// Own folders count whole. In Shared ones, only the files that have changed Since.
	Own, Shared []string
	Since       time.Time
	// Unlinked returns the bytes of deleted files that are still open on some devices.
	Unlinked func(devices []uint64) int64

	// volumes has one folder on each device.
	volumes map[uint64]string
	// fallen adds up every fall of the free space, and unwalked those since the last walk.
	free, fallen, unwalked int64
	// mostFree is the most that has been free. least is the least that it has used since it last struck.
	mostFree, used, least int64
	walked                bool
}

// Begin notes the free space. It must come before the sandbox can write.
func (w *Watcher) Begin() {
	w.volumes = map[uint64]string{}
	for _, dir := range slices.Concat(w.Own, w.Shared) {
		if info, err := fileinfo.Stat(dir); err == nil {
			w.volumes[info.ID.Device] = dir
		}
	}
	w.free = w.freeNow()
	w.mostFree = w.free
}

func (w *Watcher) freeNow() (free int64) {
	for _, dir := range w.volumes {
		free += Free(dir)
	}
	return free
}

// Check reports whether the sandbox is over limit and has grown, and about how much room it has left.
func (w *Watcher) Check(limit int64) (over bool, left int64) {
	free := w.freeNow()
	fall := max(w.free-free, 0)
	w.free, w.fallen, w.unwalked = free, w.fallen+fall, w.unwalked+fall
	w.mostFree = max(w.mostFree, free)
	allowance := max(limit-w.used, slack)
	if !w.walked {
		allowance = max(limit/64, slack) // its own folders may be nearly full already
	}
	if w.unwalked > allowance {
		used, recent := w.walk()
		if !w.walked {
			w.least = used - recent
		}
		w.used, w.walked, w.unwalked = used, true, 0
		if over = used > limit && used > w.least+slack/2; over || used < w.least {
			w.least = used
		}
	}
	return over, max(limit-w.used-w.unwalked, 0)
}

// Used returns what the last walk found.
func (w *Watcher) Used() int64 { return w.used }

// Peek walks the folders, and returns what they hold.
func (w Watcher) Peek() int64 {
	used, _ := w.walk()
	return used
}

// walk also returns how much of that has changed Since.
func (w *Watcher) walk() (used, recent int64) {
	var own, shared tally
	for t, dirs := range map[*tally][]string{&own: w.Own, &shared: w.Shared} {
		t.since, t.seen = w.Since.UnixNano(), map[[2]uint64]bool{}
		for _, dir := range dirs {
			t.addTree(dir)
		}
	}
	// A large file that was only touched has taken no space.
	elsewhere := min(shared.recent+w.Unlinked(slices.Collect(maps.Keys(w.volumes))), w.fallen)
	if used, recent = own.all+elsewhere, own.recent+elsewhere; own.blind || shared.blind {
		return max(used, w.mostFree-w.free), max(recent, w.mostFree-w.free)
	}
	return used, recent
}

const maxDepth = 512

type tally struct {
	all, recent, since int64
	seen               map[[2]uint64]bool
	// blind means that a folder could not be read, and may hide anything.
	blind bool
}
