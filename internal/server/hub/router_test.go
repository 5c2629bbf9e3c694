package hub

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch"
)

func TestACallerThatStallsIsCutOff(t *testing.T) {
	const patience = 300 * time.Millisecond
	defer func(body, reader time.Duration) { bodyPatience, stuckReader = body, reader }(bodyPatience, stuckReader)
	bodyPatience, stuckReader = patience, patience
	self, _ := os.Executable()
	h, err := Open(Settings{Options: hutch.Options{Program: self, StateDir: t.TempDir()}}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	for pattern, handler := range map[string]http.HandlerFunc{
		"POST /unread": func(http.ResponseWriter, *http.Request) {},
		"GET /endless": func(w http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; _, err = w.Write(make([]byte, 1<<20)) {
			}
		},
		"POST /slow": func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(2 * patience)
			body, _ := io.ReadAll(r.Body)
			for range 2 {
				fmt.Fprint(w, len(body), r.Context().Err())
				w.(http.Flusher).Flush()
				time.Sleep(2 * patience)
			}
		},
	} {
		h.Handle(Route{Pattern: pattern, Handler: handler, Authenticate: Anybody})
	}
	server, closed := httptest.NewUnstartedServer(h), make(chan struct{}, 10)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			closed <- struct{}{}
		}
	}
	server.Start()
	defer server.Close()
	for _, head := range []string{
		"POST /unread HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9",
		"POST /unread HTTP/1.1\r\nHost: other.test\r\nContent-Length: 9",
		"POST //unread HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9",
		"GET /endless HTTP/1.1\r\nHost: localhost",
	} {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		fmt.Fprint(conn, head, "\r\n\r\n")
		select {
		case <-closed:
		case <-time.After(10 * time.Second):
			t.Errorf("it still waits after %q", head)
		}
	}

	r, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+"/slow", strings.NewReader(strings.Repeat("x", 50_000)))
	response, err := server.Client().Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if got, err := io.ReadAll(response.Body); string(got) != "50000 <nil>50000 <nil>" || err != nil {
		t.Errorf("a slow handler gave %q, %v", got, err)
	}
}
