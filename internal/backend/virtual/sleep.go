package virtual

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/line"
	"github.com/hutch/hutch/internal/vm/share"
)

// The entries of Owner.Saved. The note is written last and removed first.
const (
	machineDir, noteFile = "machine", "note.json"
	noteVersion, maxNote = 1, 1 << 30
	// savePatience suits many gigabytes on a slow disk.
	savePatience = 10 * time.Minute
)

var errNotBack = errors.New("it did not come back from its sleep")

// note is what another keeper needs to know of a saved machine.
type note struct {
	Version int `json:"version"`
	// Shape stands for all that the machine cannot be told again.
	Shape  string `json:"shape"`
	CPUs   int    `json:"cpus"`
	Memory int64  `json:"memory"`
	Files  []byte `json:"files"`
	Sum    uint32 `json:"sum"`
}

func (w *wall) savedPath(entry string) string { return filepath.Join(w.plan.Owner.Saved, entry) }

// shape leaves out the sizes of the folders in memory, which follow a limit that can change while it runs.
func (w *wall) shape() string {
	orders := w.orders()
	for i := range orders.Mounts {
		orders.Mounts[i].Size = 0
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s %d %d %v %v %v", w.Name, line.Version, link.Version, orders, w.plan.User, w.plan.LocalPorts)))
}

// findSaved removes a saved machine that will not be used: once the disk changes, it is worse than none.
func (w *wall) findSaved() (n note, fits bool) {
	data, err := hostpath.ReadFile(w.savedPath(noteFile), maxNote)
	if w.plan.Resume && err == nil {
		if json.Unmarshal(data, &n) != nil || n.Version == noteVersion && n.Sum != crc32.ChecksumIEEE(n.Files) {
			return note{}, true // which is reported as damaged
		}
		if cpus, memory := w.sizeFor(w.plan.Limits); n.Version == noteVersion && n.Shape == w.shape() && cpus <= n.CPUs && memory <= n.Memory {
			return n, true
		}
	}
	if w.plan.Resume {
		w.plan.Owner.Notify("what was saved of its memory no longer fits its settings or this hutch, so it starts afresh, with its files")
	}
	if w.plan.Owner.Saved != "" {
		_ = w.forgetSaved()
	}
	return n, false
}

func (w *wall) forgetSaved() error {
	if err := os.Remove(w.savedPath(noteFile)); errors.Is(err, os.ErrNotExist) {
		return os.RemoveAll(w.plan.Owner.Saved)
	} else if err != nil {
		return err
	}
	return cmp.Or(syncPath(w.plan.Owner.Saved), os.RemoveAll(w.plan.Owner.Saved))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// resume takes up a machine that another keeper has saved.
func (w *wall) resume(ctx context.Context, n note) (state line.Answer, err error) {
	if n.Version == 0 {
		return state, w.damaged(vm.ErrDamaged)
	}
	w.spec.CPUs, w.spec.Memory, w.resumed = n.CPUs, n.Memory, true
	if w.files, err = share.New(w.plan.Mounts, w.plan.User, n.Files); err == nil {
		err = w.load(ctx, true)
	} else if errors.Is(err, vm.ErrDamaged) {
		err = w.damaged(err)
	}
	if err != nil {
		return state, err
	}
	return w.connection().askWithin(ctx, w.livePatience(), line.Request{Op: line.Look})
}

func (w *wall) damaged(err error) error {
	_ = w.forgetSaved()
	return hint.Wrap(err, "its processes are lost, but not its files: the next command starts it afresh")
}

// load keeps what is saved if the failure may pass, as a lack of memory does.
func (w *wall) load(ctx context.Context, newLink bool) error {
	spec := w.spec
	spec.From = w.savedPath(machineDir)
	c, err := w.connect(ctx, spec)
	if errors.Is(err, vm.ErrDamaged) {
		return w.damaged(err)
	} else if err != nil {
		return err
	}
	if err := w.forgetSaved(); err != nil {
		c.close()
		return err
	}
	w.attach(c)
	if err := w.wake(context.WithoutCancel(ctx), c, w.livePatience(), newLink); err != nil {
		return w.damaged(fmt.Errorf("%w: %w", errNotBack, err))
	}
	// After a boost it may be using more than its limit, and then keeps the boost.
	_ = w.ask(line.Request{Op: line.Limit, Limits: w.limits})
	return nil
}

// savingWall implements backend.Saver.
type savingWall struct{ *wall }

func (w savingWall) Resumed() bool { return w.resumed }
func (w savingWall) IsSaved() bool { return w.connection() == nil && w.failure.Load() == nil }

func (w savingWall) Save() error {
	w.turn.Lock()
	defer w.turn.Unlock()
	c := w.connection()
	if c == nil {
		return nil
	}
	w.remote.Look(link.Look{}) // the guest has then passed on what the processes wrote last
	w.remote.UseLink(nil)
	ctx, cancel := withPatience(context.Background(), savePatience)
	defer cancel()
	defer context.AfterFunc(ctx, c.close)() // one that has stopped reading would hold the link for ever
	_, err := c.askWithin(ctx, w.livePatience(), line.Request{Op: line.Sync})
	if w.link.use(nil); err == nil {
		err = w.saveHushed(ctx, c)
	}
	if err == nil {
		w.current.Store(nil)
		return nil
	}
	_ = w.forgetSaved()
	c.stream.Store(w.link)
	if w.wake(context.Background(), c, w.livePatience(), false) != nil {
		w.link.Close()
	}
	w.UseLink(w.guest)
	return hint.Wrap(fmt.Errorf("save its memory: %w", err), "it stays in memory, frozen; if the disk is full, free some space")
}

// saveHushed first empties the line both ways, so that it can be cut.
func (w *wall) saveHushed(ctx context.Context, c *connection) error {
	if err := w.ask(line.Request{Op: line.Hush}); err != nil {
		return err
	}
	if err := cmp.Or(c.drain(ctx), w.ask(line.Request{Op: line.Look}), os.MkdirAll(w.savedPath(machineDir), 0o700)); err != nil {
		return err
	}
	files, err := w.files.Save()
	if err != nil {
		return err
	}
	data, _ := json.Marshal(note{noteVersion, w.shape(), w.spec.CPUs, w.spec.Memory, files, crc32.ChecksumIEEE(files)})
	draft := w.savedPath(noteFile + ".new")
	if err := cmp.Or(os.WriteFile(draft, data, 0o600), syncPath(draft)); err != nil {
		return err
	}
	c.stream.Store(nil)
	if err := c.machine.(vm.Saver).Save(ctx, w.savedPath(machineDir)); err != nil {
		return err
	}
	// The machine has ended. Without the note, it is only another keeper that could not load it.
	_ = cmp.Or(os.Rename(draft, w.savedPath(noteFile)), syncPath(w.plan.Owner.Saved))
	return nil
}

func (w savingWall) Load() error {
	w.turn.Lock()
	defer w.turn.Unlock()
	if !w.IsSaved() {
		return nil
	}
	err := w.load(context.Background(), false)
	if errors.Is(err, vm.ErrDamaged) || errors.Is(err, errNotBack) {
		w.failure.Store(new(err.Error()))
		w.link.Close()
	} else if err == nil {
		w.UseLink(w.guest)
	}
	return err
}
