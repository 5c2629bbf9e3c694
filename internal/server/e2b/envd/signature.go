package envd

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/server/hub"
)

const expiryKey = "signature_expiration"

// bySignatureOrToken takes a URL that has been signed for one operation, "read" or "write".
func (s *server) bySignatureOrToken(operation string) func(*http.Request) (hub.Caller, bool) {
	return func(r *http.Request) (hub.Caller, bool) {
		query := r.URL.Query()
		if caller, known := s.byToken(r); known || !query.Has("signature") {
			return caller, known
		}
		for _, box := range s.boxes.All() {
			if box.Token != "" && isSigned(query, operation, box.Token) {
				return hub.Caller{Name: callerPrefix + cmp.Or(box.ID, box.Name)}, true
			}
		}
		return hub.Caller{}, false
	}
}

func isSigned(query url.Values, operation, token string) bool {
	// Each sandbox costs a hash of these, before anything is known of the caller. With a colon in the user, one text would have two readings.
	user := query.Get("username")
	return !hasExpired(query) && len(query.Get("path")) <= 4096 && len(user) <= maxUser && !strings.Contains(user, ":") &&
		same(query.Get("signature"), sign(query, operation, token))
}

// SignedWith returns what tells whether a request's URL has a signature that was made with a token.
func SignedWith(r *http.Request) func(token string) bool {
	query := r.URL.Query()
	return func(token string) bool { return isSigned(query, "read", token) || isSigned(query, "write", token) }
}

// SandboxNamed returns the id that a request says it is for, or "".
func SandboxNamed(r *http.Request) string { return r.Header.Get(idHeader) }

func sign(query url.Values, operation, token string) string {
	parts := []string{query.Get("path"), operation, query.Get("username"), token}
	if query.Has(expiryKey) {
		parts = append(parts, query.Get(expiryKey))
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}

// hasExpired is true of a time that is no number, too.
func hasExpired(query url.Values) bool {
	text := query.Get(expiryKey)
	expiry, err := strconv.ParseInt(text, 10, 64)
	return query.Has(expiryKey) && (err != nil || len(text) > 20 || expiry < time.Now().Unix())
}
