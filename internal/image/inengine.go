package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/store"
)

// InEngine implements backend.Images.
func (c Catalog) InEngine(ctx context.Context, e *engine.Engine, want backend.Wanted) (found engine.Image, err error) {
	record, held, err := c.local(want)
	if err == nil {
		defer held.Close()
	}
	defer func() { found.Mirrors = record.Settings.Mirrors }()
	if want.Pin != "" {
		if found, has, err := e.Image(ctx, want.Pin); has || err != nil {
			return found, err
		}
	}
	if errors.Is(err, ErrAbsent) {
		var pullErr error
		if !isDefault(want.Name) {
			if found, pullErr = c.fromEngine(ctx, e, want); pullErr == nil {
				return c.withoutVolumes(ctx, e, found, want.Fetch)
			}
		}
		if !want.Fetch {
			return found, backend.ErrNotFetched
		}
		// The engine has a network and a proxy of its own, so this may still work.
		var listed Listed
		if listed, err = c.Fetch(ctx, want.Name); err == nil {
			if record, held, err = c.Use(listed.ID); err == nil {
				defer held.Close()
			}
		} else if pullErr != nil && !hint.Is(err, hint.NotFound) {
			err = hint.Wrap(fmt.Errorf("%w; nor could %s: %s", err, e.Name, pullErr.Error()), hint.Of(pullErr)...)
		}
	}
	if err != nil {
		return found, err
	}
	return c.load(ctx, e, c.tag(record.ID), want.Fetch, func() (source, error) { return c.source(record) })
}

func (c Catalog) fromEngine(ctx context.Context, e *engine.Engine, want backend.Wanted) (engine.Image, error) {
	found, has, err := e.Image(ctx, want.Name)
	switch {
	case has || err != nil:
		return found, err
	case !want.Fetch:
		return found, backend.ErrNotFetched
	}
	c.Notify("pulling " + want.Name)
	return e.Pull(ctx, want.Name)
}

// hasVolumes is false for Podman, which can be told to ignore them.
func hasVolumes(e *engine.Engine, image engine.Image) bool {
	return e.Name == engine.Docker && len(image.Config.Volumes) > 0
}

// withoutVolumes gives the engine a twin of one of its own images, with the same layers.
func (c Catalog) withoutVolumes(ctx context.Context, e *engine.Engine, own engine.Image, fetch bool) (engine.Image, error) {
	if !hasVolumes(e, own) || !fetch {
		return own, nil
	}
	scratch, err := store.NewScratch(c.State.ScratchPath())
	if err != nil {
		return own, err
	}
	defer func() { _ = scratch.Remove() }() // or else a sweep will
	spool, err := os.Create(filepath.Join(scratch.Dir, "archive"))
	if err != nil {
		return own, err
	}
	defer spool.Close()
	return c.load(ctx, e, c.tag(own.ID), fetch, func() (source, error) {
		archive := saved(ctx, e, own.ID)
		defer archive.Close()
		return readArchive(ctx, archive, spool)
	})
}

func saved(ctx context.Context, e *engine.Engine, reference string) io.ReadCloser {
	archive, to := io.Pipe()
	go func() { to.CloseWithError(e.Run(ctx, nil, to, "save", reference)) }()
	return archive
}

// load returns the engine's image with a tag, which it first makes from what read returns if need be.
func (c Catalog) load(ctx context.Context, e *engine.Engine, tag string, fetch bool, read func() (source, error)) (engine.Image, error) {
	found, has, err := e.Image(ctx, tag)
	switch {
	case has && !hasVolumes(e, found) || err != nil:
		return found, err
	case !fetch:
		return found, backend.ErrNotFetched
	}
	slow := time.AfterFunc(2*time.Second, func() { c.Notify("copying the image into " + e.Name + ", once") })
	defer slow.Stop()
	from, err := read()
	if err = cmp.Or(err, c.noteEngineUse()); err != nil {
		return found, err
	}
	archive, exported := io.Pipe()
	defer archive.Close()
	go func() { exported.CloseWithError(from.export(tag, exported)) }()
	if err := e.Run(ctx, archive, io.Discard, "load"); err != nil {
		return found, fmt.Errorf("copy the image into %s: %w", e.Name, err)
	}
	if found, has, err = e.Image(ctx, tag); err == nil && !has {
		err = fmt.Errorf("%s has lost the image that it was given", e.Name)
	}
	return found, err
}
