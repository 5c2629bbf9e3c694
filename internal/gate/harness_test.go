package gate

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/trust"
)

const realKey = "sk-made/up+KEY-0123456789-abcdefghijklmnop"

// publicAddr is never connected to: the fake dialer goes to a server on loopback instead.
var publicAddr = netip.MustParseAddr("11.22.33.44")

// bench is a gate whose resolver and dialer are fakes. It allows api.test,
// which has a secret, and plain.test, which has none.
type bench struct {
	t       *testing.T
	gate    *Gate
	rules   Rules
	standIn string
	roots   *x509.CertPool
	// addresses is what every name resolves to.
	addresses []netip.Addr
	env       map[string]string

	mu        sync.Mutex
	lookups   []string
	dials     []netip.AddrPort
	decisions []Decision
}

func newBench(t *testing.T, upstream, upstreamCA string) *bench {
	b := &bench{t: t, addresses: []netip.Addr{publicAddr}, roots: x509.NewCertPool()}
	authority, err := trust.NewAuthority()
	testkit.Check(t, err)
	key, err := secret.New("test", "KEY", realKey, []policy.Pattern{{Host: "api.test"}})
	testkit.Check(t, err)
	b.standIn = key.StandIn
	var extra []byte
	if upstreamCA != "" {
		extra = []byte(testkit.Read(t, upstreamCA))
	}
	b.roots.AppendCertsFromPEM(append(trust.PEM(authority.Certificate()), extra...))
	var allow []policy.Rule
	for _, pattern := range []policy.Pattern{{Host: "api.test"}, {Host: "plain.test"}, {Host: "plain.test", Port: 25}} {
		allow = append(allow, policy.Rule{Pattern: pattern, Origin: pattern.String()})
	}
	b.rules = Rules{Network: policy.NewNetwork(policy.NetList, allow, nil, nil), Secrets: []secret.Secret{key}}
	b.gate = New(b.rules, Config{
		Authority: authority, ExtraRoots: func() []byte { return extra }, Getenv: func(name string) string { return b.env[name] },
		Record:       func(d Decision) { note(b, &b.decisions, d) },
		OwnAddresses: func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr("11.22.33.99")}, nil },
		Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
			note(b, &b.lookups, host)
			return b.addresses, nil
		},
		Dial: func(ctx context.Context, addr netip.AddrPort) (relay.Conn, error) {
			if note(b, &b.dials, addr); upstream == "" {
				return nil, errors.New("connection refused")
			}
			return dial(ctx, netip.MustParseAddrPort(upstream))
		},
	})
	t.Cleanup(func() { b.gate.Close(0) })
	return b
}

func newTLSBench(t *testing.T, handler http.HandlerFunc) *bench {
	server := testkit.ServeTLS(t, handler)
	return newBench(t, server.Addr, server.CA)
}

func note[T any](b *bench, list *[]T, item T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	*list = append(*list, item)
}

func seen[T any](b *bench, list *[]T) []T {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(*list)
}

// connect plays the guest: it hands the gate one end of a connection, and returns the other.
func (b *bench) connect(host string, port uint16) *net.TCPConn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(b.t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	testkit.Check(b.t, err)
	caught, err := listener.Accept()
	testkit.Check(b.t, err)
	b.gate.Take(host, port, caught.(*net.TCPConn))
	b.t.Cleanup(func() { client.Close() })
	testkit.Check(b.t, client.SetDeadline(time.Now().Add(30*time.Second)))
	return client.(*net.TCPConn)
}

func (b *bench) connectTLS(host, serverName string) *tls.Conn {
	return tls.Client(b.connect(host, 443), &tls.Config{ServerName: serverName, RootCAs: b.roots})
}

// eachProtocol runs a test with a client for HTTP/1.1, and with one for HTTP/2.
func (b *bench) eachProtocol(test func(t *testing.T, client *http.Client)) {
	for _, name := range []string{"HTTP/1.1", "HTTP/2.0"} {
		var protocols http.Protocols
		protocols.SetHTTP1(name == "HTTP/1.1")
		protocols.SetHTTP2(name == "HTTP/2.0")
		transport := &http.Transport{
			Protocols: &protocols, TLSClientConfig: &tls.Config{RootCAs: b.roots}, DisableCompression: true,
			DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
				to, err := policy.ParseEndpoint(address)
				return b.connect(string(to.Host), to.Port), err
			},
		}
		b.t.Run(name, func(t *testing.T) { test(t, &http.Client{Transport: transport}) })
	}
}

// exchangeRaw sends bytes as they are, and returns the reply's status and body.
func exchangeRaw(t *testing.T, conn net.Conn, request string) (int, string) {
	t.Helper()
	_, err := io.WriteString(conn, request)
	testkit.Check(t, err)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testkit.Check(t, err)
	return reply.StatusCode, readAll(t, reply)
}

func readAll(t *testing.T, reply *http.Response) string {
	t.Helper()
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	testkit.Check(t, err)
	return string(body)
}

func get(t *testing.T, client *http.Client, url string, headers ...string) *http.Response {
	t.Helper()
	request, err := http.NewRequest(http.MethodGet, url, nil)
	testkit.Check(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	reply, err := client.Do(request)
	testkit.Check(t, err)
	return reply
}

func simpleGet(host string) string { return "GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n" }

func ok(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }

func want[T comparable](t *testing.T, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("got %#v, want %#v", got, wanted)
	}
}

func wantIn(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%q lacks %q", text, part)
	}
}
