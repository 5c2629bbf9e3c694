package store

import (
	"path/filepath"
	"time"
)

// Login is the server that `hutch login` has chosen, with a member's key there.
type Login struct {
	Versioned
	Server  string    `json:"server"`
	Org     string    `json:"org"`
	Member  string    `json:"member"`
	KeyID   string    `json:"key_id"`
	Token   string    `json:"token"`
	Expires time.Time `json:"expires"`
}

// LoginFile takes the state folder's path, so that a start without a login need not open it twice.
func LoginFile(stateDir string) string { return filepath.Join(stateDir, "login.json") }
