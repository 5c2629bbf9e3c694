package gate

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func TestRefusedNameIsNeverLookedUp(t *testing.T) {
	b := newBench(t, testkit.ServeHTTP(t, ok), "")
	for _, host := range []string{"stolen-data.evil.test", "plain.test\x00.evil.test", "plain.test.evil.test", "xplain.test", "0x7f.1"} {
		status, _ := exchangeRaw(t, b.connect(host, 80), simpleGet("plain.test"))
		want(t, status, 403)
	}
	want(t, len(seen(b, &b.lookups))+len(seen(b, &b.dials)), 0)

	status, _ := exchangeRaw(t, b.connect("PLAIN.test.", 80), simpleGet("plain.test"))
	want(t, status, 200)
	want(t, fmt.Sprint(seen(b, &b.lookups), seen(b, &b.dials)), "[plain.test] [11.22.33.44:80]")
}

func TestAddressesAreVettedAfterResolution(t *testing.T) {
	b := newBench(t, testkit.ServeHTTP(t, ok), "")
	for _, address := range []string{
		"127.0.0.1", "10.1.2.3", "192.168.0.1", "169.254.169.254", "100.100.100.200", "0.0.0.0",
		"::1", "fe80::1", "fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "11.22.33.99",
	} {
		b.addresses = []netip.Addr{netip.MustParseAddr(address)}
		status, body := exchangeRaw(t, b.connect("plain.test", 80), simpleGet("plain.test"))
		want(t, status, 403)
		wantIn(t, body, "--route plain.test:80=")
	}
	want(t, len(seen(b, &b.dials)), 0)

	b.addresses = []netip.Addr{netip.MustParseAddr("10.1.2.3"), publicAddr}
	status, _ := exchangeRaw(t, b.connect("plain.test", 80), simpleGet("plain.test"))
	want(t, status, 200)
	want(t, fmt.Sprint(seen(b, &b.dials)), "[11.22.33.44:80]")
}

func TestRefusalSaysWhyOverTLS(t *testing.T) {
	b := newBench(t, "", "")
	b.eachProtocol(func(t *testing.T, client *http.Client) {
		reply := get(t, client, "https://other.test/")
		want(t, reply.StatusCode, 403)
		wantIn(t, readAll(t, reply), "--allow other.test")

		reply = get(t, client, "https://plain.test/")
		want(t, reply.StatusCode, 502)
		wantIn(t, readAll(t, reply), "connection refused")
	})
}

func TestServerNameMustAgree(t *testing.T) {
	var requests atomic.Int32
	b := newTLSBench(t, func(http.ResponseWriter, *http.Request) { requests.Add(1) })
	for _, host := range []string{"plain.test", "api.test"} {
		status, body := exchangeRaw(t, b.connectTLS(host, "other.test"), simpleGet("other.test"))
		want(t, status, 403)
		wantIn(t, body, `"other.test"`)
	}
	// Sent a byte at a time, the greeting is judged all the same.
	slow := tls.Client(trickle{b.connect("plain.test", 443)}, &tls.Config{ServerName: "other.test", RootCAs: b.roots})
	status, _ := exchangeRaw(t, slow, simpleGet("other.test"))
	want(t, status, 403)
	want(t, requests.Load(), 0)

	status, _ = exchangeRaw(t, b.connectTLS("plain.test", "PLAIN.test"), simpleGet("plain.test"))
	want(t, status, 200)
}

type trickle struct{ net.Conn }

func (c trickle) Write(data []byte) (int, error) {
	for i := range data {
		if _, err := c.Conn.Write(data[i : i+1]); err != nil {
			return i, err
		}
	}
	return len(data), nil
}

func TestOnlyHostsWithASecretAreOpened(t *testing.T) {
	server := testkit.ServeTLS(t, ok)
	b := newBench(t, server.Addr, server.CA)
	for host, opened := range map[string]bool{"api.test": true, "plain.test": false} {
		conn := b.connectTLS(host, host)
		testkit.Check(t, conn.Handshake())
		root := conn.ConnectionState().VerifiedChains[0][1]
		want(t, string(root.Raw) == string(b.gate.Authority.Certificate()), opened)
	}
}

func TestEveryRequestMustNameTheHost(t *testing.T) {
	var foreign atomic.Int32
	handler := func(_ http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.Host, "plain.test") && r.Host != "api.test" {
			foreign.Add(1)
		}
	}
	b := newBench(t, testkit.ServeHTTP(t, handler), "")
	for request, status := range map[string]int{
		simpleGet("other.test"):                                                                          403,
		"\r\n" + simpleGet("other.test"):                                                                 403,
		"GET http://other.test/ HTTP/1.1\r\nHost: plain.test\r\n\r\n":                                    403,
		"CONNECT other.test:443 HTTP/1.1\r\nHost: plain.test\r\n\r\n":                                    403,
		"GET / HTTP/1.1\r\nHost: plain.test\r\nhost: other.test\r\n\r\n":                                 403,
		"GET / HTTP/1.1\r\nHost : other.test\r\n\r\n":                                                    400,
		"POST / HTTP/1.1\r\nHost: plain.test\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n": 400,
		"GET / HTTP/1.1\r\nHost: plain.test\r\nX: " + strings.Repeat("x", maxHead) + "\r\n\r\n":          400,
		"GET http://plain.test/ HTTP/1.1\r\nHost: plain.test:80\r\n\r\n":                                 200,
	} {
		conn := b.connect("plain.test", 80)
		first, _ := exchangeRaw(t, conn, simpleGet("plain.test"))
		second, _ := exchangeRaw(t, conn, request)
		if first != 200 || second != status {
			t.Errorf("%.80q: got %d then %d, want 200 then %d", request, first, second, status)
		}
	}
	// Asking for an upgrade that is not granted earns no tunnel.
	conn := b.connect("plain.test", 80)
	exchangeRaw(t, conn, "GET / HTTP/1.1\r\nHost: plain.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	status, _ := exchangeRaw(t, conn, simpleGet("other.test"))
	want(t, status, 403)

	newTLSBench(t, handler).eachProtocol(func(t *testing.T, client *http.Client) {
		want(t, get(t, client, "https://api.test/").StatusCode, 200)
		want(t, get(t, client, "https://api.test/", "Host", "other.test").StatusCode, 403)
	})
	want(t, foreign.Load(), 0)
}

func TestOtherProtocolsPassThrough(t *testing.T) {
	echoAtEnd := func(conn net.Conn) {
		data, _ := io.ReadAll(conn)
		_, _ = conn.Write(data)
	}
	b := newBench(t, testkit.Serve(t, "tcp", "127.0.0.1:0", echoAtEnd), "")
	for _, message := range []string{"ping", "GET key\r\n", "\x16\x00\x00\x00binary", "SSH-2.0-x\r\n", "GE", ""} {
		conn := b.connect("plain.test", 25)
		_, _ = io.WriteString(conn, message)
		testkit.Check(t, conn.CloseWrite())
		got, err := io.ReadAll(conn)
		testkit.Check(t, err)
		want(t, string(got), message)
	}

	b = newBench(t, testkit.Serve(t, "tcp", "127.0.0.1:0", testkit.Greet), "")
	greeting, _ := bufio.NewReader(b.connect("plain.test", 25)).ReadString('\n')
	want(t, greeting, "hello\n")
}
