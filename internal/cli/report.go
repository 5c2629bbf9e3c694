package cli

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
)

// reportFile is where --report goes. Its folder is opened before the run, so that no link that the command plants is followed.
type reportFile struct {
	dir  *os.Root
	name string
	// stream is set instead for a device or a pipe.
	stream *os.File
}

func openReport(path string) (r *reportFile, err error) {
	if path == "" {
		return nil, nil
	}
	r = &reportFile{name: filepath.Base(path)}
	info, _ := os.Lstat(path)
	switch {
	case path == "/dev/stdout" || path == "-":
		r.stream = os.Stdout
	case path == "/dev/stderr":
		r.stream = os.Stderr
	case info != nil && info.IsDir():
		err = fmt.Errorf("%s is a folder", path)
	case filepath.Dir(path) == "/dev" || filepath.Dir(path) == "/dev/fd":
		r.stream, err = os.OpenFile(path, os.O_WRONLY, 0)
	default:
		if r.dir, err = os.OpenRoot(filepath.Dir(path)); err == nil {
			err = unix.Access(filepath.Dir(path), unix.W_OK)
		}
	}
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("--report: %w", err), "name a file in a folder that you can write")
	}
	return r, nil
}

// write does nothing if r is nil.
func (r *reportFile) write(result hutch.Result, failure error) error {
	if r == nil {
		return nil
	}
	document := struct {
		Version int `json:"version"`
		hutch.Result
		Error string `json:"error,omitempty"`
	}{Version: 1, Result: result}
	if failure != nil {
		document.Error = failure.Error()
	}
	data, err := json.MarshalIndent(document, "", "  ")
	if data = append(data, '\n'); r.stream != nil {
		_, err = r.stream.Write(data)
		return err
	}
	draft := ".report-" + rand.Text()[:8]
	if err = cmp.Or(err, r.dir.WriteFile(draft, data, 0o666)); err == nil {
		err = r.dir.Rename(draft, r.name)
	}
	if err != nil {
		_ = r.dir.Remove(draft)
		return fmt.Errorf("write the report: %w", err)
	}
	return nil
}
