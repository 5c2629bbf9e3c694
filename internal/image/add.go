package image

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/store"
)

const (
	// maxLayers is what engines allow, and what fits in the options of one mount.
	maxLayers = 127
	// maxDocument bounds a configuration or a manifest, and maxBytes an archive, packed or not.
	maxDocument = 4 << 20
	maxBytes    = 64 << 30
)

// source is an image on its way in. Nothing of it has been checked.
type source struct {
	config []byte
	layers []sourceLayer
}

type sourceLayer struct {
	// digest is "" where the format has none.
	digest string
	size   int64
	open   func() (io.ReadCloser, error)
}

// Progress is told how many of an image's bytes have been read.
type Progress func(done, total int64)

// arrival is one image being added. All that is new stays in dir until all of it is whole.
type arrival struct {
	Store
	dir string
	// stack has the layers so far, and moves where each new file or folder belongs.
	stack stack
	moves map[string]string
	// known are the layers that the store has, by key.
	known       map[string]Layer
	done, total int64
	progress    Progress
}

// add stores the image that find returns. find may keep files in the folder that it is given.
func (s Store) add(ctx context.Context, name string, progress Progress, find func(dir string) (source, error)) (_ Listed, err error) {
	full, err := fullName(name)
	if err != nil {
		return Listed{}, err
	}
	defer func() {
		if disk.IsFull(err) {
			err = hint.Wrap(err, "free some space with `hutch image rm` and `hutch prune`, or set HUTCH_HOME to a folder on another disk")
		}
	}()
	if err := errors.Join(os.MkdirAll(s.path(blobsDir), 0o700), os.MkdirAll(s.path(layersDir), 0o700), os.MkdirAll(s.path(recordsDir), 0o700)); err != nil {
		return Listed{}, err
	}
	held, err := filelock.Hold(s.path(), filelock.Shared)
	if err != nil {
		return Listed{}, err
	}
	defer held.Close()
	scratch, err := store.NewScratch(s.State.ScratchPath())
	if err != nil {
		return Listed{}, err
	}
	defer func() { _ = scratch.Remove() }() // or else a sweep will
	from, err := find(scratch.Dir)
	if err != nil {
		return Listed{}, err
	}
	a := &arrival{Store: s, dir: scratch.Dir, moves: map[string]string{}, known: s.knownLayers(), progress: progress}
	record, err := a.take(ctx, from)
	if err == nil {
		err = a.settle(record)
	}
	if err != nil {
		return Listed{}, err
	}
	return record.listed(full), s.rename(func(ids map[string]string) error {
		ids[full] = record.ID
		return nil
	})
}

func (s Store) knownLayers() map[string]Layer {
	known := map[string]Layer{}
	files, _ := os.ReadDir(s.path(recordsDir))
	for _, file := range files {
		var record Record
		if store.Read(s.path(recordsDir, file.Name()), &record) == nil {
			for _, layer := range record.Layers {
				known[layer.Key] = layer
			}
		}
	}
	return known
}

func (a *arrival) take(ctx context.Context, from source) (Record, error) {
	record := Record{ID: fmt.Sprintf("sha256:%x", sha256.Sum256(from.config)), Added: time.Now().UTC()}
	config, err := v1.ParseConfigFile(bytes.NewReader(from.config))
	switch {
	case err != nil:
		return record, damaged(fmt.Errorf("its configuration cannot be read: %w", err))
	case config.OS != "linux" || config.Architecture != runtime.GOARCH:
		return record, wrongPlatform(config.OS + "/" + config.Architecture)
	case len(from.layers) == 0:
		return record, hint.Wrap(errors.New("it has no layers"), fmt.Sprintf("an image has from 1 to %d", maxLayers))
	case len(from.layers) > maxLayers: // the rest may not have been counted
		return record, hint.Wrap(fmt.Errorf("it has over %d layers", maxLayers), fmt.Sprintf("an image has from 1 to %d", maxLayers))
	case len(from.layers) != len(config.RootFS.DiffIDs):
		return record, damaged(fmt.Errorf("it has %d layers, and its configuration lists %d", len(from.layers), len(config.RootFS.DiffIDs)))
	}
	for _, layer := range from.layers {
		a.total += layer.size
	}
	chain := sha256.New()
	for i, next := range from.layers {
		diffID, before := config.RootFS.DiffIDs[i].String(), a.done
		chain.Write([]byte(diffID))
		layer, err := a.takeLayer(ctx, next, diffID, strings.ToLower(base32.StdEncoding.EncodeToString(chain.Sum(nil))[:28]))
		if err != nil {
			return record, cmp.Or(context.Cause(ctx), fmt.Errorf("layer %d: %w", i+1, err))
		}
		record.Layers = append(record.Layers, layer)
		a.advance(before + next.size - a.done)
	}
	record.Settings = a.stack.settings(config.Config)
	path := filepath.Join(a.dir, "config")
	a.moves[path] = a.path(blobsDir, hexOf(record.ID))
	return record, os.WriteFile(path, from.config, 0o600)
}

