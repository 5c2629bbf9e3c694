package signin

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/server/database"
)

// attemptFor is how long a person may take at their provider.
const attemptFor = 10 * time.Minute

// attempt is a sign-in that has begun. Only its browser has it, in a signed cookie, so that any replica can finish it
// and a stranger can make the server store nothing.
type attempt struct {
	Provider, State string
	Expires         int64
	// Login is nil for the dashboard.
	Login *login
}

func (s *service) derive(purpose, text string) string {
	mac := hmac.New(sha256.New, s.key)
	mac.Write([]byte(purpose + " " + text))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// trip gives each provider an address of its own to come back to, so that one cannot pass for another.
func (s *service) trip(a attempt) trip {
	return trip{s.URL.JoinPath("auth/callback", a.Provider).String(), a.State, s.derive("nonce", a.State), s.derive("verifier", a.State)}
}

// cookie is Lax, since the browser comes back from another site. With TLS, its prefix keeps a preview's subdomain from setting it.
func (s *service) cookie(value string, lifetime time.Duration) *http.Cookie {
	return s.BrowserCookie("hutch_signin", value, lifetime)
}

func (s *service) seal(a attempt) *http.Cookie {
	data, _ := json.Marshal(a) // only text and numbers
	text := base64.RawURLEncoding.EncodeToString(data)
	return s.cookie(text+"."+s.derive("attempt", text), attemptFor)
}

var errSpent = refuse(http.StatusBadRequest, "this sign-in has been used", again)

// attemptOf returns the one that a callback belongs to.
func (s *service) attemptOf(r *http.Request) (a attempt, err error) {
	var text, signature string
	if cookie, err := r.Cookie(s.cookie("", 0).Name); err == nil {
		text, signature, _ = strings.Cut(cookie.Value, ".")
	}
	data, _ := base64.RawURLEncoding.DecodeString(text)
	if !hmac.Equal([]byte(signature), []byte(s.derive("attempt", text))) || json.Unmarshal(data, &a) != nil ||
		a.Provider != r.PathValue("provider") || a.State != r.URL.Query().Get("state") {
		return a, refuse(http.StatusBadRequest, "this is not the sign-in that this browser has under way", again+", in one tab, and with cookies allowed")
	} else if time.Now().Unix() > a.Expires {
		return a, refuse(http.StatusBadRequest, "this sign-in has taken too long", again)
	}
	// spend decides. This only keeps a used code from the provider.
	ctx, cancel := s.DB.Bounded()
	defer cancel()
	spent, err := database.List(ctx, s.DB, database.Text, `SELECT state FROM spent_states WHERE state = $1`, a.State)
	if len(spent) > 0 {
		return a, errSpent
	}
	return a, s.DB.Explain(err)
}

// spend succeeds once.
func (a attempt) spend(ctx context.Context, tx database.Querier) error {
	// Each is kept a while longer, for a replica whose clock is behind.
	if _, err := tx.ExecContext(ctx, `DELETE FROM spent_states WHERE expires < $1`, time.Now().Add(-attemptFor).Unix()); err != nil {
		return err
	}
	first, err := database.Changed(ctx, tx, `INSERT INTO spent_states VALUES ($1, $2) ON CONFLICT (state) DO NOTHING`, a.State, a.Expires)
	if err == nil && !first {
		return errSpent
	}
	return err
}
