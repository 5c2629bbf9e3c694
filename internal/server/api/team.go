package api

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/server/audit"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/offboard"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/wire"
)

const (
	org    = " /orgs/{org}"
	member = org + "/members/{member}"
)

// InOrg is the part of a request that names an organisation.
type InOrg struct {
	Org string `path:"org" maxLength:"100"`
}

// OfMember is the part that names a member.
type OfMember struct {
	InOrg
	Member string `path:"member" maxLength:"254" doc:"Their id, or their email."`
}

// Me is who a credential is.
type Me struct {
	Name     string       `json:"name" doc:"The credential's."`
	Operator bool         `json:"operator"`
	Scopes   []team.Scope `json:"scopes"`
	Member   *team.Member `json:"member,omitempty"`
}

// NewOrg asks for an organisation.
type NewOrg struct {
	ID    string `json:"id" maxLength:"40"`
	Owner string `json:"owner,omitempty" maxLength:"254" doc:"An email."`
}

// NewMember asks for one.
type NewMember struct {
	Email string    `json:"email" maxLength:"254"`
	Role  team.Role `json:"role,omitempty" enum:"member,admin,owner" default:"member"`
}

// Succession names who gets a leaver's sandboxes.
type Succession struct {
	Successor string `json:"successor,omitempty" maxLength:"254" doc:"A member's id or email."`
}

// NewKey asks for one.
type NewKey struct {
	Name     string       `json:"name" maxLength:"200"`
	Scopes   []team.Scope `json:"scopes" maxItems:"3" doc:"Of read, run and manage."`
	Lifetime int          `json:"lifetime,omitempty" minimum:"0" maximum:"315360000" doc:"In seconds. By default it has no end."`
	Member   string       `json:"member,omitempty" maxLength:"254" doc:"Only the operator names one."`
}

// asks adds a route that answers with JSON, for which the caller matters and their sandboxes do not.
func asks[In, Out any](a *api, scope team.Scope, pattern, id, summary string, do func(context.Context, hub.Caller, *In) (Out, error)) {
	a.scope = scope
	answers(a, pattern, id, summary, func(ctx context.Context, _ *hutch.Client, in *In) (Out, error) {
		return do(ctx, hub.CallerOf(ctx), in)
	})
}

func (a *api) mountTeam() {
	asks(a, team.Read, "GET /me", "me", "Say who the credential is.", func(ctx context.Context, c hub.Caller, _ *none) (Me, error) {
		me := Me{Name: c.Name, Operator: c.Operator, Scopes: c.Scopes}
		if c.Member == "" {
			return me, nil
		}
		m, err := team.GetMember(ctx, a.DB, c.Member)
		me.Member = &m
		return me, a.DB.Explain(err)
	})
	asks(a, "", "GET /orgs", "orgs", "List the organisations, for the operator.", func(ctx context.Context, c hub.Caller, _ *none) ([]team.Org, error) {
		return a.Team.Orgs(ctx, c)
	})
	asks(a, "", "POST /orgs", "makeOrg", "Make one, as the operator.", func(ctx context.Context, c hub.Caller, in *struct{ Body NewOrg }) (team.Org, error) {
		if _, err := a.Team.MakeOrg(ctx, c, in.Body.ID, in.Body.Owner); err != nil {
			return team.Org{}, err
		}
		return a.Team.Org(ctx, c, in.Body.ID, team.Operator)
	})
	asks(a, team.Read, "GET"+org, "org", "Describe an organisation.", func(ctx context.Context, c hub.Caller, in *InOrg) (team.Org, error) {
		return a.Team.Org(ctx, c, in.Org, team.Ordinary)
	})
	asks(a, team.Manage, "PATCH"+org, "changeOrg", "Change its policy or its quota, as an owner.", func(ctx context.Context, c hub.Caller, in *struct {
		InOrg
		Body team.OrgChange
	}) (team.Org, error) {
		return a.Team.ChangeOrg(ctx, c, in.Org, in.Body, a.CheckOrgPolicy)
	})
	asks(a, team.Read, "GET"+org+"/audit", "audit", "List its audit trail, the newest first, for an admin.", func(ctx context.Context, c hub.Caller, in *struct {
		InOrg
		Before int64 `query:"before" minimum:"0" doc:"The last seq of the page before."`
		Limit  int   `query:"limit" default:"100" minimum:"1" maximum:"1000"`
	}) ([]audit.Entry, error) {
		return team.Look(ctx, a.Team, c, in.Org, team.Admin, func(ctx context.Context, act *team.Act) ([]audit.Entry, error) {
			return audit.Before(ctx, act, in.Org, cmp.Or(in.Before, math.MaxInt64), in.Limit)
		})
	})
	a.mountMembers()
	a.mountKeys()
	a.mountHandovers()
	a.mountModels()
}

