package team

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/wire"
)

// Org is an organisation.
type Org struct {
	ID      string      `json:"id"`
	Policy  wire.Policy `json:"policy" doc:"The ceiling, with keys of hutch.toml."`
	Quota   Quota       `json:"quota" doc:"Each member's, where they have none of their own."`
	Created time.Time   `json:"created"`
	// Revision rises with each Touch.
	Revision int64 `json:"-"`
}

// Quota bounds one member. What is left out is not set.
type Quota struct {
	Sandboxes int    `json:"sandboxes,omitempty" minimum:"0" maximum:"1000000"`
	CPUs      string `json:"cpus,omitempty" maxLength:"40" doc:"For each sandbox, as are memory and disk."`
	Memory    string `json:"memory,omitempty" maxLength:"40"`
	Disk      string `json:"disk,omitempty" maxLength:"40"`
	// The rest is for the model gateway.
	RequestsPerMinute int   `json:"requests_per_minute,omitempty" minimum:"0" maximum:"1000000"`
	TokensPerDay      int64 `json:"tokens_per_day,omitempty" minimum:"0" maximum:"1000000000000"`
}

// Over returns q, with what it does not set taken from usual.
func (q Quota) Over(usual Quota) Quota {
	return Quota{
		cmp.Or(q.Sandboxes, usual.Sandboxes), cmp.Or(q.CPUs, usual.CPUs), cmp.Or(q.Memory, usual.Memory), cmp.Or(q.Disk, usual.Disk),
		cmp.Or(q.RequestsPerMinute, usual.RequestsPerMinute), cmp.Or(q.TokensPerDay, usual.TokensPerDay),
	}
}

// Limits returns those for each sandbox.
func (q Quota) Limits() policy.Policy {
	return policy.Policy{CPUs: q.CPUs, Memory: q.Memory, Disk: q.Disk}
}

func (q Quota) check() error {
	if _, err := q.Limits().Limits(policy.Limits{}); err != nil {
		return hint.Wrap(errors.New("the quota's "+strings.TrimPrefix(err.Error(), "--")), "write cpus like 2 or 0.5, and a size like 4g")
	}
	return nil
}

func asJSON(value any) string {
	data, _ := json.Marshal(value) // all have come from JSON
	return string(data)
}

var orgID = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,39}$`)

func noOrg(id string) error {
	return hint.Because(hint.NotFound, fmt.Errorf("there is no organisation %.100q", id), "GET /v1/me names a member's; `hutchd org ls` lists them, and `hutchd org add` makes one")
}

func scanOrg(row database.Scanner) (o Org, err error) {
	var ceiling, quota []byte
	var created int64
	if err = row.Scan(&o.ID, &ceiling, &quota, &created, &o.Revision); err == nil {
		o.Created, err = time.Unix(created, 0).UTC(), cmp.Or(json.Unmarshal(ceiling, &o.Policy), json.Unmarshal(quota, &o.Quota))
	}
	return o, err
}

// GetOrg checks no caller.
func GetOrg(ctx context.Context, q database.Querier, id string) (Org, error) {
	if !orgID.MatchString(id) {
		return Org{}, noOrg(id)
	}
	o, err := scanOrg(q.QueryRowContext(ctx, `SELECT * FROM orgs WHERE id = $1`, id))
	if errors.Is(err, sql.ErrNoRows) {
		err = noOrg(id)
	}
	return o, err
}

// Org returns one in which the caller has at least a role.
func (t *Team) Org(ctx context.Context, c Caller, id string, least Role) (Org, error) {
	return Look(ctx, t, c, id, least, func(ctx context.Context, a *Act) (Org, error) { return GetOrg(ctx, a, id) })
}

// Orgs lists them all, for the operator.
func (t *Team) Orgs(ctx context.Context, c Caller) ([]Org, error) {
	return Look(ctx, t, c, "", Operator, func(ctx context.Context, a *Act) ([]Org, error) {
		return database.List(ctx, a, scanOrg, `SELECT * FROM orgs ORDER BY id`)
	})
}

// MakeOrg returns its owner. With no email for one, the operator must name one among those who sign in.
func (t *Team) MakeOrg(ctx context.Context, c Caller, id, email string) (owner Member, err error) {
	if !orgID.MatchString(id) {
		return owner, hint.Wrap(fmt.Errorf("%.100q cannot name an organisation", id), "use up to 40 lower-case letters, digits and hyphens")
	}
	err = t.Do(ctx, c, "", Operator, func(ctx context.Context, a *Act) error {
		made, err := database.Changed(ctx, a, `INSERT INTO orgs VALUES ($1, '{}', '{}', $2, 0) ON CONFLICT (id) DO NOTHING`, id, time.Now().Unix())
		if err != nil {
			return err
		} else if !made {
			return hint.Because(hint.Exists, fmt.Errorf("the organisation %s exists", id), "choose another name")
		}
		a.Org = id
		if err = a.Record(ctx, "org.make", id, ""); err == nil && email != "" {
			owner, err = a.add(ctx, email, Owner)
		}
		return err
	})
	return owner, err
}

// OrgChange sets the keys that it has, and keeps the others.
type OrgChange struct {
	Policy  *wire.Policy `json:"policy,omitempty" doc:"A key that is null is removed."`
	Quota   *Quota       `json:"quota,omitempty"`
	Replace bool         `json:"replace,omitempty" doc:"Drop the other keys of the policy or the quota that is sent."`
}

func (change OrgChange) appliedTo(o Org) Org {
	if change.Policy != nil {
		if change.Replace {
			clear(o.Policy)
		}
		maps.Copy(o.Policy, *change.Policy)
		maps.DeleteFunc(o.Policy, func(_ string, value any) bool { return value == nil })
	}
	o.Quota = o.Quota.changed(change.Quota, change.Replace)
	return o
}

func (q Quota) changed(by *Quota, replace bool) Quota {
	if by == nil {
		return q
	} else if replace {
		return *by
	}
	return by.Over(q)
}

// ChangeOrg has fits judge the policy.
func (t *Team) ChangeOrg(ctx context.Context, c Caller, org string, change OrgChange, fits func(wire.Policy) error) (o Org, err error) {
	if change.Policy != nil {
		// Judging takes too long for a transaction, and is not for a caller who will be refused.
		if o, err = t.Org(ctx, c, org, Owner); err == nil {
			err = fits(change.appliedTo(o).Policy)
		}
		if err != nil {
			return o, err
		}
	}
	err = t.Do(ctx, c, org, Owner, func(ctx context.Context, a *Act) error {
		if o, err = GetOrg(ctx, a, org); err != nil {
			return err
		}
		if o = change.appliedTo(o); change.Policy != nil {
			err = a.Record(ctx, "org.policy", org, asJSON(o.Policy))
		}
		if change.Quota != nil {
			err = cmp.Or(err, o.Quota.check(), a.Record(ctx, "org.quota", org, asJSON(o.Quota)))
		}
		if err == nil {
			_, err = a.ExecContext(ctx, `UPDATE orgs SET policy = $1, quota = $2 WHERE id = $3`, asJSON(o.Policy), asJSON(o.Quota), org)
		}
		return err
	})
	return o, err
}

// Touch has every desk of the organisation refit its sandboxes, as a change of its policy does.
func (a *Act) Touch(ctx context.Context) error {
	_, err := a.ExecContext(ctx, `UPDATE orgs SET revision = revision + 1 WHERE id = $1`, a.Org)
	return err
}