func (a *arrival) advance(bytes int64) {
	if a.done += bytes; a.progress != nil {
		a.progress(a.done, a.total)
	}
}

func damaged(err error) error {
	return hint.Wrap(err, "the image is damaged, or has been tampered with: get it again from its maker")
}

func wrongPlatform(has string) error {
	return hint.Wrap(fmt.Errorf("it is for %.200s, and this machine is linux/%s", has, runtime.GOARCH), "use an image that is built for linux/"+runtime.GOARCH)
}

// takeLayer unpacks an archive as it arrives. If its digests then differ, the folder is thrown away with the rest.
func (a *arrival) takeLayer(ctx context.Context, from sourceLayer, diffID, key string) (Layer, error) {
	if layer, has := a.known[key]; has {
		return layer, a.reuse(layer)
	}
	dir := filepath.Join(a.dir, key)
	blob, err := os.Create(dir + ".blob")
	if err != nil {
		return Layer{}, err
	}
	defer blob.Close()
	body, err := from.open()
	if err != nil {
		return Layer{}, err
	}
	defer body.Close()
	packedSum, plainSum := sha256.New(), sha256.New()
	packed := io.TeeReader(&counted{ctx: ctx, from: body, saw: a.advance}, io.MultiWriter(blob, packedSum))
	plain, err := decompress(packed)
	if err != nil {
		return Layer{}, explainDamage(err)
	}
	defer plain.Close()
	archive := &counted{ctx: ctx, from: io.TeeReader(plain, plainSum)}
	if err := a.unpack(dir, key, archive); err != nil {
		return Layer{}, explainDamage(err)
	}
	for _, rest := range []io.Reader{archive, packed} {
		if _, err := io.Copy(io.Discard, rest); err != nil {
			return Layer{}, explainDamage(err)
		}
	}
	layer := Layer{Blob: digestOf(packedSum), Key: key, Size: archive.count}
	if digestOf(plainSum) != diffID || from.digest != "" && from.digest != layer.Blob {
		return layer, damaged(errors.New("its content does not match its digest"))
	}
	a.moves[blob.Name()] = a.path(blobsDir, hexOf(layer.Blob))
	return layer, blob.Close()
}

func digestOf(sum hash.Hash) string { return fmt.Sprintf("sha256:%x", sum.Sum(nil)) }

// explainDamage tells a bad archive from a failure of this machine.
func explainDamage(err error) error {
	switch {
	case len(hint.Of(err)) > 0, errors.As(err, new(syscall.Errno)):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return damaged(errors.New("it is cut short"))
	}
	return damaged(err)
}

// settle moves what is new into the store.
func (a *arrival) settle(record Record) error {
	if _, err := os.Stat(a.recordFile(record.ID)); err == nil {
		return nil
	}
	// After a power cut, a record must not name files that are empty.
	if err := a.flush(); err != nil {
		return err
	}
	for from, to := range a.moves {
		// Another pull may have brought the same.
		if err := hostpath.Rename(from, to); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	return store.WriteDurably(a.recordFile(record.ID), &record)
}

// counted bounds a stream, and ends it with its context.
type counted struct {
	ctx   context.Context
	from  io.Reader
	count int64
	saw   func(int64)
}

func (c *counted) Read(into []byte) (int, error) {
	n, err := c.from.Read(into)
	if c.count += int64(n); c.count > maxBytes {
		return 0, hint.Because(hint.TooLarge, fmt.Errorf("it is larger than %d GiB", maxBytes>>30), "split it into layers")
	}
	if c.saw != nil {
		c.saw(int64(n))
	}
	return n, cmp.Or(context.Cause(c.ctx), err)
}
