package api

import (
	"context"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/server/preview"
)

// Preview asks for a link to a port.
type Preview struct {
	Port     uint16 `json:"port" minimum:"1" maximum:"65535"`
	Lifetime int    `json:"lifetime,omitempty" default:"86400" minimum:"1" maximum:"2592000" doc:"In seconds."`
}

func (a *api) mountPreviews() {
	answers(a, "POST"+sandbox+"/previews", "preview", "Make a link that opens one of its ports in a browser, for whoever has it.", func(ctx context.Context, _ *hutch.Client, in *struct {
		Named
		Body Preview
	}) (preview.Link, error) {
		return preview.NewLink(a.In(ctx), in.Name, in.Body.Port, time.Duration(in.Body.Lifetime)*time.Second)
	})
	acts(a, "DELETE"+sandbox+"/previews", "endPreviews", "End all of its preview links.", func(ctx context.Context, _ *hutch.Client, in *Named) error {
		return preview.EndLinks(a.In(ctx), in.Name)
	})
}
