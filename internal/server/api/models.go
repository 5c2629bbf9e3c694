package api

import (
	"context"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/models"
	"github.com/hutch/hutch/internal/server/team"
)

// OfProvider is the part of a request that names a provider.
type OfProvider struct {
	InOrg
	Style string `path:"style" maxLength:"40" doc:"anthropic, openai or gemini."`
}

// NewProvider replaces all of one.
type NewProvider struct {
	Key string `json:"key" maxLength:"4096" doc:"It is never shown again."`
	URL string `json:"url,omitempty" maxLength:"500" doc:"The base URL, as that provider's SDK takes it. By default its own."`
}

func (a *api) mountModels() {
	office := models.Office{Hub: a.Hub}
	asks(a, team.Read, "GET"+org+"/providers", "providers", "List its model providers, without their keys.", func(ctx context.Context, c hub.Caller, in *InOrg) ([]models.Provider, error) {
		return office.Providers(ctx, c, in.Org)
	})
	asks(a, team.Read, "GET"+org+"/usage", "usage", "List your use of models by day, or as an admin everybody's.", func(ctx context.Context, c hub.Caller, in *struct {
		InOrg
		Days int `query:"days" default:"30" minimum:"1" maximum:"366"`
	}) ([]models.Usage, error) {
		return office.Usage(ctx, c, in.Org, in.Days)
	})
	asks(a, team.Manage, "PUT"+org+"/providers/{style}", "setProvider", "Add one or replace its key, as an admin.", func(ctx context.Context, c hub.Caller, in *struct {
		OfProvider
		Body NewProvider
	}) (models.Provider, error) {
		return office.SetProvider(ctx, c, in.Org, in.Style, in.Body.Key, in.Body.URL)
	})
	a.scope = team.Manage
	acts(a, "DELETE"+org+"/providers/{style}", "removeProvider", "Forget one and its key, as an admin.", func(ctx context.Context, _ *hutch.Client, in *OfProvider) error {
		return office.RemoveProvider(ctx, hub.CallerOf(ctx), in.Org, in.Style)
	})
	acts(a, "DELETE"+member+"/virtual-keys", "revokeVirtualKeys", "End the virtual keys that you hold, or as an admin another member's. Later commands get new ones.", func(ctx context.Context, _ *hutch.Client, in *struct {
		OfMember
		Sandbox string `query:"sandbox" maxLength:"200" doc:"By default all."`
	}) error {
		return office.EndKeys(ctx, hub.CallerOf(ctx), in.Org, in.Member, in.Sandbox)
	})
}
