package store

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hostpath"
)

const (
	logsDir = "logs"
	// maxLogFile bounds a process's log: one older file is kept.
	maxLogFile = 1 << 20
)

func (f Folder) logFiles(id int) (older, newer string) {
	newer = filepath.Join(f.Dir, logsDir, strconv.Itoa(id))
	return newer + ".older", newer
}

// Log keeps the latest of a detached process's output.
type Log struct {
	older, newer string
	file         *os.File
	size         int64
}

// OpenLog goes on from what an earlier start of the process wrote.
func (f Folder) OpenLog(id int) (*Log, error) {
	l := &Log{}
	l.older, l.newer = f.logFiles(id)
	return l, cmp.Or(os.MkdirAll(filepath.Dir(l.newer), 0o700), l.open())
}

func (l *Log) open() (err error) {
	if l.file, err = os.OpenFile(l.newer, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
		l.size, err = l.file.Seek(0, io.SeekEnd)
	}
	return err
}

// Append drops what a full disk has no room for: the process matters more than its log.
func (l *Log) Append(data []byte) {
	if l.size >= maxLogFile {
		l.Close()
		_ = cmp.Or(hostpath.Rename(l.newer, l.older), l.open())
	}
	n, _ := l.file.Write(data)
	l.size += int64(n)
}

// Close closes it.
func (l *Log) Close() { l.file.Close() }

// RemoveLog deletes one.
func (f Folder) RemoveLog(id int) {
	older, newer := f.logFiles(id)
	os.Remove(older)
	os.Remove(newer)
}

// LogReader reads a Log, and can follow it.
type LogReader struct {
	older, newer string
	file         *os.File
}

// ReadLog starts at the oldest output that is kept. Close must follow.
func (f Folder) ReadLog(id int) *LogReader {
	r := &LogReader{}
	r.older, r.newer = f.logFiles(id)
	r.file, _ = filelock.OpenFile(r.older, os.O_RDONLY, 0)
	return r
}

// Next returns what has come since the last call.
func (r *LogReader) Next() []byte {
	// Opened first: if it is another file by then, the one at hand is complete.
	newest, err := filelock.OpenFile(r.newer, os.O_RDONLY, 0)
	data, _ := io.ReadAll(r.file)
	if err != nil {
		return data
	}
	had, _ := r.file.Stat()
	if now, _ := newest.Stat(); os.SameFile(had, now) {
		newest.Close()
		return data
	}
	r.file.Close()
	r.file = newest
	more, _ := io.ReadAll(newest)
	return append(data, more...)
}

// Close closes it.
func (r *LogReader) Close() { r.file.Close() }
