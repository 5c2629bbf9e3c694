package store

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"

	"github.com/hutch/hutch/internal/crash"
	"github.com/hutch/hutch/internal/hostpath"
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
