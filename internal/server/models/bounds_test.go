package models

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/testkit"
)

func TestOnlyAFormThatTheMeterReadsIsAskedFor(t *testing.T) {
	gemini, err := styleNamed("gemini")
	testkit.Check(t, err)
	for query, want := range map[string]string{
		"alt=sse": "alt=sse", "alt=proto": "", "alt=sse&alt=proto": "", "alt=proto&alt=sse": "", "%61lt=proto": "", "%24alt=proto": "", "alt=proto&pageSize=5": "pageSize=5",
	} {
		c := call{style: gemini, in: httptest.NewRequest(http.MethodPost, "/v1beta/models/g:streamGenerateContent?"+query, nil)}
		out, err := c.outbound(t.Context(), account{URL: "https://provider.test"}, nil)
		if testkit.Check(t, err); out.URL.RawQuery != want {
			t.Errorf("%q goes on as %q, want %q", query, out.URL.RawQuery, want)
		}
	}
}

func TestKeysAreRevokedForOnlySoManyNames(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	self, _ := os.Executable()
	settings := hub.Settings{Options: hutch.Options{Program: self, StateDir: t.TempDir()}}
	if os.Getenv("HUTCH_TEST_DATABASE") == "postgres" {
		settings.Database = testkit.Postgres(t)
	}
	h, err := hub.Open(settings, slog.New(slog.DiscardHandler))
	testkit.Check(t, err)
	defer h.Close()
	ctx := t.Context()
	ada, err := h.Team.MakeOrg(ctx, team.Server, "acme", "ada@acme.test")
	testkit.Check(t, err)
	bob, err := h.Team.AddMember(ctx, team.Server, "acme", "bob@acme.test", team.Ordinary)
	testkit.Check(t, err)
	_, err = h.DB.ExecContext(ctx, `WITH RECURSIVE names (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM names WHERE n < $2)
		INSERT INTO virtual_key_ends SELECT $1, CAST(n AS TEXT), 1 FROM names`, ada.ID, maxNamed-1)
	testkit.Check(t, err)
	revoke := func(m team.Member, sandbox string) error {
		return Office{h}.EndKeys(ctx, team.Caller{Name: "own", Member: m.ID}, "acme", m.ID, sandbox)
	}

	testkit.Check(t, revoke(ada, "the last"))
	if err := revoke(ada, "one more"); !hint.Is(err, hint.Busy) {
		t.Errorf("a name over the bound gave %v", err)
	}
	if ends, err := countEnds(ctx, h.DB, ada.ID, "one more"); ends != 0 || err != nil {
		t.Errorf("it was recorded %d times: %v", ends, err)
	}
	// The bound holds up neither a name that is listed, nor all of them at once, nor another member.
	testkit.Check(t, revoke(ada, "the last"))
	testkit.Check(t, revoke(ada, ""))
	testkit.Check(t, revoke(bob, "one more"))
}
