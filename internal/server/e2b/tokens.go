package e2b

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"

	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/server/e2b/envd"
	"github.com/hutch/hutch/internal/server/hub"
)

// locate finds the member whose sandbox a request names. A signed URL names none, so each member's is tried, as often as a bad credential may be.
func (s *server) locate(r *http.Request) (member string, found bool) {
	if id := envd.SandboxNamed(r); id != "" {
		return hub.MemberIn(id), true
	}
	if !r.URL.Query().Has("signature") || s.HasFlooded(r) {
		return "", false
	}
	records, _ := database.List(r.Context(), s.DB, scan, `SELECT record FROM e2b_sandboxes WHERE member <> ''`)
	isSignedWith := envd.SignedWith(r)
	for _, sandbox := range records {
		if isSignedWith(s.accessToken(sandbox)) {
			return hub.MemberIn(sandbox.ID), true
		}
	}
	return "", false
}

// derive returns a secret that need not be stored, since the same parts give it again.
func (s *server) derive(parts ...string) string {
	mac := hmac.New(sha256.New, s.key)
	fmt.Fprintf(mac, "%q", parts)
	return hex.EncodeToString(mac.Sum(nil))
}

// accessToken is for commands, files and code.
func (s *server) accessToken(r record) string { return s.derive("access", r.ID, fmt.Sprint(r.Born)) }

// trafficToken is for previews and the list of contexts, and runs nothing.
func (s *server) trafficToken(r record) string { return s.derive("traffic", r.ID, fmt.Sprint(r.Born)) }
