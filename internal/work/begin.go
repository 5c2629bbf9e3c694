package work

import (
	"cmp"
	"crypto/sha1"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/snapshot"
)

// Create takes the name, and makes the folders that a wall will mount. Fill must follow, and Close.
func (w *Work) Create() error {
	if err := w.claim(); err != nil {
		return err
	}
	return w.each((*gitpair.Pair).MakeMountPoints)
}

func (w *Work) claim() error {
	if w.Named && IsWaiting(w.machine, w.Name) {
		return nameTaken(w.Name)
	}
	err := w.folder.Create()
	if errors.Is(err, fs.ErrExist) {
		return hint.Because(hint.Running, fmt.Errorf("a sandbox named %q is running", w.Name), "choose another --name")
	}
	if err == nil && w.Named && w.Snapshot {
		err = w.makeWay()
	}
	return err
}

func nameTaken(name string) error {
	return hint.Because(hint.PathExists, fmt.Errorf("work is waiting under the name %q", name),
		fmt.Sprintf("first `hutch merge %s` or `hutch discard %[1]s`, or choose another name", hint.ShellWord(name)))
}

// namespace differs from that of any earlier work of this name, whose refs an undo may bring back.
func (w *Work) namespace() string {
	if w.Generation == 0 {
		return w.Name
	}
	return fmt.Sprintf("%s-%d", w.Name, w.Generation+1)
}

// Fill fills the private git directories, and takes the copy or the checkpoint.
func (w *Work) Fill() error {
	wanted := w.Snapshot
	w.Snapshot = false
	if err := w.each(func(pair *gitpair.Pair) error {
		var withheld []string
		for _, path := range hostpath.Strings(w.Withheld) {
			if w.owner(path) == pair && !hostpath.Same(path, string(pair.Top)) {
				withheld = append(withheld, filepath.ToSlash(path[len(pair.Top)+1:]))
			}
		}
		if err := errors.Join(pair.ChooseNamespace(w.namespace(), !w.Named), pair.Fill(withheld, w.Mode == policy.Copy)); err != nil {
			return fmt.Errorf("prepare git for %s: %w", pair.Top, err)
		}
		return nil
	}); err != nil {
		return err
	}
	// From here on, a killed keeper's pins can be found.
	if err := w.save(); err != nil || !wanted {
		return err
	}
	if err := w.takeSnapshot(); err != nil {
		return err
	}
	w.Snapshot = true
	return w.save()
}

// Abandon removes work whose sandbox never ran a command, or lets it wait again.
func (w *Work) Abandon() {
	if w.State, w.Snapshot = Over, true; w.resumed {
		w.State = Waiting
		_ = w.save()
	}
	_ = w.settle() // or else the next command will
}

func (w *Work) takeSnapshot() error {
	order := snapshot.Order{
		From: string(w.Project), Blobs: w.blobs(), Limit: w.Limit, Withheld: w.inProject(hostpath.Strings(w.Withheld)),
		Borrowed: map[string]string{}, Repositories: w.repositories(),
	}
	var usingGit sync.Mutex
	order.Ignored = func() (map[string]bool, error) {
		usingGit.Lock()
		defer usingGit.Unlock()
		names, err := w.gather(gitpair.Tree{Project: order.From, Dir: order.From}, (*gitpair.Pair).Ignored)
		ignored := map[string]bool{}
		for _, name := range names {
			ignored[name] = true
		}
		return ignored, err
	}
	for _, pair := range w.Pairs {
		if lendsBlobs(pair) {
			for path, entry := range pair.Staged() {
				if name, inside := strings.CutPrefix(path, order.From+string(filepath.Separator)); inside {
					order.Borrowed[filepath.ToSlash(name)] = entry.ID
				}
			}
		}
	}
	if err := w.createBlobs(); err != nil {
		return err
	}
	if w.Mode == policy.Copy {
		if order.To = w.path("tree"); os.Mkdir(order.To, 0o777) != nil {
			return fmt.Errorf("cannot make %s", order.To)
		}
	}
	pinned := make(chan error, 1)
	go func() {
		usingGit.Lock()
		defer usingGit.Unlock()
		pinned <- w.each((*gitpair.Pair).PinStaged)
	}()
	taken, err := snapshot.Take(order)
	if err := cmp.Or(err, <-pinned); err != nil {
		return err
	}
	if err := w.makeOverlays(taken.Overlays); err != nil {
		return err
	}
	return w.folder.Write(manifestFile, &manifest{Manifest: taken})
}

// repositories returns the folders of the project that have a .git.
func (w *Work) repositories() (tops []string) {
	for _, pair := range w.Pairs {
		if pair.IsRepository() {
			tops = append(tops, string(pair.Top))
		}
	}
	return w.inProject(tops)
}

func lendsBlobs(pair *gitpair.Pair) bool { return pair.IsRepository() && pair.IDSize == sha1.Size }

func (w *Work) createBlobs() error {
	var borrowed []string
	for _, pair := range w.Pairs {
		if lendsBlobs(pair) {
			borrowed = append(borrowed, string(pair.Objects[0]))
		}
	}
	return w.blobs().Create(borrowed)
}

func (w *Work) makeOverlays(names []hostpath.Name) error {
	w.overlays = names
	for i := range names {
		for _, name := range []string{"upper", "work"} {
			if err := os.MkdirAll(filepath.Join(w.overlayDir(i), name), 0o777); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *Work) overlayDir(i int) string { return w.path("overlay" + strconv.Itoa(i)) }

// CopyMounts show the copy at the project's path.
func (w *Work) CopyMounts() []backend.Mount {
	mounts := []backend.Mount{{Kind: backend.Private, Source: w.path("tree"), Target: string(w.Project), Writable: true}}
	for i, name := range w.overlays {
		path := filepath.Join(string(w.Project), string(name))
		mounts = append(mounts, backend.Mount{Kind: backend.Overlay, Source: path, Layer: w.overlayDir(i), Target: path, Writable: true})
	}
	return mounts
}
