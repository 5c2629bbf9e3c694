// Package work looks after what a sandbox does to a project: its commits, its
// copy, and the merge, discard or undo that ends it.
//
// Each step is recorded before it is taken and can be taken again, so whatever
// command comes next finishes what a killed one began.
package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/snapshot"
	"github.com/hutch/hutch/internal/store"
)

const (
	recordFile   = "work.json"
	manifestFile = "manifest.json"
	// undoLife is how long a merge, a discard or a checkpoint can be undone.
	undoLife = 7 * 24 * time.Hour
)

// Machine is what work needs of the keeper.
type Machine struct {
	Ctx   context.Context
	Store *store.Store
	// Git returns the path of the git program, or "".
	Git func() string
	// OpenRoom starts a sandbox for git. It shows nothing of unseen but through mounts.
	OpenRoom func(mounts []backend.Mount, unseen []string) (gitpair.Room, error)
}

// State is how far a sandbox's work has come.
type State string

// The values of State, as they are stored.
const (
	Running State = "running"
	// Waiting is a copy with changes, and Held a run whose commits could not all come out.
	Waiting State = "waiting"
	Held    State = "held"
	// These four can be undone.
	Merged     State = "merged"
	Discarded  State = "discarded"
	Checkpoint State = "checkpoint"
	Undone     State = "undone"
	// Over has nothing left to keep.
	Over State = "over"
)

// Record is a Work as it is stored.
type Record struct {
	store.Versioned
	Name    string               `json:"name"`
	Named   bool                 `json:"named,omitempty"`
	Backend string               `json:"backend"`
	Project hostpath.Name        `json:"project"`
	Mode    policy.WorkspaceMode `json:"mode"`
	State   State                `json:"state"`
	Changed time.Time            `json:"changed"`
	// Generation counts the earlier works of this name that were renamed to make way.
	Generation int `json:"generation,omitempty"`
	// Snapshot means that there is a manifest: of the copy, or else of the project itself.
	Snapshot bool  `json:"snapshot,omitempty"`
	Limit    int64 `json:"limit,omitempty"`
	// Withheld are the host's paths that read as empty inside.
	Withheld []hostpath.Name `json:"withheld,omitempty"`
	// Pairs come parents first. One stands for the project if that is in no repository.
	Pairs []*gitpair.Pair `json:"pairs"`
	// Pending is being applied. Last was, and is what an undo reverses.
	Pending *Journal `json:"pending,omitempty"`
	Last    *Journal `json:"last,omitempty"`
	// Joining is being applied to a trunk. Joined is the last branch that was.
	Joining *Joining `json:"joining,omitempty"`
	Joined  string   `json:"joined,omitempty"`
	// Counted are the new files that have been joined. They are work even where git would ignore them.
	Counted []hostpath.Name `json:"counted,omitempty"`
	// Trial means that nothing in it is worth keeping.
	Trial bool `json:"trial,omitempty"`
	// Plan is the name of the trunk, in it and in each of its branches.
	Plan string `json:"plan,omitempty"`
}

// Work is one sandbox's, locked by this process.
type Work struct {
	Record
	machine  Machine
	folder   *store.WorkFolder
	overlays []hostpath.Name
	// base is a branch's trunk, as it was at the start.
	base snapshot.Manifest
	// resumed means that it had been waiting.
	resumed bool
	// busy is held by what may run beside Follow.
	busy sync.Mutex
}

type manifest struct {
	store.Versioned
	snapshot.Manifest
}

// New describes the work of a sandbox that is about to start. Nothing is made until Create.
func New(machine Machine, record Record) *Work {
	w := &Work{Record: record, machine: machine, folder: machine.Store.WorkFolder(store.Active, record.Name)}
	w.State = Running
	w.bind()
	return w
}

func (w *Work) bind() {
	unseen := append(hostpath.Strings(w.Withheld), string(w.Project))
	for i, pair := range w.Pairs {
		pair.Rest()
		pair.Bind(w.folder.Dir, i, w.Limit, func(mounts []backend.Mount) (gitpair.Room, error) { return w.machine.OpenRoom(mounts, unseen) })
	}
}

func load(machine Machine, folder *store.WorkFolder) (*Work, error) {
	w := &Work{machine: machine, folder: folder}
	if err := folder.Lock(); err != nil {
		return nil, err
	}
	if err := folder.Read(recordFile, &w.Record); err != nil {
		folder.Unlock()
		return nil, err
	}
	w.bind()
	return w, nil
}

// open finds a name on the first of shelves that has it.
func open(machine Machine, name string, shelves ...store.Shelf) (*Work, error) {
	for _, shelf := range shelves {
		w, err := load(machine, machine.Store.WorkFolder(shelf, name))
		if errors.Is(err, store.ErrInUse) {
			return nil, stillRunning(name)
		}
		if err == nil {
			w.Name = name // its folder may have been renamed
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return w, err
		}
	}
	if stuck, err := load(machine, machine.Store.WorkFolder(store.Active, name)); err == nil {
		defer stuck.Close()
		return nil, hint.Wrap(fmt.Errorf("%q was interrupted, and cannot be completed", name), stuck.stuckHint())
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, stillRunning(name)
	}
	next := "`hutch ls` lists the copies that are waiting"
	if machine.Store.WorkFolder(store.Done, name).Exists() {
		next = "it is finished; `hutch undo` takes that back"
	}
	return nil, hint.Because(hint.NotFound, fmt.Errorf("no work is kept under the name %q", name), next)
}

