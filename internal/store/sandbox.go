package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hint"
)

const (
	maxName = 200
	// keepEnded is how long an ended run's events can still be read.
	keepEnded  = 7 * 24 * time.Hour
	recordFile = "record.json"
)

// Record describes one sandbox.
type Record struct {
	Versioned
	Name    string    `json:"name"`
	Backend string    `json:"backend"`
	Project string    `json:"project,omitempty"`
	PID     int       `json:"pid"`
	Started time.Time `json:"started"`
}

// NewName names a sandbox that the user did not.
func NewName() string { return "run-" + strings.ToLower(rand.Text()[:8]) }

// CheckName accepts any short, printable text.
func CheckName(name string) error {
	if len(name) > maxName || !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return hint.Wrap(fmt.Errorf("%.40q cannot name a sandbox", name), fmt.Sprintf("use up to %d bytes of printable text", maxName))
	}
	return nil
}

func (s *Store) sandboxDir(name string) string { return filepath.Join(s.Dir, "sandboxes", key(name)) }

// claim takes a name for one run, until the result is closed. The events of earlier runs under it are kept.
func claim(dir string, record Record) (*filelock.Held, error) {
	held, err := lock(dir, false)
	if errors.Is(err, errLocked) {
		return nil, hint.Because(hint.Running, fmt.Errorf("a sandbox named %q is running", record.Name), "choose another --name")
	}
	if err != nil {
		return nil, fmt.Errorf("record the sandbox: %w", err)
	}
	path := filepath.Join(dir, recordFile)
	if err = Read(path, new(Record)); err == nil || errors.Is(err, fs.ErrNotExist) {
		err = Write(path, &record)
	}
	if err != nil {
		held.Close()
		return nil, err
	}
	return held, nil
}

// Scratch is a folder that lasts as long as its owner.
type Scratch struct {
	Dir  string
	lock *filelock.Held
}

// ScratchPath names a scratch folder that does not exist yet.
func (s *Store) ScratchPath() string { return filepath.Join(s.Dir, "scratch", rand.Text()[:12]) }

// NewScratch makes the folder that ScratchPath named.
func NewScratch(dir string) (*Scratch, error) {
	held, err := lock(dir, true)
	if err != nil {
		return nil, err
	}
	return &Scratch{dir, held}, nil
}

// Remove deletes the folder and all in it.
func (s *Scratch) Remove() error {
	defer s.lock.Close()
	return removeAll(s.Dir)
}
