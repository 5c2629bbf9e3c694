package backendtest

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

func sayHost(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host) }

var networkChecks = []check{
	{"OnlyListedHostsAreReached", func(t *testing.T, f *fixture) {
		server := testkit.ServeTLS(t, sayHost)
		p := hutch.Policy{
			Routes: []string{server.Route("api.test"), "api.test:80=" + testkit.ServeHTTP(t, sayHost)}, CAs: []string{server.CA},
		}
		for _, scheme := range []string{"https", "http"} {
			equal(t, f.can(p, "get", scheme+"://api.test/"), "200 api.test")
			out := f.cannot(p, "get", scheme+"://other.test/")
			contains(t, out.stdout, "403 ", "other.test", "--allow other.test")
			contains(t, fmt.Sprint(out.Refusals), "--allow other.test")
		}
		contains(t, f.cannot(p, "get", "https://api.test:8443/").stdout, "--route api.test:8443=")
	}},
	{"DenyAndOffWin", func(t *testing.T, f *fixture) {
		routes := []string{"api.test:80=" + testkit.ServeHTTP(t, sayHost)}
		f.can(hutch.Policy{Routes: routes, Deny: []string{"other.test"}}, "get", "http://api.test/")
		contains(t, f.cannot(hutch.Policy{Routes: routes, Deny: []string{"*.test"}}, "get", "http://api.test/").stdout, "deny *.test")
		contains(t, f.cannot(hutch.Policy{Routes: routes, Net: "off"}, "get", "http://api.test/").stdout, "network is off")
	}},
	{"TheHostsLoopbackNeedsARoute", func(t *testing.T, f *fixture) {
		address := testkit.Serve(t, "tcp", "127.0.0.1:0", testkit.Greet)
		_, port, _ := net.SplitHostPort(address)
		f.cannot(hutch.Policy{Net: "open"}, "dial", "tcp", address)
		if !f.serves() {
			return // nothing can stand in for the host's port
		}
		routed := hutch.Policy{Routes: []string{"localhost:" + port + "=" + address}}
		equal(t, f.can(routed, "dial", "tcp", address), "hello\n")
		f.cannot(routed, "dial", "tcp", testkit.Serve(t, "tcp", "127.0.0.1:0", testkit.Greet))
		equal(t, f.can(hutch.Policy{Routes: []string{"localhost:25=" + address}}, "dial", "tcp", "localhost:25"), "hello\n")
		if f.traits != nil {
			address = "127.0.0.1:0" // the ports are the host's
		}
		equal(t, f.can(defaults, "echo", "tcp", address), "hello\n")
	}},
	{"NoDatagramLeaves", func(t *testing.T, f *fixture) {
		server, err := net.ListenPacket("udp", "127.0.0.1:0")
		testkit.Check(t, err)
		defer server.Close()
		_, err = f.try(hutch.Policy{Net: "open"}, nil, "datagram", server.LocalAddr().String(), "inside")
		testkit.Check(t, err)
		testkit.Check(t, exec.Command(f.probe, "datagram", server.LocalAddr().String(), "outside").Run())
		first := make([]byte, 100)
		n, _, err := server.ReadFrom(first)
		testkit.Check(t, err)
		equal(t, string(first[:n]), "outside")
	}},
	{"HostHeaderMustAgree", func(t *testing.T, f *fixture) {
		p := hutch.Policy{Routes: []string{"api.test:80=" + testkit.ServeHTTP(t, sayHost)}}
		contains(t, f.cannot(p, "get", "http://api.test/", "Host=other.test").stdout, "403 ")
		f.can(p, "get", "http://api.test/", "Host=API.test.")
	}},
	{"LastWordsAreDelivered", func(t *testing.T, f *fixture) {
		heard := make(chan string, 1)
		address := testkit.Serve(t, "tcp", "127.0.0.1:0", func(conn net.Conn) {
			data, _ := io.ReadAll(conn)
			heard <- string(data)
		})
		for range f.rounds() {
			f.can(hutch.Policy{Routes: []string{"log.test:514=" + address}}, "send", "log.test:514", "goodbye")
			select {
			case text := <-heard:
				equal(t, text, "goodbye")
			case <-time.After(testkit.Patience):
				t.Fatal("nothing arrived")
			}
		}
	}},
	{"EveryDecisionIsAnEvent", func(t *testing.T, f *fixture) {
		p := hutch.Policy{Routes: []string{"api.test:80=" + testkit.ServeHTTP(t, sayHost)}}
		for host, want := range map[string]string{"api.test": "connect true api.test 80", "other.test": "connect false other.test 80"} {
			out, err := f.try(p, nil, "send", host+":80", "")
			testkit.Check(t, err)
			var got []string
			for event, err := range f.client.Events(t.Context(), hutch.EventFilter{Sandbox: out.Name}) {
				testkit.Check(t, err)
				got = append(got, fmt.Sprintf("%s %t %s %d", event.Kind, event.Allowed, event.Host, event.Port))
			}
			equal(t, strings.Join(got, "\n"), want)
		}
	}},
}

