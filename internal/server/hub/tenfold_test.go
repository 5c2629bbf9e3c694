package hub

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

func TestTenTimesTheRequestsAtOnceAndTheBadCredentials(t *testing.T) {
	self, _ := os.Executable()
	settings := Settings{Options: hutch.Options{Program: self, StateDir: t.TempDir()}}
	synctest.Test(t, func(t *testing.T) {
		h, err := Open(settings, slog.New(slog.DiscardHandler))
		testkit.Check(t, err)
		defer h.Close()
		h.Handle(Route{Pattern: "GET /held", Authenticate: Anybody, Handler: func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) }})
		h.Handle(Route{Pattern: "GET /shut", Authenticate: func(*http.Request) (Caller, bool) { return Caller{}, false }})
		// This clock moves only once every request waits, so they are all there at once.
		ask := func(count int, path, refusal string) string {
			var mu sync.Mutex
			var all sync.WaitGroup
			statuses := map[int]int{}
			for range count {
				all.Go(func() {
					w := httptest.NewRecorder()
					h.ServeHTTP(w, &http.Request{Method: http.MethodGet, Host: "localhost", URL: &url.URL{Path: path}, RemoteAddr: "one.test:1"})
					mu.Lock()
					defer mu.Unlock()
					if w.Code != http.StatusTooManyRequests || w.Header().Get("Retry-After") == "1" && strings.Contains(w.Body.String(), refusal) {
						statuses[w.Code]++
					}
				})
			}
			all.Wait()
			return fmt.Sprint(statuses)
		}
		for _, c := range []struct {
			count               int
			path, refusal, want string
		}{
			{10 * 2048, "/held", "over 2048 requests", "map[200:2048 429:18432]"},
			{10 * 20, "/shut", "", "map[401:20 429:180]"},
			{2048, "/held", "", "map[200:2048]"},
			{20, "/shut", "", "map[401:20]"},
		} {
			if got := ask(c.count, c.path, c.refusal); got != c.want {
				t.Errorf("%d for %s: got %s, want %s", c.count, c.path, got, c.want)
			}
		}
	})
}
