package store

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/crash"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
)

const (
	specFile   = "sandbox.json"
	stateFile  = "state.json"
	vaultFile  = "vault.json"
	socketFile = "keeper.sock"
)

// The entries of a Folder that a lasting sandbox's files are in.
const (
	// OwnFiles holds its home and its private workspace, or is where Image is mounted.
	OwnFiles = "files"
	Image    = "files.img"
	// KeeperLog has what a keeper printed as it crashed.
	KeeperLog = "keeper.log"
	// Memory is a virtual machine's, while it sleeps.
	Memory = "memory"
	// Seeds records what was copied into its home.
	Seeds = "seeds.json"
)

// Folder holds all that is stored under one sandbox's name. It need not exist.
type Folder struct {
	Dir   string
	store *Store
}

// Folder returns the one for a name.
func (s *Store) Folder(name string) Folder { return Folder{s.sandboxDir(name), s} }

// Relay is no sandbox's. A server's model gateway listens there, as a keeper does in its own.
func (s *Store) Relay() Folder { return Folder{filepath.Join(s.Dir, "relay"), s} }

// Key is a hash of its name, in lower-case hex.
func (f Folder) Key() string { return filepath.Base(f.Dir) }

// FolderByKey returns the one that has a Key.
func (s *Store) FolderByKey(key string) Folder {
	return Folder{filepath.Join(s.Dir, "sandboxes", filepath.Clean("/"+key)), s}
}

// Folders lists those of lasting sandboxes and of recent runs.
func (s *Store) Folders() []Folder {
	parent := filepath.Join(s.Dir, "sandboxes")
	entries, _ := os.ReadDir(parent)
	folders := make([]Folder, len(entries))
	for i, entry := range entries {
		folders[i] = Folder{filepath.Join(parent, entry.Name()), s}
	}
	return folders
}

// Path names one of its entries.
func (f Folder) Path(name string) string { return filepath.Join(f.Dir, name) }

// Has reports whether it has an entry.
func (f Folder) Has(name string) bool {
	_, err := os.Lstat(f.Path(name))
	return err == nil
}

// Record returns that of the last start under its name.
func (f Folder) Record() (record Record, err error) {
	err = Read(f.Path(recordFile), &record)
	return record, err
}

// Name returns the sandbox's name from its record, or "".
func (f Folder) Name() string {
	record, _ := f.Record()
	return record.Name
}

// Spec is what a lasting sandbox is made from, at every start.
type Spec struct {
	Versioned
	Name   string        `json:"name"`
	Policy policy.Policy `json:"policy"`
	// Env holds those variables of its creator that shape it, as NAME=VALUE.
	Env     []hostpath.Name `json:"env"`
	Created time.Time       `json:"created"`
	// HideIfThere are the paths that its --policy hid.
	HideIfThere []hostpath.Name `json:"hide_if_there,omitempty"`
	// DefaultDisk is the default limit as it was when the sandbox was made.
	DefaultDisk int64 `json:"default_disk,omitempty"`
	// Pins has, by backend, the image that it and each of its services have started on. A later pull does not change them.
	Pins map[string]string `json:"pins,omitempty"`
	// Draft is set until it has first started. Until then it has nothing worth keeping.
	Draft bool `json:"draft,omitempty"`
}

// OwnerKey tells a sandbox from every other, even from an earlier one of its name. created is zero for a run.
func (s *Store) OwnerKey(name string, created time.Time) string {
	if created.IsZero() {
		return key(rand.Text())
	}
	return key(fmt.Sprint(s.Dir, "\x00", name, "\x00", created.UnixNano()))
}

// AnySpec returns the Spec, Draft or not.
func (f Folder) AnySpec() (spec Spec, err error) {
	if err = Read(f.Path(specFile), &spec); err == nil && key(spec.Name) != filepath.Base(f.Dir) {
		err = damaged(f.Path(specFile))
	}
	return spec, err
}

// Spec fails with fs.ErrNotExist unless this is a lasting sandbox.
func (f Folder) Spec() (Spec, error) {
	spec, err := f.AnySpec()
	if err == nil && spec.Draft {
		err = fs.ErrNotExist
	}
	return spec, err
}

// IsLasting is true of a damaged one too.
func (f Folder) IsLasting() bool {
	_, err := f.Spec()
	return !errors.Is(err, fs.ErrNotExist)
}

// WriteSpec replaces it.
func (f Folder) WriteSpec(spec Spec) error {
	defer crash.Point()
	return Write(f.Path(specFile), &spec)
}

// State is what a lasting sandbox's keeper leaves for the next one.
type State struct {
	Versioned
	// Running stays set if the keeper is killed. Otherwise Reason says why it stopped.
	Running bool      `json:"running,omitempty"`
	Reason  string    `json:"reason,omitempty"`
	Changed time.Time `json:"changed"`
	// Cgroups are those to sweep if the keeper is killed.
	Cgroups []string `json:"cgroups,omitempty"`
	// Notices are what nobody was there to be told.
	Notices   []string  `json:"notices,omitempty"`
	LastID    int       `json:"last_id,omitempty"`
	Processes []Process `json:"processes,omitempty"`
	// Saved is set while the sandbox sleeps in Memory, with or without a keeper. Its Processes then run still.
	// A pod has it for as long as it runs.
	Saved *Saved `json:"saved,omitempty"`
	// Asleep means that it has stopped because that is how its backend sleeps.
	Asleep bool `json:"asleep,omitempty"`
}

