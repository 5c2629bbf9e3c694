package team

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/store"
)

// maxKeys bounds those of one member.
const maxKeys = 100

// Key is what is known of an API key.
type Key struct {
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Member  string    `json:"member"`
	Scopes  []Scope   `json:"scopes"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	Token   string    `json:"token,omitempty" doc:"Only when it is made."`
}

// keyID is a part of the hash, which tells nothing of the token.
const keyID = `substr(hash, 1, 16)`

const selectKeys = `SELECT ` + keyID + `, name, member, scopes, created, expires FROM credentials WHERE kind = 'key' AND expires >= unixepoch() AND `

func scanKey(row database.Scanner) (k Key, err error) {
	var scopes string
	var created, expires int64
	err = row.Scan(&k.ID, &k.Name, &k.Member, &scopes, &created, &expires)
	if k.Scopes, k.Created = parseScopes(scopes), time.Unix(created, 0).UTC(); expires != forever {
		k.Expires = time.Unix(expires, 0).UTC()
	}
	return k, err
}

// Keys lists the caller's, or for an admin the whole organisation's.
func (t *Team) Keys(ctx context.Context, c Caller, org string) ([]Key, error) {
	return Look(ctx, t, c, org, Ordinary, func(ctx context.Context, a *Act) ([]Key, error) {
		if !a.By.Role.AtLeast(Admin) {
			return database.List(ctx, a, scanKey, selectKeys+`member = $1 ORDER BY created, hash`, a.By.ID)
		}
		return database.List(ctx, a, scanKey, selectKeys+`member IN (SELECT id FROM members WHERE org = $1) ORDER BY created, hash`, org)
	})
}

// MakeKey fills in the Grant's Kind and Token. Only the operator can make one for somebody else.
func (t *Team) MakeKey(ctx context.Context, c Caller, org string, g Grant) (made Key, err error) {
	if g.Name == "" || store.CheckName(g.Name) != nil || len(g.Scopes) == 0 || slices.ContainsFunc(g.Scopes, func(s Scope) bool { return !slices.Contains(AllScopes, s) }) {
		return made, hint.Wrap(errors.New("a key needs a name and scopes"), "a name is up to 200 bytes of printable text, and the scopes are read, run and manage")
	}
	g.Kind, g.Token, g.Member = APIKey, NewToken(), cmp.Or(g.Member, c.Member)
	g.Scopes = slices.DeleteFunc(slices.Clone(AllScopes), func(s Scope) bool { return s != Read && !slices.Contains(g.Scopes, s) })
	err = t.Do(ctx, c, org, Ordinary, func(ctx context.Context, a *Act) error {
		holder, err := a.activeMember(ctx, g.Member)
		if err != nil {
			return err
		}
		if !c.Operator && holder.ID != c.Member {
			return denied("a key enters its member's sandboxes, so each makes their own", "have them sign in")
		}
		if slices.ContainsFunc(g.Scopes, func(s Scope) bool { return !c.May(s) }) {
			return denied("a key cannot make one with more scopes than it has", "make it in the dashboard")
		}
		if g.Lifetime, err = c.bound(ctx, a, g.Lifetime); err != nil {
			return err
		}
		if held, err := database.List(ctx, a, scanKey, selectKeys+`member = $1`, holder.ID); err != nil {
			return err
		} else if len(held) >= maxKeys {
			return hint.Because(hint.Busy, fmt.Errorf("a member has at most %d keys", maxKeys), "revoke some")
		}
		if err := g.Store(ctx, a); err != nil {
			return err
		}
		if made, err = scanKey(a.QueryRowContext(ctx, selectKeys+`hash = $1`, hash(APIKey, g.Token))); err != nil {
			return err
		}
		made.Token = g.Token
		return a.Record(ctx, "key.make", holder.Label(), fmt.Sprintf("%s %q %s", made.ID, made.Name, made.Scopes))
	})
	return made, err
}

// bound keeps a key that a key makes from outliving it.
func (c Caller) bound(ctx context.Context, a *Act, lifetime time.Duration) (time.Duration, error) {
	makers, err := database.List(ctx, a, scanKey, selectKeys+`hash = $1`, c.credential)
	if len(makers) == 0 || makers[0].Expires.IsZero() {
		return lifetime, err
	}
	left := max(time.Until(makers[0].Expires), time.Second)
	return min(cmp.Or(lifetime, left), left), nil
}

// RevokeKey ends one of the caller's, or for an admin one of anybody whose role is not above theirs.
func (t *Team) RevokeKey(ctx context.Context, c Caller, org, id string) error {
	return t.Do(ctx, c, org, Ordinary, func(ctx context.Context, a *Act) error {
		keys, err := database.List(ctx, a, scanKey, selectKeys+keyID+` = $1 AND member IN (SELECT id FROM members WHERE org = $2)`, printable(id, 100), org)
		if err != nil {
			return err
		}
		if len(keys) == 0 || keys[0].Member != a.By.ID && !a.By.Role.AtLeast(Admin) {
			return hint.Because(hint.NotFound, fmt.Errorf("there is no key %.100q", id), "list the keys for their ids")
		}
		holder, err := a.Member(ctx, keys[0].Member)
		if err != nil {
			return err
		}
		// Any key may end itself, as at a sign-out.
		if !strings.HasPrefix(c.credential, id) && !c.May(Manage) {
			return denied("this key can revoke only itself", "use the dashboard, or a key with the scope manage")
		}
		if err := a.outranks(holder); err != nil {
			return err
		}
		if _, err := a.ExecContext(ctx, `DELETE FROM credentials WHERE member = $1 AND `+keyID+` = $2`, holder.ID, id); err != nil {
			return err
		}
		return a.Record(ctx, "key.revoke", holder.Label(), fmt.Sprintf("%s %q", id, keys[0].Name))
	})
}

// OperatorKeys lists those that are no member's, the oldest first.
func (t *Team) OperatorKeys(ctx context.Context) ([]Key, error) {
	return database.List(ctx, t.DB, scanKey, selectKeys+`member = '' ORDER BY created`)
}

// GrantOperator makes a credential that is no member's. With alone, it ends the others of its kind and name.
func (t *Team) GrantOperator(ctx context.Context, g Grant, alone bool) error {
	return t.Do(ctx, Server, "", Operator, func(ctx context.Context, a *Act) error {
		if alone {
			if _, err := a.ExecContext(ctx, `DELETE FROM credentials WHERE member = '' AND kind = $1 AND name = $2 AND hash <> $3`, string(g.Kind), g.Name, hash(g.Kind, g.Token)); err != nil {
				return err
			}
		}
		if err := g.Store(ctx, a); err != nil {
			return err
		}
		return a.Record(ctx, string(g.Kind)+".make", g.Name, "")
	})
}

// RevokeOperator ends those with a name, and reports whether there were any.
func (t *Team) RevokeOperator(ctx context.Context, kind Kind, name string) (found bool, err error) {
	err = t.Do(ctx, Server, "", Operator, func(ctx context.Context, a *Act) error {
		if found, err = database.Changed(ctx, a, `DELETE FROM credentials WHERE member = '' AND kind = $1 AND name = $2`, string(kind), printable(name, 200)); !found {
			return err
		}
		return a.Record(ctx, string(kind)+".revoke", name, "")
	})
	return found, err
}
