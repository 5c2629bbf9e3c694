package team

import (
	"cmp"
	"context"
	"errors"

	"github.com/hutch/hutch/internal/hint"
)

// Identity is a person, as a provider has vouched for them.
type Identity struct {
	// Issuer and Subject are the account. Nothing else is ever used to find one that has signed in before.
	Issuer, Subject string
	// Email must be "" unless the provider has verified it.
	Email, Name string
}

const maxSubject = 500

// Enter returns the member that an identity is, whom a provider of org has let in. At their first sign-in that is the one who was
// added with their email, or else, if mayJoin, a new one. then is called in the same transaction, to grant a credential.
func (t *Team) Enter(ctx context.Context, org string, who Identity, mayJoin bool, then func(context.Context, *Act, Member) error) (m Member, err error) {
	if account := who.Issuer + who.Subject; who.Issuer == "" || who.Subject == "" || printable(account, maxSubject) != account {
		return m, hint.Wrap(errors.New("the provider named no usable account"), "tell the operator")
	}
	who.Name = printable(who.Name, 200)
	who.Email, _ = parseEmail(who.Email) // one that is not usable counts as none
	err = t.Do(ctx, Server, org, Operator, func(ctx context.Context, a *Act) error {
		a.actor = "sign-in (" + who.Issuer + ")"
		if m, err = findMember(ctx, a, `id = (SELECT member FROM accounts WHERE issuer = $1 AND subject = $2)`, who.Issuer, who.Subject); err != nil {
			return err
		}
		if m.ID == "" || m.State == Left {
			if m, err = a.enrol(ctx, who, mayJoin && m.Org != org); err != nil {
				return err
			}
		}
		if m.Org != org {
			return errElsewhere
		} else if m.State != Active {
			return errNoMember
		}
		if m.Name = who.Name; m.Name != "" {
			if _, err := a.ExecContext(ctx, `UPDATE members SET name = $1 WHERE id = $2`, m.Name, m.ID); err != nil {
				return err
			}
		}
		if err := a.Record(ctx, "member.sign-in", m.Label(), ""); err != nil {
			return err
		}
		return then(ctx, a, m)
	})
	return m, err
}

var errNoMember = denied("you are not a member of this organisation", "ask one of its admins to add you")

// enrol gives an account its member.
func (a *Act) enrol(ctx context.Context, who Identity, mayJoin bool) (Member, error) {
	m, err := findMember(ctx, a, `claim = $1`, who.Email)
	if err != nil {
		return m, err
	}
	if m.ID == "" {
		// Whoever has left comes back only by being added.
		if left, err := findMember(ctx, a, `org = $1 AND email = $2 AND email <> '' LIMIT 1`, a.Org, who.Email); err != nil {
			return m, err
		} else if left.ID != "" || !mayJoin {
			return m, errNoMember
		}
		if m, err = a.insert(ctx, Member{Email: who.Email, Name: who.Name, Role: Ordinary}); err != nil {
			return m, err
		}
	}
	// An address that has passed to somebody else must not bring its last owner's sandboxes with it,
	// nor may one provider's admin become another's user by giving out their address.
	if taken, err := findMember(ctx, a, `id = (SELECT member FROM accounts WHERE member = $1)`, m.ID); err != nil {
		return m, err
	} else if taken.ID != "" {
		return m, conflict("another account has signed in with this email address", "if that was you, use it, or have the operator run `hutchd member unlink`; if not, an admin must offboard that member")
	}
	_, err = a.ExecContext(ctx, `INSERT INTO accounts VALUES ($1, $2, $3) ON CONFLICT (issuer, subject) DO UPDATE SET member = $3`, who.Issuer, who.Subject, m.ID)
	return m, err
}

// Unlink has a member's next sign-in find them by their email again, as when the company changes its provider. It is the operator's.
func (t *Team) Unlink(ctx context.Context, c Caller, org, id string) error {
	return t.Do(ctx, c, org, Operator, func(ctx context.Context, a *Act) error {
		m, err := a.activeMember(ctx, id)
		if err != nil {
			return err
		} else if m.Email == "" {
			return conflict(m.Label()+" has no email to be found by", "offboard them, with their new account as the successor")
		}
		_, err = a.ExecContext(ctx, `DELETE FROM accounts WHERE member = $1`, m.ID)
		return cmp.Or(err, a.Record(ctx, "member.unlink", m.Label(), ""))
	})
}
