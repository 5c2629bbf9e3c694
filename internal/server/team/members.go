package team

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/mail"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/database"
)

// State is a member's.
type State string

// The states. Only an Active member has credentials.
const (
	Active  State = "active"
	Leaving State = "leaving"
	Left    State = "left"
)

// Member is one person in one organisation.
type Member struct {
	ID      string    `json:"id"`
	Org     string    `json:"org"`
	Email   string    `json:"email" doc:"Empty if their provider vouches for none."`
	Name    string    `json:"name"`
	Role    Role      `json:"role" enum:"member,admin,owner"`
	State   State     `json:"state" enum:"active,leaving,left"`
	Quota   Quota     `json:"quota"`
	Created time.Time `json:"created"`
	// Revision rises with each TouchMember.
	Revision int64 `json:"-"`
}

// Label names them for people.
func (m Member) Label() string { return cmp.Or(m.Email, strings.TrimSpace(m.Name+" #"+m.ID)) }

const selectMembers = `SELECT id, org, email, name, role, state, quota, created, revision FROM members WHERE `

func scanMember(row database.Scanner) (m Member, err error) {
	var quota []byte
	var created int64
	if err = row.Scan(&m.ID, &m.Org, &m.Email, &m.Name, &m.Role, &m.State, &quota, &created, &m.Revision); err == nil {
		m.Created, err = time.Unix(created, 0).UTC(), json.Unmarshal(quota, &m.Quota)
	}
	return m, err
}

// findMember returns one with no ID if there is none.
func findMember(ctx context.Context, q database.Querier, condition string, args ...any) (Member, error) {
	m, err := scanMember(q.QueryRowContext(ctx, selectMembers+condition, args...))
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return m, err
}

func noMember(id string) error {
	return hint.Because(hint.NotFound, fmt.Errorf("there is no member %.100q", id), "list the members for their ids")
}

// GetMember takes an id, or the email of one who has not left. It checks no caller.
func GetMember(ctx context.Context, q database.Querier, id string) (Member, error) {
	m, err := findMember(ctx, q, `id = $1 OR claim = $1`, strings.ToLower(printable(id, 300)))
	if err == nil && m.ID == "" {
		err = noMember(id)
	}
	return m, err
}

// Member returns one of the act's organisation. An email names the one who has it, or else the last who had.
func (a *Act) Member(ctx context.Context, id string) (Member, error) {
	m, err := findMember(ctx, a, `org = $2 AND (id = $1 OR email = $1 AND email <> '') ORDER BY state = 'left', created DESC LIMIT 1`, strings.ToLower(printable(id, 300)), a.Org)
	if err == nil && m.ID == "" {
		err = noMember(id)
	}
	return m, err
}

func (a *Act) activeMember(ctx context.Context, id string) (Member, error) {
	m, err := a.Member(ctx, id)
	if err == nil && m.State != Active {
		err = conflict(m.Label()+" has been offboarded", "add them again, or choose another member")
	}
	return m, err
}

func (a *Act) outranks(m Member) error {
	if !a.By.Role.AtLeast(m.Role) {
		return denied(fmt.Sprintf("that concerns the role %s, and yours is %s", m.Role, a.By.Role), "ask an owner")
	}
	return nil
}

func (a *Act) keepsAnOwner(ctx context.Context, without Member) error {
	other, err := findMember(ctx, a, `org = $1 AND role = 'owner' AND state = 'active' AND id <> $2 LIMIT 1`, a.Org, without.ID)
	if err == nil && without.Role == Owner && other.ID == "" {
		err = conflict(without.Label()+" is the last owner", "first make another member an owner")
	}
	return err
}

// Members lists a page of an organisation's, by id.
func (t *Team) Members(ctx context.Context, c Caller, org, after string, limit int) ([]Member, error) {
	return Look(ctx, t, c, org, Ordinary, func(ctx context.Context, a *Act) ([]Member, error) {
		return database.List(ctx, a, scanMember, selectMembers+`org = $1 AND id > $2 ORDER BY id LIMIT $3`, org, printable(after, 100), limit)
	})
}

const maxEmail = 254

func parseEmail(text string) (string, error) {
	text = strings.TrimSpace(text)
	// Only ASCII, since folding the case of other letters could make two addresses one.
	if address, err := mail.ParseAddress(text); err != nil || address.Address != text || len(text) > maxEmail || strings.ContainsFunc(text, func(r rune) bool { return r > '~' }) {
		return "", hint.Wrap(fmt.Errorf("%.100q is not an email address", text), "write it like ada@example.com")
	}
	return strings.ToLower(text), nil
}

func checkRole(role Role) error {
	if !role.AtLeast(Ordinary) || role == Operator {
		return hint.Wrap(fmt.Errorf("there is no role %.40q", role), "the roles are member, admin and owner")
	}
	return nil
}

