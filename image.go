package hutch

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/image"
	"github.com/hutch/hutch/internal/remote"
)

// Image is one name in the image store.
type Image struct {
	Name string `json:"name"`
	// ID is the digest of its configuration.
	ID string `json:"id"`
	// Size is that of its layers unpacked, in bytes. Images share the layers that they have in common.
	Size  int64     `json:"size"`
	Added time.Time `json:"added"`
}

// ImageOptions say how to get an image.
type ImageOptions struct {
	// Progress, if set, is told how many bytes have been read, and of how many.
	Progress func(done, total int64)
}

func (c *Client) catalog(options ImageOptions) (image.Catalog, error) {
	catalog, err := c.host.Catalog(c.notify)
	catalog.Progress = options.Progress
	return catalog, err
}

// PullImage fetches an image with the logins of Docker and Podman, and checks every digest. If that fails, nothing of it is kept.
// The name "default" means the reference in config.toml, or else a build of hutch's own recipe.
func (c *Client) PullImage(ctx context.Context, name string, options ImageOptions) (Image, error) {
	if c.server != nil {
		return ask[Image](ctx, c, "POST /images", query("name", name), nil)
	}
	catalog, err := c.catalog(options)
	if err != nil {
		return Image{}, err
	}
	pulled, err := catalog.Fetch(ctx, name)
	return Image(pulled), err
}

// ImportImage stores a tar of a root file system, a docker archive or an OCI layout. It may be compressed with gzip, zstd or bzip2.
// If archive is an open folder, that is read as a layout.
func (c *Client) ImportImage(ctx context.Context, name string, archive io.Reader, options ImageOptions) (Image, error) {
	if c.server != nil {
		return ask[Image](ctx, c, "PUT /images", query("name", name), archive)
	}
	images := image.Store{State: c.host.Store}
	if file, is := archive.(*os.File); is {
		if info, err := file.Stat(); err == nil && info.IsDir() {
			imported, err := images.ImportFolder(ctx, name, file.Name(), options.Progress)
			return Image(imported), err
		}
	}
	imported, err := images.Import(ctx, name, archive, options.Progress)
	return Image(imported), err
}

// Build says how to build an image. The engine runs the recipe, outside any sandbox.
type Build struct {
	// Dir is the context, and File the recipe if it is not Dir's Dockerfile. For the name "default", no Dir means hutch's own.
	Dir, File string
	// Args hold NAME=VALUE. Network is the engine's, for the RUN steps.
	Args    []string
	Network string
	// Log, if set, is given what the engine prints.
	Log io.Writer
}

// BuildImage has Docker or Podman build an image, and stores it.
func (c *Client) BuildImage(ctx context.Context, name string, build Build) (Image, error) {
	if c.server != nil {
		return Image{}, remote.OnlyHere("a build")
	}
	catalog, err := c.catalog(ImageOptions{})
	if err != nil {
		return Image{}, err
	}
	var built image.Listed
	if name == image.Default && build.Dir+build.File == "" {
		built, err = catalog.BuildDefault(ctx, engine.Build(build))
	} else {
		built, err = catalog.Build(ctx, name, engine.Build(build))
	}
	return Image(built), err
}

// Images lists those in the store, by name.
func (c *Client) Images(ctx context.Context) ([]Image, error) {
	if c.server != nil {
		return ask[[]Image](ctx, c, "GET /images", nil, nil)
	}
	list, err := image.Store{State: c.host.Store}.List()
	return convert(list, func(l image.Listed) Image { return Image(l) }), err
}

// RemoveImage drops a name, and frees what nothing else uses. A sandbox that has started on the image keeps it.
func (c *Client) RemoveImage(ctx context.Context, name string) error {
	if c.server != nil {
		return c.tell(ctx, "DELETE /images", query("name", name), nil)
	}
	if err := (image.Store{State: c.host.Store}).Remove(name); err != nil {
		return err
	}
	if _, err := c.pruneImages(ctx); err != nil {
		c.notify(fmt.Sprintf("its space is not free yet (%v); `hutch prune` tries again", err))
	}
	return nil
}