const realKey = "made-up-key-0123456789-abcdefghijklmnop"

var secretChecks = []check{
	{"OnlyItsHostsGetTheRealValue", func(t *testing.T, f *fixture) {
		t.Setenv("TOKEN", realKey)
		var got atomic.Value
		server := testkit.ServeTLS(t, func(w http.ResponseWriter, r *http.Request) {
			got.Store(r.Header.Get("Authorization"))
			fmt.Fprint(w, r.Header.Get("Authorization"))
		})
		p := hutch.Policy{
			Secrets: []string{"TOKEN@one.test,two.test"}, CAs: []string{server.CA},
			Routes: []string{server.Route("one.test"), server.Route("two.test"), server.Route("three.test")},
		}
		for host, bound := range map[string]bool{"one.test": true, "two.test": true, "three.test": false} {
			echoed := f.can(p, "get", "https://"+host+"/", "Authorization=Bearer $TOKEN")
			equal(t, got.Load() == "Bearer "+realKey, bound)
			contains(t, echoed, "Bearer hutch")
		}
	}},
	{"TheRealValueIsNowhereInside", func(t *testing.T, f *fixture) {
		t.Setenv("TOKEN", realKey)
		search := []string{"search", realKey[:9], realKey[9:], "/proc", "/run", "/dev/shm", "/tmp", "/etc", "$HOME"}
		own := []string{"/run", "/dev/shm"}
		if f.traits != nil {
			own = []string{"$TMPDIR/../guest"}
			search = append(search[:3], "/proc", "$TMPDIR", "$HOME", own[0])
		}
		f.cannot(hutch.Policy{Secrets: []string{"TOKEN@api.test"}}, search...)
		f.can(hutch.Policy{Env: []string{"TOKEN"}}, search...)
		f.cannot(defaults, append([]string{"search", "PRIVATE ", "KEY"}, own...)...)
		f.can(defaults, append([]string{"search", "BEGIN ", "CERTIFICATE"}, own...)...)
	}},
	{"AnUnverifiedHostGetsNothing", func(t *testing.T, f *fixture) {
		t.Setenv("TOKEN", realKey)
		var requests atomic.Int32
		server := testkit.ServeTLS(t, func(http.ResponseWriter, *http.Request) { requests.Add(1) })
		p := hutch.Policy{Secrets: []string{"TOKEN@api.test"}, Routes: []string{server.Route("api.test")}}
		contains(t, f.cannot(p, "get", "https://api.test/", "Authorization=$TOKEN").stdout, "502 ", "--ca")
		equal(t, requests.Load(), 0)
		p.CAs = []string{server.CA}
		f.can(p, "get", "https://api.test/", "Authorization=$TOKEN")
	}},
}
