// Package team has a server's organisations, their members and their credentials.
//
// Each change checks its caller, is made and is recorded in one transaction, and those take turns. To a member, another
// organisation does not exist. TestEveryRouteAgainstEveryRole checks this.
package team

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/audit"
	"github.com/hutch/hutch/internal/server/database"
)

// Team is safe for concurrent use.
type Team struct {
	DB    *database.DB
	Trail audit.Trail
	// IsReserved, if set, reports that an email is for another organisation than org to add.
	IsReserved func(org, email string) bool
	find       *sql.Stmt
}

// Open takes the key of the audit trail.
func Open(db *database.DB, auditKey []byte) (*Team, error) {
	find, err := db.Prepare(findQuery)
	return &Team{DB: db, Trail: audit.Trail{DB: db, Key: auditKey}, find: find}, err
}

// Role is a member's.
type Role string

// The roles, from the least up.
const (
	Ordinary Role = "member"
	Admin    Role = "admin"
	Owner    Role = "owner"
	// Operator is above them all, and in no organisation.
	Operator Role = "operator"
)

// AtLeast is false of what is no role.
func (r Role) AtLeast(least Role) bool {
	order := []Role{Ordinary, Admin, Owner, Operator}
	return slices.Index(order, r) >= slices.Index(order, least)
}

// Caller is who a request is from.
type Caller struct {
	// Name is the credential's.
	Name string
	// Operator is set for the one who runs the server, at its command line or signed in by a link.
	Operator bool
	// Member is the id of one, or "". Scopes then bound what the credential may do.
	Member string
	Scopes []Scope
	// credential is its hash, if it was found in the database.
	credential string
}

// Server is the Caller of what hutchd does by itself, or is told at its command line.
var Server = Caller{Name: "hutchd", Operator: true}

// Act is a transaction whose caller has been checked.
type Act struct {
	database.Querier
	// By has only a Role for the operator.
	By  Member
	Org string

	actor      string
	trail      audit.Trail
	isReserved func(org, email string) bool
}

// Record adds to the audit trail.
func (a *Act) Record(ctx context.Context, action, target, detail string) error {
	return a.trail.Append(ctx, a, audit.Entry{Org: a.Org, Actor: a.actor, Action: action, Target: target, Detail: detail})
}

// Do calls change if, at that moment, the caller has at least a role in org. An org of "" is the whole server.
func (t *Team) Do(ctx context.Context, c Caller, org string, least Role, change func(context.Context, *Act) error) error {
	return t.DB.Transact(ctx, func(ctx context.Context, tx database.Querier) error {
		if _, err := t.Trail.Lock(ctx, tx); err != nil {
			return err
		}
		a, err := t.admit(ctx, tx, c, org, least)
		if err != nil {
			return err
		}
		return change(ctx, a)
	})
}

// Look is Do for what changes nothing, and need not wait for its turn.
func Look[T any](ctx context.Context, t *Team, c Caller, org string, least Role, read func(context.Context, *Act) (T, error)) (result T, err error) {
	err = t.DB.Transact(ctx, func(ctx context.Context, tx database.Querier) error {
		a, err := t.admit(ctx, tx, c, org, least)
		if err == nil {
			result, err = read(ctx, a)
		}
		return err
	})
	return result, err
}

// Note records an act on the whole server that the database has no other part in. It comes before the act.
func (t *Team) Note(ctx context.Context, c Caller, action, target, detail string) error {
	return t.DB.Transact(ctx, func(ctx context.Context, tx database.Querier) error {
		return t.Trail.Append(ctx, tx, audit.Entry{Actor: "operator (" + c.Name + ")", Action: action, Target: printable(target, 500), Detail: printable(detail, 4000)})
	})
}

func (t *Team) admit(ctx context.Context, tx database.Querier, c Caller, org string, least Role) (*Act, error) {
	a := &Act{Querier: tx, Org: org, By: Member{Role: Operator}, actor: "operator (" + c.Name + ")", trail: t.Trail, isReserved: t.IsReserved}
	if c.credential != "" {
		if err := c.stillHolds(ctx, tx); err != nil {
			return nil, err
		}
	}
	if c.Member == "" && !c.Operator {
		return nil, denied("this key is no member's", "sign in, and make a key of your own")
	}
	if c.Member != "" {
		var err error
		if a.By, err = GetMember(ctx, tx, c.Member); err != nil {
			return nil, err
		}
		if a.actor = a.By.Label() + " (" + c.Name + ")"; a.By.State != Active {
			return nil, denied("you have left the organisation", "ask one of its admins")
		}
	}
	if org != "" || least != Operator {
		if _, err := GetOrg(ctx, tx, org); err != nil {
			return nil, err
		} else if c.Member != "" && a.By.Org != org {
			return nil, noOrg(org)
		}
	}
	if !a.By.Role.AtLeast(least) {
		return nil, denied(fmt.Sprintf("that takes the role %s, and yours is %s", least, a.By.Role), "ask someone who has it")
	}
	return a, nil
}

func denied(why, next string) error { return hint.Because(hint.Denied, errors.New(why), next) }

func conflict(why, next string) error { return hint.Because(hint.Conflict, errors.New(why), next) }

// IDLength is that of a member's id, which has only lower-case letters and digits.
const IDLength = 12

func newID() string { return strings.ToLower(rand.Text()[:IDLength]) }

// IsID keeps what is none from a query and from a path.
func IsID(text string) bool {
	return len(text) == IDLength && !strings.ContainsFunc(text, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
}

// printable makes any text fit for either database, and for a terminal.
func printable(text string, most int) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, fmt.Sprintf("%.*s", most, text))
}
