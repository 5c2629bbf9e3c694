package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/hutch/hutch/internal/crash"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
)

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
