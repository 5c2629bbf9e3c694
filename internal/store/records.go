package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/hutch/hutch/internal/fileinfo"
	"github.com/hutch/hutch/internal/hostpath"
)

// Records are a sandbox's documents as they are stored, by name. Its vault is not among them, since that needs this folder's key.
type Records map[string][]byte

// recordFiles has the spec last, since that makes a sandbox exist.
var recordFiles = []string{recordFile, stateFile, specFile}

// Records reads those that exist.
func (f Folder) Records() (Records, error) {
	records := Records{}
	for _, name := range recordFiles {
		if data, err := hostpath.ReadFile(f.Path(name), maxDocument); err == nil {
			records[name] = data
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return records, nil
}

// WriteRecords puts those of another state folder in this one.
func (f Folder) WriteRecords(records Records) error {
	err := os.MkdirAll(f.Dir, 0o700)
	for _, name := range recordFiles {
		if err == nil && records[name] != nil {
			err = hostpath.WriteFile(f.Path(name), records[name])
		}
	}
	return err
}

// Stamp changes when a sandbox's spec, state or vault does. It is "" if there is none of them.
func (f Folder) Stamp() (stamp string) {
	for _, name := range []string{stateFile, specFile, vaultFile} {
		if info, err := fileinfo.Stat(f.Path(name)); err == nil {
			stamp += fmt.Sprintln(name, info.ID, info.Size, info.Changed.UnixNano())
		}
	}
	return stamp
}
