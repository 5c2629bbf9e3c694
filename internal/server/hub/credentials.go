package hub

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"math"
	"net/http"
	"strings"
	"time"
)

// Kind says what a credential is good for.
type Kind string

// The kinds that the hub knows. A part of the server may have more.
const (
	// APIKey is a program's.
	APIKey Kind = "key"
	// SignIn is used once, to begin a Session, which is the operator's own.
	SignIn  Kind = "sign-in"
	Session Kind = "session"
)

// Credential is what is known of one. The secret itself is never stored.
type Credential struct {
	Name    string
	Created time.Time
}

const maxToken = 200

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

// Grant makes token a credential. A lifetime of 0 is for ever.
func (h *Hub) Grant(kind Kind, token, name string, lifetime time.Duration) error {
	now, expires := time.Now().Unix(), int64(math.MaxInt64)
	if lifetime > 0 {
		expires = time.Now().Add(lifetime).Unix()
	}
	_, err := h.DB.Exec(`DELETE FROM credentials WHERE expires < $1`, now)
	if err == nil {
		_, err = h.DB.Exec(`INSERT INTO credentials VALUES ($1, $2, $3, $4, $5) ON CONFLICT (hash) DO NOTHING`, hash(kind, token), kind, name, now, expires)
	}
	return err
}

// findQuery is prepared once, since every request has it.
const findQuery = `SELECT name FROM credentials WHERE hash = $1 AND expires >= $2`

// Find returns the name of a credential that is good.
func (h *Hub) Find(kind Kind, token string) (name string, found bool) {
	found = token != "" && len(token) <= maxToken && h.find.QueryRow(hash(kind, token), time.Now().Unix()).Scan(&name) == nil
	return name, found
}

// Spend is Find for a credential that is then no longer good.
func (h *Hub) Spend(kind Kind, token string) (name string, found bool) {
	found = len(token) <= maxToken &&
		h.DB.QueryRow(`DELETE FROM credentials WHERE hash = $1 AND expires >= $2 RETURNING name`, hash(kind, token), time.Now().Unix()).Scan(&name) == nil
	return name, found
}

// Revoke ends those of a kind that have a name, and counts them.
func (h *Hub) Revoke(kind Kind, name string) (int64, error) {
	result, err := h.DB.Exec(`DELETE FROM credentials WHERE kind = $1 AND name = $2`, kind, name)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// Credentials lists those of a kind, oldest first.
func (h *Hub) Credentials(kind Kind) (list []Credential, err error) {
	rows, err := h.DB.Query(`SELECT name, created FROM credentials WHERE kind = $1 AND expires >= $2 ORDER BY created`, kind, time.Now().Unix())
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var name string
		var created int64
		if err := rows.Scan(&name, &created); err != nil {
			return nil, err
		}
		list = append(list, Credential{Name: name, Created: time.Unix(created, 0)})
	}
	return list, rows.Err()
}

// Caller is who a request is from.
type Caller struct {
	Name string
	// Operator is set for the dashboard, whose user is the one who runs the server.
	Operator bool
}

// A session has two halves. A browser sends a cookie to every port of a host, and so to a sandbox's published
// server too. The other half is kept by the dashboard's own origin, and comes in a header.
const (
	SessionCookie = "hutch_session"
	SessionHeader = "Hutch-Session"
	// PageSession is the cookie alone, which is good only for the dashboard's own files.
	PageSession Kind = "page"
)

// ByKey authenticates a request by an API key, as a bearer token or as X-API-Key.
func (h *Hub) ByKey(r *http.Request) (Caller, bool) {
	token := r.Header.Get("X-API-Key")
	if scheme, rest, _ := strings.Cut(r.Header.Get("Authorization"), " "); token == "" && strings.EqualFold(scheme, "Bearer") {
		token = rest
	}
	name, found := h.Find(APIKey, token)
	return Caller{Name: name}, found
}

// ByKeyOrSession also takes the dashboard's session, from the dashboard's own origin.
func (h *Hub) ByKeyOrSession(r *http.Request) (Caller, bool) {
	cookie, err := r.Cookie(SessionCookie)
	half, site := r.Header.Get(SessionHeader), r.Header.Get("Sec-Fetch-Site")
	if half == "" {
		return h.ByKey(r)
	}
	if err != nil || site != "" && site != "same-origin" {
		return Caller{}, false
	}
	name, found := h.Find(Session, cookie.Value+" "+half)
	return Caller{Name: name, Operator: true}, found
}
