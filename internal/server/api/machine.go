package api

import (
	"context"
	"io"

	"github.com/hutch/hutch"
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
		return c.Prune(ctx), nil
	})
	answers(a, "GET /images", "images", "List the images.", func(_ context.Context, c *hutch.Client, _ *none) ([]hutch.Image, error) {
		return list(c.Images())
	})
	answers(a, "POST /images", "pullImage", "Fetch an image. It needs --permit images.", func(ctx context.Context, c *hutch.Client, in *ImageName) (hutch.Image, error) {
		if err := a.Rules.CheckImages(ctx); err != nil {
			return hutch.Image{}, err
		}
		return c.PullImage(ctx, in.Name, hutch.ImageOptions{})
	})
	takes(a, maxImage, "PUT /images", "importImage", "Store an archive as an image. It needs --permit images.", func(ctx context.Context, in *ImageName, body io.Reader) (hutch.Image, error) {
		if err := a.Rules.CheckImages(ctx); err != nil {
			return hutch.Image{}, err
		}
		return a.For(ctx).ImportImage(ctx, in.Name, body, hutch.ImageOptions{})
	})
	acts(a, "DELETE /images", "removeImage", "Drop an image. It needs --permit images.", func(ctx context.Context, c *hutch.Client, in *ImageName) error {
		if err := a.Rules.CheckImages(ctx); err != nil {
			return err
		}
		return c.RemoveImage(ctx, in.Name)
	})
}