// AddMember returns the record that exists, if there is one. It becomes theirs when they first sign in.
// For somebody who has left and had no email, it takes the id that they had.
func (t *Team) AddMember(ctx context.Context, c Caller, org, email string, role Role) (m Member, err error) {
	err = t.Do(ctx, c, org, Admin, func(ctx context.Context, a *Act) error {
		if err = cmp.Or(checkRole(role), a.outranks(Member{Role: role})); err == nil && IsID(email) {
			m, err = a.readmit(ctx, email, role)
		} else if err == nil {
			m, err = a.add(ctx, email, role)
		}
		return err
	})
	return m, err
}

var errElsewhere = conflict("that person belongs to another organisation", "they must be offboarded there first")

func (a *Act) add(ctx context.Context, email string, role Role) (Member, error) {
	email, err := parseEmail(email)
	if err != nil {
		return Member{}, err
	}
	switch m, err := findMember(ctx, a, `claim = $1`, email); {
	case err != nil:
		return m, err
	case m.ID == "":
		return a.insert(ctx, Member{Email: email, Role: role})
	case m.Org != a.Org:
		return Member{}, errElsewhere
	case m.State != Active:
		return Member{}, conflict(email+" is being offboarded", "add them again when that has ended")
	default:
		return m, nil
	}
}

// readmit gives a leaver's accounts to a new member.
func (a *Act) readmit(ctx context.Context, id string, role Role) (Member, error) {
	old, err := a.Member(ctx, id)
	if err != nil || old.State == Active {
		return old, err
	}
	refusal := conflict("only somebody who has left, had no email and has not come back is added by their id", "give their email")
	if old.State != Left || old.Email != "" {
		return old, refusal
	}
	m, err := a.insert(ctx, Member{Name: old.Name, Role: role})
	if err != nil {
		return m, err
	}
	if moved, err := database.Changed(ctx, a, `UPDATE accounts SET member = $1 WHERE member = $2`, m.ID, old.ID); !moved {
		return m, cmp.Or(err, refusal)
	}
	return m, nil
}

func (a *Act) insert(ctx context.Context, m Member) (Member, error) {
	// Nobody belongs to two, so adding such an address would lock its owner out of their own.
	if a.isReserved != nil && a.isReserved(a.Org, m.Email) {
		return Member{}, conflict("the domain of "+m.Email+" is another organisation's", "use another address, or ask the operator")
	}
	m.ID, m.Org, m.State, m.Created = newID(), a.Org, Active, time.Now().UTC().Truncate(time.Second)
	if _, err := a.ExecContext(ctx, `INSERT INTO members VALUES ($1, $2, $3, $4, $5, $6, $7, '{}', $8, 0)`,
		m.ID, m.Org, m.Email, sql.NullString{String: m.Email, Valid: m.Email != ""}, m.Name, string(m.Role), string(m.State), m.Created.Unix()); err != nil {
		return m, err
	}
	return m, a.Record(ctx, "member.add", m.Label(), string(m.Role))
}

// MemberChange sets what it has, and keeps the rest.
type MemberChange struct {
	Role    Role   `json:"role,omitempty" enum:"member,admin,owner"`
	Quota   *Quota `json:"quota,omitempty"`
	Replace bool   `json:"replace,omitempty" doc:"Drop the other keys of the quota."`
}

// ChangeMember returns them as they then are.
func (t *Team) ChangeMember(ctx context.Context, c Caller, org, id string, change MemberChange) (m Member, err error) {
	err = t.Do(ctx, c, org, Admin, func(ctx context.Context, a *Act) error {
		if m, err = a.activeMember(ctx, id); err != nil {
			return err
		}
		if err := a.outranks(m); err != nil {
			return err
		}
		if role := change.Role; role != "" && role != m.Role {
			if err := cmp.Or(checkRole(role), a.outranks(Member{Role: role}), a.keepsAnOwner(ctx, m), a.Record(ctx, "member.role", m.Label(), string(m.Role)+" to "+printable(string(role), 40))); err != nil {
				return err
			}
			m.Role = role
		}
		if m.Quota = m.Quota.changed(change.Quota, change.Replace); change.Quota != nil {
			if err := cmp.Or(m.Quota.check(), a.Record(ctx, "member.quota", m.Label(), asJSON(m.Quota))); err != nil {
				return err
			}
		}
		_, err = a.ExecContext(ctx, `UPDATE members SET role = $1, quota = $2 WHERE id = $3`, string(m.Role), asJSON(m.Quota), m.ID)
		return err
	})
	return m, err
}

// TouchMember is Touch for one desk.
func (a *Act) TouchMember(ctx context.Context, m Member) error {
	_, err := a.ExecContext(ctx, `UPDATE members SET revision = revision + 1 WHERE id = $1`, m.ID)
	return err
}
