// Package image keeps OCI images: it pulls and imports them, checks every digest,
// and unpacks each layer once, in the form that an unprivileged overlay takes.
// Off Linux only an engine or a virtual machine can run one, so nothing is unpacked there.
package image

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/store"
)

// Store is the images of one state folder.
type Store struct{ State *store.Store }

// The entries of its folder.
const (
	blobsDir   = "blobs"
	layersDir  = "layers"
	recordsDir = "records"
	namesFile  = "names.json"
)

func (s Store) path(parts ...string) string {
	return filepath.Join(append([]string{s.State.Root(), "images"}, parts...)...)
}

func (s Store) recordFile(id string) string { return s.path(recordsDir, hexOf(id)+".json") }

func hexOf(digest string) string { return filepath.Base(strings.TrimPrefix(digest, "sha256:")) }

// Record describes a whole image. It is written last, and removed first.
type Record struct {
	store.Versioned
	// ID is the digest of its configuration, which is a blob too.
	ID     string    `json:"id"`
	Layers []Layer   `json:"layers"`
	Added  time.Time `json:"added"`
	// Settings spare a start the reading of the configuration and the layers.
	Settings backend.Settings `json:"settings"`
}

// Layer is one of an image's, the lowest first.
type Layer struct {
	// Blob is the digest of the archive, which an engine needs for its owners and modes.
	Blob string `json:"blob"`
	// Key names its folder. It stands for the layers below it too, since they decide what a link in it means.
	Key  string `json:"key"`
	Size int64  `json:"size"`
}

type names struct {
	store.Versioned
	// IDs has each image's by its full name.
	IDs map[string]string `json:"ids"`
}

func (s Store) names() (names, error) {
	var n names
	err := store.Read(s.path(namesFile), &n)
	if n.IDs == nil {
		n.IDs = map[string]string{}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return n, err
}

func (s Store) rename(change func(ids map[string]string) error) error {
	held, err := store.Lock(s.path(recordsDir))
	if err != nil {
		return err
	}
	defer held.Close()
	n, err := s.names()
	if err == nil {
		err = change(n.IDs)
	}
	if err != nil {
		return err
	}
	return store.WriteDurably(s.path(namesFile), &n)
}

// ErrAbsent means that the store has no such image.
var ErrAbsent = errors.New("there is no such image")

// Find returns the id of the image with a name.
func (s Store) Find(name string) (id string, err error) {
	full, err := fullName(name)
	if err != nil {
		return "", err
	}
	n, err := s.names()
	if id = n.IDs[full]; id == "" && err == nil {
		err = ErrAbsent
	}
	return id, err
}

// Use returns an image's record, and keeps Collect from it until the result is closed.
func (s Store) Use(id string) (Record, io.Closer, error) {
	var record Record
	held, err := filelock.Hold(s.recordFile(id), filelock.Shared)
	if err == nil {
		err = store.Read(s.recordFile(id), &record)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrAbsent
	}
	if err != nil {
		held.Close()
		return record, nil, err
	}
	return record, held, nil
}

// Listed is one name of an image. Package hutch documents the fields.
type Listed struct {
	Name  string    `json:"name"`
	ID    string    `json:"id"`
	Size  int64     `json:"size"`
	Added time.Time `json:"added"`
}

func (r Record) listed(full string) Listed {
	l := Listed{Name: shortName(full), ID: r.ID, Added: r.Added}
	for _, layer := range r.Layers {
		l.Size += layer.Size
	}
	return l
}

// List returns them by name.
func (s Store) List() ([]Listed, error) {
	n, err := s.names()
	list := []Listed{}
	for full, id := range n.IDs {
		var record Record
		err = cmp.Or(err, store.Read(s.recordFile(id), &record))
		list = append(list, record.listed(full))
	}
	slices.SortFunc(list, func(a, b Listed) int { return cmp.Compare(a.Name, b.Name) })
	return list, err
}

// Remove drops a name. Collect frees the space.
func (s Store) Remove(name string) error {
	full, err := fullName(name)
	if err != nil {
		return err
	}
	return s.rename(func(ids map[string]string) error {
		if ids[full] == "" {
			return hint.Because(hint.NotFound, fmt.Errorf("there is no image %s", name), "`hutch image ls` lists them")
		}
		delete(ids, full)
		return nil
	})
}

// Collect removes the images that have no name, are not in kept and are not in use, and then the layers that no image has.
// It does nothing while an image is being added. It returns the ids of those that are left.
func (s Store) Collect(kept []string) (removed, left []string, err error) {
	held, err := filelock.Hold(s.path(), filelock.Exclusive|filelock.NoWait)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, errors.New("an image is being added")
	}
	defer held.Close()
	n, err := s.names()
	if err != nil {
		return nil, nil, err
	}
	kept = slices.AppendSeq(slices.Clone(kept), maps.Values(n.IDs))
	needed := map[string]bool{}
	files, _ := fs.Glob(os.DirFS(s.path(recordsDir)), "*.json")
	for _, file := range files {
		var record Record
		if err := store.Read(s.path(recordsDir, file), &record); err != nil {
			return nil, nil, err // its layers could be any
		}
		if !slices.Contains(kept, record.ID) && s.dropIfUnused(record.ID) {
			continue
		}
		left, needed[hexOf(record.ID)] = append(left, record.ID), true
		for _, layer := range record.Layers {
			needed[layer.Key], needed[hexOf(layer.Blob)] = true, true
		}
	}
	for _, dir := range []string{layersDir, blobsDir} {
		entries, _ := os.ReadDir(s.path(dir))
		for _, entry := range entries {
			if path := s.path(dir, entry.Name()); !needed[entry.Name()] {
				removed, err = append(removed, path), cmp.Or(err, s.State.Discard(path))
			}
		}
	}
	return removed, left, err
}

func (s Store) dropIfUnused(id string) bool {
	held, err := filelock.Hold(s.recordFile(id), filelock.Exclusive|filelock.NoWait)
	if err != nil {
		return false
	}
	defer held.Close()
	return os.Remove(s.recordFile(id)) == nil
}

// readLayer hands read a stored layer as a plain tar.
func (s Store) readLayer(layer Layer, read func(io.Reader) error) error {
	blob, err := os.Open(s.path(blobsDir, hexOf(layer.Blob)))
	if err != nil {
		return err
	}
	defer blob.Close()
	plain, err := decompress(blob)
	if err != nil {
		return err
	}
	defer plain.Close()
	return read(plain)
}
