package guest

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
)

const (
	maxWatches        = 32
	maxWatchedFolders = 16384
	watchedChanges    = unix.IN_CREATE | unix.IN_MOVED_TO | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_DELETE_SELF | unix.IN_MOVED_FROM | unix.IN_MOVE_SELF
)

var openWatches atomic.Int32

type folderWatch struct {
	op link.FileOp
	// named is what the folder was asked by.
	named string
	describer
	fd int
	// folders holds each one's name, relative to op.Path, by its descriptor.
	folders map[int]string
}

// watchFolder works on its caller's thread alone, which has the user's rights.
func watchFolder(channel *link.Channel, op link.FileOp, named string, d describer) error {
	defer openWatches.Add(-1)
	if openWatches.Add(1) > maxWatches {
		return fmt.Errorf("the watch %w: the sandbox has %d already", errFull, maxWatches)
	}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return fmt.Errorf("the watch %w: %w (see fs.inotify.max_user_instances)", errFull, err)
	}
	queue := os.NewFile(uintptr(fd), "inotify")
	defer queue.Close()
	go func() {
		closeWithKeeper(channel)
		_ = queue.SetReadDeadline(time.Unix(1, 0)) // not Close, since fd is still in use
	}()
	out := bufio.NewWriterSize(channel.Writer(link.TypeStdout), chunkSize)
	defer out.Flush()
	d.out = json.NewEncoder(out)
	w := &folderWatch{op, named, d, fd, map[int]string{}}
	if err := w.add(".", false); err != nil {
		return err
	}
	_ = d.out.Encode(link.FileEvent{Op: "ready", Name: "."}) // Flush reports it
	for buffer := make([]byte, chunkSize); ; {
		if err := out.Flush(); err != nil {
			return err
		}
		size, err := queue.Read(buffer)
		for rest := buffer[:size]; err == nil && len(rest) > 0; {
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			name := strings.TrimRight(string(rest[unix.SizeofInotifyEvent:end]), "\x00")
			err = w.take(int(int32(binary.NativeEndian.Uint32(rest))), binary.NativeEndian.Uint32(rest[4:]), name)
			rest = rest[end:]
		}
		if err != nil {
			return err
		}
	}
}

// add watches a folder, and those beneath it if that is asked for. isNew reports what is in them, since that came before their watch.
func (w *folderWatch) add(name string, isNew bool) error {
	path := filepath.Join(w.op.Path, name)
	id, err := unix.InotifyAddWatch(w.fd, path, watchedChanges|unix.IN_ONLYDIR|unix.IN_DONT_FOLLOW|unix.IN_EXCL_UNLINK)
	switch {
	case errors.Is(err, unix.ENOSPC):
		return fmt.Errorf("the watch %w: the host allows no more folders (see fs.inotify.max_user_watches)", errFull)
	case err != nil && name == ".":
		return fmt.Errorf("watch %s: %w", w.named, err)
	case err != nil:
		return nil // it has gone, or is shut to the user
	}
	if w.folders[id] = name; len(w.folders) > maxWatchedFolders {
		return tooManyFolders()
	}
	if !w.op.Recursive || path == "/proc" {
		return nil
	}
	var beneath []string
	_ = eachEntry(path, func(entry fs.DirEntry) bool { // as above
		child := filepath.Join(name, entry.Name())
		if isNew {
			w.tell("create", child)
		}
		if entry.IsDir() {
			beneath = append(beneath, child)
		}
		return len(beneath) <= maxWatchedFolders
	})
	if len(beneath) > maxWatchedFolders {
		return tooManyFolders()
	}
	for _, child := range beneath {
		if err := w.add(child, isNew); err != nil {
			return err
		}
	}
	return nil
}

func tooManyFolders() error {
	return fmt.Errorf("the watch %w of %d folders", errFull, maxWatchedFolders)
}

func (w *folderWatch) take(id int, mask uint32, name string) error {
	folder, known := w.folders[id]
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		return fmt.Errorf("the watch %w: changes came faster than they were read, and some are lost", errFull)
	case mask&unix.IN_IGNORED != 0:
		delete(w.folders, id)
		return nil
	case !known: // it has moved out
		_, _ = unix.InotifyRmWatch(w.fd, uint32(id))
		return nil
	case name == "" && folder != ".": // its parent tells of it
		return nil
	}
	name = filepath.Join(folder, name)
	isTree := w.op.Recursive && mask&unix.IN_ISDIR != 0
	switch {
	case mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		if w.tell("create", name); isTree {
			return w.add(name, mask&unix.IN_CREATE != 0)
		}
	case mask&unix.IN_MODIFY != 0:
		w.tell("write", name)
	case mask&unix.IN_ATTRIB != 0:
		w.tell("chmod", name)
	case mask&(unix.IN_DELETE|unix.IN_DELETE_SELF) != 0:
		w.tell("remove", name)
	case mask&(unix.IN_MOVED_FROM|unix.IN_MOVE_SELF) != 0:
		// The kernel's watches stay, so that nothing is lost if its new name is inside.
		if w.tell("rename", name); isTree && name != "." {
			maps.DeleteFunc(w.folders, func(_ int, other string) bool { return strings.HasPrefix(other+"/", name+"/") })
		}
	}
	return nil
}

func (w *folderWatch) tell(op, name string) {
	event := link.FileEvent{Op: op, Name: name}
	if w.op.Describe && op != "remove" && op != "rename" {
		if path, err := withoutLinks(filepath.Join(w.op.Path, name), false); err == nil {
			event.Info, _ = w.entry(path, filepath.Join(w.named, name)) // it may have gone since
		}
	}
	_ = w.out.Encode(event) // the next Flush reports it
}