func (a *api) mountMembers() {
	asks(a, team.Read, "GET"+org+"/members", "members", "List its members by id.", func(ctx context.Context, c hub.Caller, in *struct {
		InOrg
		Paged
	}) (page wire.Page[team.Member], err error) {
		if page.Items, err = a.Team.Members(ctx, c, in.Org, in.After, in.Limit+1); len(page.Items) > in.Limit {
			page.Items, page.Next = page.Items[:in.Limit], page.Items[in.Limit-1].ID
		}
		return page, err
	})
	asks(a, team.Manage, "POST"+org+"/members", "addMember", "Add one, as an admin. One who is there is returned as they are.", func(ctx context.Context, c hub.Caller, in *struct {
		InOrg
		Body NewMember
	}) (team.Member, error) {
		return a.Team.AddMember(ctx, c, in.Org, in.Body.Email, in.Body.Role)
	})
	asks(a, team.Manage, "PATCH"+member, "changeMember", "Change their role or their quota, as an admin.", func(ctx context.Context, c hub.Caller, in *struct {
		OfMember
		Body team.MemberChange
	}) (team.Member, error) {
		return a.Team.ChangeMember(ctx, c, in.Org, in.Member, in.Body)
	})
}

func (a *api) mountKeys() {
	asks(a, team.Read, "GET"+org+"/keys", "keys", "List your API keys, or as an admin everybody's.", func(ctx context.Context, c hub.Caller, in *InOrg) ([]team.Key, error) {
		return a.Team.Keys(ctx, c, in.Org)
	})
	asks(a, team.Manage, "POST"+org+"/keys", "makeKey", "Make one of your own. Its token is shown only now.", func(ctx context.Context, c hub.Caller, in *struct {
		InOrg
		Body NewKey
	}) (team.Key, error) {
		return a.Team.MakeKey(ctx, c, in.Org, team.Grant{Name: in.Body.Name, Scopes: in.Body.Scopes, Member: in.Body.Member, Lifetime: time.Duration(in.Body.Lifetime) * time.Second})
	})
	a.scope = team.Read // any key may end itself
	acts(a, "DELETE"+org+"/keys/{id}", "revokeKey", "End one of yours, or as an admin another member's.", func(ctx context.Context, _ *hutch.Client, in *struct {
		InOrg
		ID string `path:"id" maxLength:"100"`
	}) error {
		return a.Team.RevokeKey(ctx, hub.CallerOf(ctx), in.Org, in.ID)
	})
}

type successionInput struct {
	OfMember
	Body Succession
}

func (a *api) mountHandovers() {
	asks(a, team.Manage, "POST"+member+"/offboard", "offboard", "End their access now; then freeze, back up and hand over their sandboxes.", func(ctx context.Context, c hub.Caller, in *successionInput) (team.Handover, error) {
		return a.Team.Offboard(ctx, c, in.Org, in.Member, in.Body.Successor, offboard.Clerk{Hub: a.Hub}.CheckPossible)
	})
	asks(a, team.Manage, "POST"+member+"/restore", "restore", "Make a leaver's backup into sandboxes of a member's, as an admin.", func(ctx context.Context, c hub.Caller, in *successionInput) (team.Handover, error) {
		return a.Team.Restore(ctx, c, in.Org, in.Member, in.Body.Successor)
	})
	asks(a, team.Manage, "POST"+member+"/purge", "purge", "Remove a leaver's frozen sandboxes, as an admin. The backup stays.", func(ctx context.Context, c hub.Caller, in *OfMember) (team.Handover, error) {
		return a.Team.Purge(ctx, c, in.Org, in.Member)
	})
	a.scope = team.Manage
	acts(a, "POST"+member+"/skip", "skip", "Have a leaver's handovers that are held up go on without what fails, as an admin.", func(ctx context.Context, _ *hutch.Client, in *OfMember) error {
		return a.Team.Skip(ctx, hub.CallerOf(ctx), in.Org, in.Member)
	})
	asks(a, team.Read, "GET"+org+"/handovers", "handovers", "List the offboardings and the restores, for an admin.", func(ctx context.Context, c hub.Caller, in *InOrg) ([]team.Handover, error) {
		return a.Team.Handovers(ctx, c, in.Org)
	})
}
