package api

import (
	"context"
	"io"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/server/hub"
)

const maxImage = 64 << 30

// ImageName is the part of a request that names an image.
type ImageName struct {
	Name string `query:"name" required:"true" maxLength:"500"`
}

func (a *api) mountMachine() {
	answers(a, "GET /doctor", "doctor", "Check that sandboxes work on the server.", func(ctx context.Context, c *hutch.Client, _ *none) ([]hutch.Check, error) {
		return c.Doctor(ctx), nil
	})
	answers(a, "POST /prune", "prune", "Remove leftovers, and never a sandbox.", func(ctx context.Context, c *hutch.Client, _ *none) (hutch.Pruned, error) {
		return c.Prune(ctx)
	})
	answers(a, "GET /images", "images", "List the images.", func(ctx context.Context, c *hutch.Client, _ *none) ([]hutch.Image, error) {
		return list(c.Images(ctx))
	})
	answers(a, "POST /images", "pullImage", "Fetch an image. It needs --permit images.", func(ctx context.Context, c *hutch.Client, in *ImageName) (hutch.Image, error) {
		if err := a.changeImages(ctx, "image.pull", in.Name); err != nil {
			return hutch.Image{}, err
		}
		return c.PullImage(ctx, in.Name, hutch.ImageOptions{})
	})
	takes(a, maxImage, "PUT /images", "importImage", "Store an archive as an image. It needs --permit images.", func(ctx context.Context, in *ImageName, body io.Reader) (hutch.Image, error) {
		if err := a.changeImages(ctx, "image.import", in.Name); err != nil {
			return hutch.Image{}, err
		}
		return a.For(ctx).ImportImage(ctx, in.Name, body, hutch.ImageOptions{})
	})
	acts(a, "DELETE /images", "removeImage", "Drop an image. It needs --permit images.", func(ctx context.Context, c *hutch.Client, in *ImageName) error {
		if err := a.changeImages(ctx, "image.remove", in.Name); err != nil {
			return err
		}
		return c.RemoveImage(ctx, in.Name)
	})
}

// changeImages checks and records what every member's sandboxes may start from.
func (a *api) changeImages(ctx context.Context, action, name string) error {
	if err := a.In(ctx).Rules().CheckImages(ctx); err != nil {
		return err
	}
	return a.Team.Note(ctx, hub.CallerOf(ctx), action, name, "")
}
