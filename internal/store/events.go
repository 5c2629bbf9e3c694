package store

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

const (
	eventsFile = "events.jsonl"
	olderFile  = "events.1.jsonl"
	// maxEventsFile bounds the disk that a sandbox can fill: one older file is kept.
	maxEventsFile = 32 << 20
)

// Event is one line of a sandbox's log, whose format version is the record's.
// Package hutch documents the fields.
type Event struct {
	Time     time.Time `json:"time"`
	Sandbox  string    `json:"sandbox"`
	Kind     string    `json:"kind"`
	Allowed  bool      `json:"allowed"`
	Host     string    `json:"host"`
	Port     int       `json:"port"`
	Rule     string    `json:"rule"`
	Reason   string    `json:"reason,omitempty"`
	Remedy   string    `json:"remedy,omitempty"`
	Method   string    `json:"method,omitempty"`
	Path     string    `json:"path,omitempty"`
	Status   int       `json:"status,omitempty"`
	Sent     int64     `json:"sent,omitempty"`
	Received int64     `json:"received,omitempty"`
}

// EventLog appends one sandbox's events. A run that has none, and is never
// claimed, leaves nothing on disk.
type EventLog struct {
	dir    string
	record Record

	mu     sync.Mutex
	lock   *filelock.Held
	file   *os.File
	size   int64
	closed bool
}

// NewEventLog returns the log of a sandbox that this process is starting.
func (s *Store) NewEventLog(record Record) *EventLog {
	record.PID, record.Started = os.Getpid(), time.Now().UTC()
	return &EventLog{dir: s.sandboxDir(record.Name), record: record}
}

// Claim records the sandbox now, and fails if one of that name is running.
func (l *EventLog) Claim() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.claim()
}

func (l *EventLog) claim() (err error) {
	if l.lock == nil {
		l.lock, err = claim(l.dir, l.record)
	}
	return err
}

// Append writes one event.
func (l *EventLog) Append(event Event) error {
	line, err := json.Marshal(event)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil
	}
	if err := l.claim(); err != nil {
		return err
	}
	path := filepath.Join(l.dir, eventsFile)
	if l.size >= maxEventsFile {
		if err := errors.Join(l.file.Close(), hostpath.Rename(path, filepath.Join(l.dir, olderFile))); err != nil {
			return err
		}
		l.file = nil
	}
	if l.file == nil {
		if l.file, l.size, err = openForAppend(path); err != nil {
			return err
		}
	}
	n, err := l.file.Write(append(line, '\n'))
	l.size += int64(n)
	return err
}

// openForAppend ends a line that a full disk cut short, so that it spoils no other.
func openForAppend(path string) (*os.File, int64, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, 0, err
	}
	var last [1]byte
	if n, _ := file.ReadAt(last[:], info.Size()-1); n == 1 && last[0] != '\n' {
		_, err = file.WriteString("\n")
	}
	return file, info.Size(), err
}

// Forget removes the record of a claimed run that had no events. Close must follow.
func (l *EventLog) Forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lock != nil && l.file == nil {
		os.Remove(filepath.Join(l.dir, recordFile))
		os.Remove(l.dir)
	}
}

// Close gives the name back.
func (l *EventLog) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.lock.Close()
	if l.closed = true; l.file == nil {
		return nil
	}
	return l.file.Close()
}

// EventReader reads the logs of one sandbox or of all, and can follow them.
type EventReader struct {
	store *Store
	name  string
	// done is, for each sandbox's folder, how far its newest file has been read.
	done map[string]position
}

type position struct {
	file   fs.FileInfo
	offset int64
}

// ReadEvents starts reading the log of name, or every log if name is "".
func (s *Store) ReadEvents(name string) (*EventReader, error) {
	if name != "" {
		err := Read(filepath.Join(s.sandboxDir(name), recordFile), new(Record))
		if errors.Is(err, fs.ErrNotExist) {
			var names []string
			for _, folder := range s.Folders() {
				names = append(names, folder.Name())
			}
			next := "`hutch events` shows the events of every recent run"
			if nearest := hint.Nearest(fmt.Sprintf("%.200s", name), names); nearest != "" {
				next = "did you mean " + hint.ShellWord(nearest) + "?"
			}
			err = hint.Because(hint.NotFound, fmt.Errorf("there is no sandbox named %q", name), next)
		}
		if err != nil {
			return nil, err
		}
	}
	return &EventReader{s, name, map[string]position{}}, nil
}

// Next returns the events that have come since the last call, oldest first.
func (r *EventReader) Next() ([]Event, error) {
	dirs := []string{r.store.sandboxDir(r.name)}
	if r.name == "" {
		dirs = nil
		parent := filepath.Dir(r.store.sandboxDir(""))
		entries, err := os.ReadDir(parent)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			dirs = append(dirs, filepath.Join(parent, entry.Name()))
		}
	}
	var events []Event
	for _, dir := range dirs {
		at, known := r.done[dir]
		if !known && Read(filepath.Join(dir, recordFile), new(Record)) != nil {
			continue // not begun yet, or of a format that this version cannot read
		}
		for _, name := range []string{olderFile, eventsFile} {
			next, err := readEvents(filepath.Join(dir, name), at, name == olderFile, &events)
			if err != nil {
				return nil, err
			}
			if next.file != nil {
				r.done[dir] = next
			}
		}
	}
	slices.SortStableFunc(events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	return events, nil
}

// readEvents reads the whole lines that lie past at.
func readEvents(path string, at position, older bool, into *[]Event) (position, error) {
	file, err := filelock.OpenFile(path, os.O_RDONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return position{}, nil
	}
	if err != nil {
		return position{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return position{}, err
	}
	if !os.SameFile(info, at.file) {
		if older && at.file != nil {
			return position{}, nil // read before the file that at is in
		}
		at = position{file: info}
	}
	if _, err := file.Seek(at.offset, 0); err != nil {
		return position{}, err
	}
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return at, nil
		}
		at.offset += int64(len(line))
		var event Event
		if json.Unmarshal(line, &event) == nil {
			*into = append(*into, event)
		}
	}
}
