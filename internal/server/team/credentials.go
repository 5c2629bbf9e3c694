package team

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/database"
)

// Kind says what a credential is good for.
type Kind string

// The kinds that the whole server knows. A part of it may have more.
const (
	// APIKey is a program's.
	APIKey Kind = "key"
	// SignIn is used once, to begin a Session of the dashboard.
	SignIn  Kind = "sign-in"
	Session Kind = "session"
	// PageSession is a session's cookie alone, which is good only for the dashboard's own files.
	PageSession Kind = "page"
)

// Scope is what a member's credential may do, as far as their role goes.
type Scope string

// The scopes. Every credential has Read.
const (
	// Read lists and describes, and enters no sandbox.
	Read Scope = "read"
	// Run makes, enters, changes and removes the member's sandboxes.
	Run Scope = "run"
	// Manage changes the organisation, and makes keys.
	Manage Scope = "manage"
)

// AllScopes are those of a session.
var AllScopes = []Scope{Read, Run, Manage}

// Grant is a credential as it is made. The Token itself is never stored.
type Grant struct {
	Kind        Kind
	Token, Name string
	// Member is "" for the operator's.
	Member string
	Scopes []Scope
	// Lifetime is 0 for ever.
	Lifetime time.Duration
}

const (
	maxToken = 200
	forever  = int64(math.MaxInt64)
)

func hash(kind Kind, token string) string {
	sum := sha256.Sum256([]byte(string(kind) + " " + token))
	return hex.EncodeToString(sum[:])
}

// NewToken returns a secret in the only form that every one of E2B's clients takes.
func NewToken() string {
	var secret [24]byte
	_, _ = rand.Read(secret[:])
	return "e2b_" + hex.EncodeToString(secret[:])
}

// Store makes the credential good.
func (g Grant) Store(ctx context.Context, q database.Querier) error {
	now, expires := time.Now().Unix(), forever
	if g.Lifetime > 0 {
		expires = time.Now().Add(g.Lifetime).Unix()
	}
	var scopes []string
	for _, scope := range g.Scopes {
		scopes = append(scopes, string(scope))
	}
	_, err := q.ExecContext(ctx, `DELETE FROM credentials WHERE expires < $1`, now)
	if err == nil {
		_, err = q.ExecContext(ctx, `INSERT INTO credentials VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (hash) DO NOTHING`,
			hash(g.Kind, g.Token), string(g.Kind), g.Name, now, expires, g.Member, strings.Join(scopes, " "))
	}
	return err
}

// isGood also covers one that was made as its member was leaving.
const isGood = `hash = $1 AND expires >= $2 AND (member = '' OR EXISTS (SELECT 1 FROM members WHERE id = credentials.member AND state = 'active'))`

// findQuery is prepared once, since every request has it.
const findQuery = `SELECT hash, name, member, scopes FROM credentials WHERE ` + isGood

func scanCaller(row database.Scanner) (c Caller, found bool) {
	var scopes string
	found = row.Scan(&c.credential, &c.Name, &c.Member, &scopes) == nil
	c.Scopes = parseScopes(scopes)
	return c, found
}

func parseScopes(text string) []Scope {
	scopes := []Scope{}
	for _, word := range strings.Fields(text) {
		scopes = append(scopes, Scope(word))
	}
	return scopes
}

// Find returns whose a credential is, if it is good.
func (t *Team) Find(kind Kind, token string) (Caller, bool) {
	if token == "" || len(token) > maxToken {
		return Caller{}, false
	}
	ctx, cancel := t.DB.Bounded()
	defer cancel()
	return scanCaller(t.find.QueryRowContext(ctx, hash(kind, token), time.Now().Unix()))
}

// Spend is Find for a credential that is then no longer good.
func (t *Team) Spend(kind Kind, token string) (Caller, bool) {
	ctx, cancel := t.DB.Bounded()
	defer cancel()
	c, found := scanCaller(t.DB.QueryRowContext(ctx, `DELETE FROM credentials WHERE `+isGood+` RETURNING hash, name, member, scopes`, hash(kind, token), time.Now().Unix()))
	c.credential = ""
	return c, found
}

// May reports whether the credential covers a scope. One that is no member's has no scopes to pass, and no member's covers "".
func (c Caller) May(scope Scope) bool {
	return c.Member == "" || scope == Read || slices.Contains(c.Scopes, scope)
}

func (c Caller) stillHolds(ctx context.Context, q database.Querier) error {
	_, err := database.Text(q.QueryRowContext(ctx, `SELECT name FROM credentials WHERE `+isGood, c.credential, time.Now().Unix()))
	if errors.Is(err, sql.ErrNoRows) {
		return denied("the credential has ended", "sign in again")
	}
	return err
}

// HasEnded reports that a credential which was good is so no longer.
func (t *Team) HasEnded(ctx context.Context, c Caller) bool {
	return c.credential != "" && hint.Is(c.stillHolds(ctx, t.DB), hint.Denied)
}