// Saved is what a sleeping sandbox's processes rely on, outside its wall.
type Saved struct {
	Authority []byte            `json:"authority"`
	StandIns  map[string]string `json:"stand_ins,omitempty"`
	// Instance names the pod that they run in. Superseded means that a keeper of another state folder has taken it.
	Instance   string `json:"instance,omitempty"`
	Superseded bool   `json:"superseded,omitempty"`
}

// Unsaved returns the state as it is if the processes have ended for a reason.
func (s State) Unsaved(reason string) State {
	s.Saved, s.Reason = nil, reason
	s.Processes = slices.DeleteFunc(slices.Clone(s.Processes), func(p Process) bool { return p.Joined })
	for i, p := range s.Processes {
		if p.Ended.IsZero() {
			s.Processes[i].Ended, s.Processes[i].Status, s.Processes[i].Reason = s.Changed, 128+int(syscall.SIGKILL), reason
		}
	}
	return s
}

// Process is one command. Its text is []byte because JSON strings would mangle whatever is not UTF-8.
type Process struct {
	ID      int           `json:"id"`
	Args    [][]byte      `json:"args"`
	Env     [][]byte      `json:"env,omitempty"`
	Dir     []byte        `json:"dir,omitempty"`
	User    string        `json:"user,omitempty"`
	Secrets []string      `json:"secrets,omitempty"`
	Reveal  []string      `json:"reveal,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	// Shell marks the one that attach joins. Restart is cleared when a process has ended for good.
	Detached bool `json:"detached,omitempty"`
	Shell    bool `json:"shell,omitempty"`
	Restart  bool `json:"restart,omitempty"`
	// Joined marks a detached one that has no log, and is stored only while it is Saved. Label is the name that it is joined by, and Pipes means that it has no terminal.
	Joined bool   `json:"joined,omitempty"`
	Label  string `json:"label,omitempty"`
	Pipes  bool   `json:"pipes,omitempty"`
	// InputClosed means that a client has ended the stdin of one with Pipes.
	InputClosed bool `json:"input_closed,omitempty"`

	Started  time.Time `json:"started"`
	Ended    time.Time `json:"ended,omitzero"`
	Status   int       `json:"status,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	Restarts int       `json:"restarts,omitempty"`
}

// State returns it as it is once no keeper runs.
func (f Folder) State() (State, error) {
	var state State
	if err := Read(f.Path(stateFile), &state); !errors.Is(err, fs.ErrNotExist) && err != nil {
		return state, err
	}
	switch {
	case state.Saved != nil:
		return state, nil
	case state.Running:
		return state.Unsaved("its keeper was killed, or the machine went down"), nil
	}
	return state.Unsaved(state.Reason), nil
}

// WriteState replaces it.
func (f Folder) WriteState(state State) error {
	defer crash.Point()
	state.Changed = time.Now().UTC()
	if state.Saved != nil {
		return WriteDurably(f.Path(stateFile), &state)
	}
	return Write(f.Path(stateFile), &state)
}

// VaultFile is where the sandbox's own secrets are.
func (f Folder) VaultFile() string { return f.Path(vaultFile) }

// Manage waits until no other command is creating, changing or removing the sandbox.
func (f Folder) Manage() (io.Closer, error) { return Lock(f.Path("manage")) }

// Hold keeps any keeper from starting. It fails with ErrInUse if one runs.
func (f Folder) Hold() (io.Closer, error) { return lock(f.Dir, false) }

// IsHeld reports whether a keeper, or a Hold, has the name.
func (f Folder) IsHeld() bool {
	held, err := lockExisting(f.Dir, false)
	held.Close()
	return errors.Is(err, ErrInUse)
}

// Answers reports whether a keeper is listening.
func (f Folder) Answers() bool {
	conn, err := f.Dial()
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// Clear removes all that a sandbox which never got past a Draft has left. The caller must Hold it.
func (f Folder) Clear() error {
	for _, name := range []string{OwnFiles, Image, Image + ".new", Memory, Seeds, KeeperLog, logsDir, stateFile, socketFile, specFile} {
		if err := removeAll(f.Path(name)); err != nil {
			return err
		}
	}
	return nil
}

// Remove frees the name in one step, and then deletes everything. The caller must Hold it.
func (f Folder) Remove() error { return f.store.Discard(f.Dir) }

// Discard takes a file or a folder of the state away in one step, and then deletes it.
func (s *Store) Discard(path string) error {
	doomed := s.ScratchPath()
	if err := cmp.Or(os.MkdirAll(filepath.Dir(doomed), 0o700), hostpath.Rename(path, doomed)); err != nil {
		return err
	}
	crash.Point()
	return removeAll(doomed)
}

// Listen is for the keeper that has claimed the name. RemoveSocket must follow.
func (f Folder) Listen() (listener *net.UnixListener, err error) {
	f.RemoveSocket()
	err = f.atSocket(func(at *net.UnixAddr) (err error) {
		if listener, err = net.ListenUnix("unix", at); err == nil {
			listener.SetUnlinkOnClose(false)
		}
		return err
	})
	return listener, err
}

// RemoveSocket reports whether there was one.
func (f Folder) RemoveSocket() bool { return os.Remove(f.Path(socketFile)) == nil }

// Dial reaches the keeper, if one runs.
func (f Folder) Dial() (conn *net.UnixConn, err error) {
	err = f.atSocket(func(at *net.UnixAddr) (err error) {
		conn, err = net.DialUnix("unix", nil, at)
		return err
	})
	return conn, err
}
