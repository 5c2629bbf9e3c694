package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/store"
)

// Catalog gets an image from wherever it is: the store, an engine or a registry. It implements backend.Images.
type Catalog struct {
	Store
	Home   string
	Paths  hostpath.Resolver
	Engine func(context.Context) (*engine.Engine, error)
	// DefaultFrom is the reference that Default is pulled from, or "". DefaultArgs are for its build.
	DefaultFrom string
	DefaultArgs []string
	// Notify is told of slow steps, and Progress, if set, of each piece.
	Notify   func(string)
	Progress Progress
}

// Fetch pulls a reference, or gets Default anew.
func (c Catalog) Fetch(ctx context.Context, name string) (Listed, error) {
	if !isDefault(name) {
		return c.pull(ctx, name, name)
	}
	if c.DefaultFrom != "" {
		listed, err := c.pull(ctx, c.DefaultFrom, Default)
		if err == nil || ctx.Err() != nil {
			return listed, err
		}
		c.Notify(err.Error())
	}
	return c.BuildDefault(ctx, engine.Build{})
}

func (c Catalog) pull(ctx context.Context, reference, as string) (Listed, error) {
	progress, told := c.Progress, time.Now()
	if progress == nil {
		progress = func(done, total int64) {
			if time.Since(told) > 5*time.Second {
				told = time.Now()
				c.Notify(fmt.Sprintf("pulling %s: %d of %d MB", reference, done/1e6, total/1e6))
			}
		}
	}
	return c.Pull(ctx, reference, as, logins{ctx, c.Home, c.Paths}, progress)
}

// BuildDefault builds it from the recipe in this program.
func (c Catalog) BuildDefault(ctx context.Context, build engine.Build) (Listed, error) {
	if _, err := c.Engine(ctx); err != nil {
		return Listed{}, hint.Wrap(fmt.Errorf("build the default image: %w", err), "or name an image to pull in its place: default = \"REFERENCE\" under [images] in config.toml")
	}
	scratch, err := store.NewScratch(c.State.ScratchPath())
	if err != nil {
		return Listed{}, err
	}
	defer func() { _ = scratch.Remove() }() // or else a sweep will
	build.Dir, build.Args = filepath.Join(scratch.Dir, "recipe"), slices.Concat(c.DefaultArgs, build.Args)
	if err := os.CopyFS(build.Dir, defaultRecipe()); err != nil {
		return Listed{}, err
	}
	c.Notify("building the default image, which takes some minutes, once")
	return c.Build(ctx, Default, build)
}

// Build has the engine build an image, and stores it.
func (c Catalog) Build(ctx context.Context, name string, build engine.Build) (Listed, error) {
	if _, err := fullName(name); err != nil {
		return Listed{}, err
	}
	e, err := c.Engine(ctx)
	if err != nil {
		return Listed{}, err
	}
	draft := c.tag(store.NewName())
	if err := e.Build(ctx, draft, build); err != nil {
		return Listed{}, fmt.Errorf("build %s: %w", name, err)
	}
	defer e.Untag(context.WithoutCancel(ctx), draft)
	listed, err := c.takeFrom(ctx, e, draft, name)
	if err == nil {
		// It would otherwise be loaded again, and its layers leave the engine's cache.
		_, err = e.Output(ctx, "tag", draft, c.tag(listed.ID))
		err = cmp.Or(err, c.noteEngineUse())
	}
	return listed, err
}

func (c Catalog) takeFrom(ctx context.Context, e *engine.Engine, reference, as string) (Listed, error) {
	archive := saved(ctx, e, reference)
	defer archive.Close()
	return c.Import(ctx, as, archive, c.Progress)
}

// repository is where an engine has the images of this store.
func (s Store) repository() string { return "hutch.localhost/" + s.State.Key() }

func (s Store) tag(id string) string { return s.repository() + ":" + hexOf(id) }

// Unpacked implements backend.Images.
func (c Catalog) Unpacked(ctx context.Context, want backend.Wanted) (backend.Unpacked, error) {
	record, held, err := c.local(want)
	if errors.Is(err, ErrAbsent) && want.Fetch {
		var listed Listed
		if listed, err = c.obtain(ctx, want.Name); err == nil {
			record, held, err = c.Use(listed.ID)
		}
	} else if errors.Is(err, ErrAbsent) {
		err = backend.ErrNotFetched
	}
	flatten := func(to io.Writer) error { return c.flatten(record, to) }
	return backend.Unpacked{ID: record.ID, Settings: record.Settings, Root: c.Root(record), Held: held, Flatten: flatten}, err
}

func (c Catalog) local(want backend.Wanted) (Record, io.Closer, error) {
	if record, held, err := c.Use(want.Pin); want.Pin != "" && !errors.Is(err, ErrAbsent) {
		return record, held, err
	}
	id, err := c.Find(want.Name)
	if err != nil {
		return Record{}, nil, err
	}
	return c.Use(id)
}

// obtain prefers an image that the user has built or pulled with their engine.
func (c Catalog) obtain(ctx context.Context, name string) (Listed, error) {
	if isDefault(name) {
		return c.Fetch(ctx, name)
	}
	if e, err := c.Engine(ctx); err == nil {
		if _, has, _ := e.Image(ctx, name); has {
			c.Notify(fmt.Sprintf("copying %s from %s", name, e.Name))
			return c.takeFrom(ctx, e, name, name)
		}
	}
	c.Notify("pulling " + name)
	return c.Fetch(ctx, name)
}

// usedEngineFile spares a prune the asking of an engine that has never had an image of the store.
const usedEngineFile = "in-engine"

func (s Store) noteEngineUse() error {
	return cmp.Or(os.MkdirAll(s.path(), 0o700), os.WriteFile(s.path(usedEngineFile), []byte("\n"), 0o600))
}

// Prune is Collect, and also has the engine drop its copies of what is gone.
func (c Catalog) Prune(ctx context.Context, kept []string) (removed, left []string, err error) {
	removed, left, err = c.Collect(kept)
	if _, statErr := os.Stat(c.path(usedEngineFile)); err != nil || statErr != nil {
		return removed, left, err
	}
	e, err := c.Engine(ctx)
	if err != nil {
		return removed, left, nil
	}
	tags, _ := e.Output(ctx, "images", "--format", "{{.Repository}}:{{.Tag}}", c.repository())
	for tag := range strings.FieldsSeq(tags) {
		if id, own := strings.CutPrefix(tag, c.repository()+":"); own && !slices.Contains(left, "sha256:"+id) && e.Untag(ctx, tag) {
			removed = append(removed, tag)
		}
	}
	return removed, left, nil
}
