package preview

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/server/hub"
)

const (
	// linkName is that of a link's query value, and of the cookie that it sets.
	linkName = "hutch_preview"
	// maxLinks bounds those of one sandbox.
	maxLinks = 1000
)

// Link lets whoever has it reach one port of one sandbox.
type Link struct {
	URL     string    `json:"url"`
	Expires time.Time `json:"expires"`
}

func hash(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// NewLink makes one. It does not wake the sandbox.
func NewLink(h *hub.Hub, sandbox string, port uint16, lifetime time.Duration) (Link, error) {
	// Elsewhere, a browser does not say which site a request comes from.
	if h.URL.Scheme != "https" && !strings.HasSuffix("."+hostname(h.PreviewDomain), ".localhost") {
		return Link{}, hint.Wrap(errors.New("a preview link needs HTTPS, or a domain beneath localhost"), "start hutchd with TLS, or with an https --url behind a proxy")
	}
	spec, err := h.Sandbox(sandbox).Spec()
	if err != nil {
		return Link{}, err
	}
	token, born, expires := rand.Text(), spec.Created.UnixNano(), time.Now().Add(lifetime).Unix()
	if _, err := h.DB.Exec(`DELETE FROM preview_links WHERE expires < $1 OR member = $4 AND sandbox = $2 AND born < $3`, time.Now().Unix(), sandbox, born, h.Member); err != nil {
		return Link{}, err
	}
	made, err := database.Changed(h.Closing, h.DB, `INSERT INTO preview_links SELECT $1, $2, $3, $4, $5, $6 WHERE (SELECT COUNT(*) FROM preview_links WHERE sandbox = $2 AND member = $6) < $7`,
		hash(token), sandbox, born, port, expires, h.Member, maxLinks)
	if err != nil {
		return Link{}, err
	}
	if !made {
		return Link{}, hint.Because(hint.Busy, fmt.Errorf("%q has %d preview links, which is the limit", sandbox, maxLinks), "DELETE its previews, which ends them all")
	}
	return Link{fmt.Sprintf("%s://%d-%s.%s/?%s=%s", h.URL.Scheme, port, idOf(h, sandbox), h.PreviewDomain, linkName, token), time.Unix(expires, 0).UTC()}, nil
}

// EndLinks ends all of a sandbox's, and with that their cookies.
func EndLinks(h *hub.Hub, sandbox string) error {
	_, err := h.Sandbox(sandbox).Spec()
	if err == nil {
		_, err = h.DB.Exec(`DELETE FROM preview_links WHERE sandbox = $1 AND member = $2`, sandbox, h.Member)
	}
	return err
}

// findLink returns the Unix time at which a token stops being good for t, or 0 if it is not good.
func (p *previews) findLink(t target, token string) (expires int64) {
	if token != "" {
		_ = p.DB.QueryRow(`SELECT expires FROM preview_links WHERE hash = $1 AND sandbox = $2 AND born = $3 AND port = $4 AND expires >= $5 AND member = $6`,
			hash(token), t.name, t.born, t.port, time.Now().Unix(), p.Member).Scan(&expires)
	}
	return expires
}
