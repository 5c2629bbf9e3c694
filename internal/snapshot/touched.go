package snapshot

import (
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hostpath"
)

// Now is the time that a file would be stamped with now.
func Now() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now)
	return now.Nano()
}

// Touched returns the files and each .git that have changed since a time from Now.
// It looks at no more than budget entries: those in hidden folders first, where
// settings live, then the shallowest. It does not enter the folders named in skip.
func (f Folder) Touched(since int64, budget int, skip []string) (touched []Change) {
	for pending := []string{"."}; len(pending) > 0 && budget > 0; {
		dir := pending[0]
		pending = pending[1:]
		fd, err := f.open(dir, unix.O_RDONLY|unix.O_DIRECTORY, 0)
		if err != nil {
			continue
		}
		folder := os.NewFile(uintptr(fd), dir)
		entries, _ := folder.ReadDir(budget)
		budget -= len(entries) + folderCost
		for _, entry := range entries {
			name := path.Join(dir, entry.Name())
			switch {
			case entry.Name() == ".git":
				if slices.ContainsFunc([]string{"", "/config", "/hooks"}, func(part string) bool { return changed(fd, ".git"+part, since).Mode != 0 }) {
					touched = append(touched, Change{Path: hostpath.Name(name)})
				}
			case !entry.IsDir():
				if state := changed(fd, entry.Name(), since); state.Mode != 0 {
					touched = append(touched, Change{Path: hostpath.Name(name), After: state})
				}
			case slices.Contains(skip, entry.Name()):
			case strings.HasPrefix(name, "."):
				pending = slices.Insert(pending, 0, name)
			default:
				pending = append(pending, name)
			}
		}
		folder.Close()
	}
	return touched
}

// folderCost is what opening a folder takes, in entries.
const folderCost = 8

// changed returns a State with a made-up id, since nothing is read.
func changed(dir int, name string, since int64) State {
	var info unix.Stat_t
	if unix.Fstatat(dir, name, &info, unix.AT_SYMLINK_NOFOLLOW) != nil || info.Ctim.Nano() < since {
		return State{}
	}
	if info.Mode&unix.S_IFMT == unix.S_IFLNK {
		return State{os.ModeSymlink, "unread"}
	}
	return State{os.FileMode(info.Mode).Perm() | 0o400, "unread"}
}
