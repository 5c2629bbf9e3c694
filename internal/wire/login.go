package wire

import (
	"crypto/sha256"
	"encoding/base64"
	"time"
)

// LoginProof asks for the key that a person has allowed in their browser.
type LoginProof struct {
	Code     string `json:"code"`
	Verifier string `json:"verifier"`
}

// LoginKey is a member's key, from `hutch login`.
type LoginKey struct {
	Org string `json:"org"`
	// Member names them for people.
	Member  string    `json:"member"`
	ID      string    `json:"id"`
	Token   string    `json:"token"`
	Expires time.Time `json:"expires"`
}

// Challenge is PKCE's S256 of a verifier.
func Challenge(verifier string) string {
	sum := sha256.Sum256([]byte(verifier))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}
