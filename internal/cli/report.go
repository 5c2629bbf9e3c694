package cli

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/keeper"
)

// reportFile is where --report goes. Its folder is opened before the run, so that no link that the command plants is followed.
type reportFile struct {
	dir        *os.Root
	name, path string
	// stream is set instead for a device or a pipe.
	stream *os.File
}

// openReport returns nil if there is nothing to write: a server refuses to make a report.
func (a *app) openReport(path string) (r *reportFile, err error) {
	if path == "" || a.usesServer() {
		return nil, nil
	}
	host, err := a.host()
	if err != nil {
		return nil, err
	}
	r = &reportFile{name: filepath.Base(path), path: path}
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
		var dir string
		if dir, err = keeper.Resolve(host, filepath.Dir(path)); err == nil && !hostpath.Writable(dir) {
			err = fmt.Errorf("%s cannot be written", dir)
		}
		if err == nil {
			r.dir, err = os.OpenRoot(dir)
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
		if _, err = r.stream.Write(data); r.stream != os.Stdout && r.stream != os.Stderr {
			r.stream.Close()
		}
		return err
	}
	defer r.dir.Close()
	held, _ := r.dir.Stat(".")
	if now, _ := os.Stat(filepath.Dir(r.path)); !os.SameFile(held, now) {
		return hint.Wrap(fmt.Errorf("the folder of %s was replaced during the run, so what is there is no report", r.path), "put the report outside the project")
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
