package gitpair

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/git"
)

const (
	statusKilled = 128 + 9
	// clockLag is how far a file's time may be behind the clock.
	clockLag = 10 * time.Millisecond
	// lockLife is longer than a git that lives holds one of these.
	lockLife = time.Second
)

// locksOf has the files that each of git's commands locks. A folder stands for all that is in it.
var locksOf = map[string][]string{
	"update-ref":   {"HEAD.lock", "packed-refs.lock", "refs"},
	"symbolic-ref": {"HEAD.lock"},
	"update-index": {"index.lock"},
	"config":       {"config.lock"},
}

// unlocking removes the locks of a git that was killed, which would stop the user's own for good.
// A lock does not name its owner. So it goes only if it was made while that git ran, and then stays as it is.
type unlocking struct {
	git.Runner
	dirs []string
}

func (u unlocking) Run(job git.Job) (int, error) {
	began := time.Now().Add(-clockLag)
	status, err := u.Runner.Run(job)
	i := slices.IndexFunc(job.Args, func(arg string) bool { return locksOf[arg] != nil })
	elsewhere := slices.ContainsFunc(job.Env, func(entry string) bool {
		return strings.HasPrefix(entry, "GIT_INDEX_FILE=") || entry == "GIT_DIR="+plainInside
	})
	if i >= 0 && !elsewhere && (err != nil || status == statusKilled) {
		ended := time.Now()
		for _, dir := range u.dirs {
			removeLocks(dir, locksOf[job.Args[i]], began, ended)
		}
	}
	return status, err
}

// removeLocks reports nothing, since git names a lock that is left.
func removeLocks(dir string, places []string, from, to time.Time) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return
	}
	defer root.Close()
	found := map[string]fs.FileInfo{}
	for _, place := range places {
		_ = fs.WalkDir(root.FS(), place, func(name string, _ fs.DirEntry, _ error) error {
			if info, err := root.Lstat(name); err == nil && strings.HasSuffix(name, ".lock") && !info.ModTime().Before(from) && !info.ModTime().After(to) {
				found[name] = info
			}
			return nil
		})
	}
	if len(found) > 0 {
		time.Sleep(lockLife)
	}
	for name, before := range found {
		if now, err := root.Lstat(name); err == nil && os.SameFile(before, now) && now.ModTime().Equal(before.ModTime()) {
			_ = root.Remove(name)
		}
	}
}