func stillRunning(name string) error {
	return hint.Because(hint.Running, fmt.Errorf("%q is in use by another hutch", name), "wait until it ends, or end it with `hutch stop "+hint.ShellWord(name)+"`")
}

// Open returns the waiting work with this name. Close must follow.
func Open(machine Machine, name string) (*Work, error) {
	w, err := open(machine, name, store.Waiting)
	if err != nil {
		return nil, err
	}
	if err := w.checkProject(); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

func (w *Work) checkProject() error {
	needed := []hostpath.Name{w.Project}
	for _, pair := range w.Pairs {
		needed = append(needed, pair.GitDir)
	}
	for _, dir := range needed {
		if dir != "" && !isFolder(string(dir)) {
			return hint.Because(hint.NotFound, fmt.Errorf("%s is gone", dir), "move it back; the work is in "+w.folder.Dir)
		}
	}
	return nil
}

// Close releases the work.
func (w *Work) Close() {
	w.bind()
	w.folder.Unlock()
}

func (w *Work) save() error {
	w.Changed = time.Now().UTC()
	return w.folder.Write(recordFile, &w.Record)
}

func (w *Work) shelve(shelf store.Shelf) error {
	defer w.bind()
	return w.folder.Shelve(shelf)
}

// settle puts the work where its State belongs.
func (w *Work) settle() error {
	if w.State == Waiting || w.State == Held {
		// If the project has gone, the work is all the more worth keeping.
		_ = w.each((*gitpair.Pair).Pin)
		return w.shelve(store.Waiting)
	}
	if err := w.each((*gitpair.Pair).Unpin); err != nil {
		return err
	}
	if w.State == Over {
		w.bind()
		return w.folder.Remove(w.Snapshot)
	}
	return w.shelve(store.Done)
}

func (w *Work) each(do func(*gitpair.Pair) error) error {
	var failures []error
	for _, pair := range w.Pairs {
		failures = append(failures, do(pair))
		pair.Rest()
	}
	return cmp.Or(failures...)
}

func (w *Work) path(name string) string { return filepath.Join(w.folder.Dir, name) }

func (w *Work) blobs() snapshot.Blobs {
	return snapshot.OpenBlobs(w.machine.Ctx, w.path("blobs"), w.machine.Git())
}

// tree is where the sandbox's files are.
func (w *Work) tree() gitpair.Tree {
	if w.Mode == policy.Copy {
		return gitpair.Tree{Project: string(w.Project), Dir: w.path("tree")}
	}
	return gitpair.Tree{Project: string(w.Project), Dir: string(w.Project)}
}

// relative spells a path from the project with slashes, and keeps a final one.
func (w *Work) relative(path string) string {
	name, _ := filepath.Rel(string(w.Project), path)
	if name = filepath.ToSlash(name); path[len(path)-1] == '/' {
		name += "/"
	}
	return name
}

// inProject returns those of paths that are in the project, relative to it.
func (w *Work) inProject(paths []string) []string {
	var names []string
	for _, path := range paths {
		if hostpath.Within(filepath.Clean(path), string(w.Project)) {
			names = append(names, w.relative(path))
		}
	}
	return names
}

// owner returns the innermost repository that a path is in, or nil.
func (w *Work) owner(path string) *gitpair.Pair {
	var innermost *gitpair.Pair
	for _, pair := range w.Pairs {
		if hostpath.Within(filepath.Clean(path), string(pair.Top)) && (innermost == nil || len(pair.Top) > len(innermost.Top)) {
			innermost = pair
		}
	}
	return innermost
}

// gather asks each repository about its own files, and returns their paths in the project.
func (w *Work) gather(tree gitpair.Tree, ask func(*gitpair.Pair, gitpair.Tree) ([]string, error)) ([]string, error) {
	var names []string
	for _, pair := range w.Pairs {
		// The sandbox may have deleted a whole repository's folder.
		if top := filepath.Join(tree.Dir, w.relative(string(pair.Top))); pair.Prefix == "" {
			if resolved, _ := hostpath.Real(top); !hostpath.Same(resolved, top) || !isFolder(top) {
				continue
			}
		}
		paths, err := ask(pair, tree)
		if pair.Rest(); err != nil {
			return nil, err
		}
		names = append(names, w.inProject(slices.DeleteFunc(paths, func(path string) bool { return w.owner(path) != pair }))...)
	}
	return names, nil
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// List returns the work that is running or waiting, oldest first.
func List(machine Machine) (records []Record) {
	for _, shelf := range []store.Shelf{store.Active, store.Waiting} {
		for _, folder := range machine.Store.WorkFolders(shelf) {
			var record Record
			if folder.Read(recordFile, &record) == nil {
				records = append(records, record)
			}
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return a.Changed.Compare(b.Changed) })
	return records
}
