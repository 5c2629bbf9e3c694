package team

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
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
	return hint.Because(hint.NotFound, fmt.Errorf("there is no organisation %.100q", id), "GET /v1/me names yours; the operator makes one with `hutchd org add`")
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

// ChangeOrg replaces those of its policy and its quota that are not nil. fits judges the policy.
func (t *Team) ChangeOrg(ctx context.Context, c Caller, org string, ceiling *wire.Policy, quota *Quota, fits func(wire.Policy) error) (o Org, err error) {
	if ceiling != nil {
		// Judging takes too long for a transaction, and is not for a caller who will be refused.
		if _, err := t.Org(ctx, c, org, Owner); err != nil {
			return o, err
		}
		if err := fits(*ceiling); err != nil {
			return o, err
		}
	}
	err = t.Do(ctx, c, org, Owner, func(ctx context.Context, a *Act) error {
		set := func(column string, value any) error {
			if _, err := a.ExecContext(ctx, `UPDATE orgs SET `+column+` = $1 WHERE id = $2`, asJSON(value), org); err != nil {
				return err
			}
			return a.Record(ctx, "org."+column, org, asJSON(value))
		}
		if ceiling != nil {
			if err := set("policy", ceiling); err != nil {
				return err
			}
		}
		if quota != nil {
			if err := cmp.Or(quota.check(), set("quota", quota)); err != nil {
				return err
			}
		}
		o, err = GetOrg(ctx, a, org)
		return err
	})
	return o, err
}

// Touch has every desk of the organisation refit its sandboxes, as a change of its policy does.
func (a *Act) Touch(ctx context.Context) error {
	_, err := a.ExecContext(ctx, `UPDATE orgs SET revision = revision + 1 WHERE id = $1`, a.Org)
	return err
}
