package e2b

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/testkit"
)

func TestNoSignatureIsTriedForAnAddressThatFloods(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	self, _ := os.Executable()
	settings := hub.Settings{Options: hutch.Options{Program: self, StateDir: t.TempDir()}}
	if os.Getenv("HUTCH_TEST_DATABASE") == "postgres" {
		settings.Database = testkit.Postgres(t)
	}
	// Failures are counted by the second, and this clock moves only when it is told to.
	synctest.Test(t, func(t *testing.T) {
		h, err := hub.Open(settings, slog.New(slog.DiscardHandler))
		testkit.Check(t, err)
		defer h.Close()
		ada, err := h.Team.MakeOrg(t.Context(), team.Server, "acme", "ada@acme.test")
		testkit.Check(t, err)
		s, sandbox := &server{Hub: h, key: []byte("made up")}, record{ID: "box" + (&hub.Hub{Member: ada.ID}).Suffix(), State: running}
		text, err := json.Marshal(sandbox)
		testkit.Check(t, err)
		_, err = h.DB.Exec(`INSERT INTO e2b_sandboxes VALUES ($1, $2, $3)`, sandbox.ID, string(text), ada.ID)
		testkit.Check(t, err)

		signed := func(from, token string) *http.Request {
			sum := sha256.Sum256([]byte(strings.Join([]string{"notes", "read", "", token}, ":")))
			r := httptest.NewRequest(http.MethodGet, "http://localhost/files?path=notes&signature="+url.QueryEscape("v1_"+base64.RawStdEncoding.EncodeToString(sum[:])), nil)
			r.RemoteAddr = from + ":1"
			return r
		}
		isFound := func(from string) bool {
			member, found := s.locate(signed(from, s.accessToken(sandbox)))
			return found && member == ada.ID
		}
		const plenty = 100
		for i := range plenty {
			if !isFound("one.test") {
				t.Fatalf("a good URL is not found after %d others", i)
			}
		}
		for i, status := 0, 0; status != http.StatusTooManyRequests; i++ {
			w := httptest.NewRecorder()
			h.ServeHTTP(w, signed("one.test", "wrong"))
			if status = w.Code; i == plenty {
				t.Fatalf("%d bad URLs are no flood: %s", i, w.Body)
			}
		}
		if isFound("one.test") {
			t.Error("the sandboxes are still searched for it")
		}
		if !isFound("other.test") {
			t.Error("another address is held up")
		}
		if time.Sleep(time.Second); !isFound("one.test") {
			t.Error("it is still held up in the next second")
		}
	})
}
