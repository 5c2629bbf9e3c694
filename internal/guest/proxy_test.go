package guest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/relay"
)

func parse(text string) (proxyRequest, error) {
	return readProxyRequest(bufio.NewReader(strings.NewReader(text)))
}

var longHeader = "X: " + strings.Repeat("x", 10_000) + "\r\n"

var proxyRequests = map[string]proxyRequest{
	"CONNECT A.test:443 HTTP/1.1\r\nPROXY-Authorization:  Basic abc \r\n\r\n": {link.Destination{Host: "a.test", Port: 443}, "abc", ""},
	"CONNECT [2001:db8::1]:22 HTTP/1.0\n\n":                                   {link.Destination{Host: "2001:db8::1", Port: 22}, "", ""},
	"GET http://a.test HTTP/1.1\r\nHost: a.test\r\nProxy-Authorization: Basic abc\r\nProxy-Connection: keep-alive\r\nConnection: keep-alive\r\n\r\n": {
		link.Destination{Host: "a.test", Port: 80}, "abc", "GET / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n",
	},
	"GET http://a.test:81?q=/ HTTP/1.1\r\nConnection: keep-alive, Upgrade\r\n\r\n": {
		link.Destination{Host: "a.test", Port: 81}, "", "GET /?q=/ HTTP/1.1\r\nConnection: Upgrade\r\n\r\n",
	},
	"PUT http://a.test/p HTTP/1.1\r\n" + longHeader + "\r\n": {
		link.Destination{Host: "a.test", Port: 80}, "", "PUT /p HTTP/1.1\r\n" + longHeader + "Connection: close\r\n\r\n",
	},
}

var badProxyRequests = []string{
	"", "\r\n\r\n", "CONNECT a.test:443 HTTP/1.1\r\n", "CONNECT a.test:443\r\n\r\n",
	"CONNECT a.test HTTP/1.1\r\n\r\n", "CONNECT a.test:65536 HTTP/1.1\r\n\r\n", "CONNECT :443 HTTP/1.1\r\n\r\n",
	"GET / HTTP/1.1\r\n\r\n", "GET https://a.test/ HTTP/1.1\r\n\r\n", "GET http:///p HTTP/1.1\r\n\r\n",
}

func TestReadProxyRequest(t *testing.T) {
	for text, want := range proxyRequests {
		from := bufio.NewReader(strings.NewReader(text + "rest"))
		got, err := readProxyRequest(from)
		if rest, _ := io.ReadAll(from); err != nil || got != want || string(rest) != "rest" {
			t.Errorf("%.80q: got %.200v, %v, and %.20q is left", text, got, err, rest)
		}
	}
	const first = "CONNECT a.test:443 HTTP/1.1\r\n"
	for _, text := range append(badProxyRequests, first+strings.Repeat(longHeader, 7)+"\r\n", first+strings.Repeat("x", 2*maxHead)+"\r\n\r\n") {
		if got, err := parse(text); err == nil {
			t.Errorf("%.80q was read as %.200v", text, got)
		}
	}
}

func FuzzProxyRequest(f *testing.F) {
	for _, text := range slices.AppendSeq(slices.Clone(badProxyRequests), maps.Keys(proxyRequests)) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := parse(text)
		if err != nil {
			return
		}
		if r.to.Host == "" || strings.Contains(strings.ToLower(r.head), "\nproxy-authorization:") {
			t.Fatalf("%q was read as %+v", text, r)
		}
		if r.head != "" && strings.Index(r.head, "\r\n\r\n") != len(r.head)-4 {
			t.Fatalf("%q is not one head", r.head)
		}
	})
}

func TestProxyNeedsItsKey(t *testing.T) {
	listener, err := capture.Listen(netip.MustParseAddrPort("127.0.0.1:0"))
	check(t, err)
	defer listener.Close()
	keeper := serve(t, Options{Proxy: listener})
	go keeper.Connections(func(to link.Destination, conn relay.Conn) {
		fmt.Fprint(conn, "gate to ", to.Host)
		_ = conn.CloseWrite()
	})
	offered, err := url.Parse(start(t, keeper, acting(t, "env", "HTTPS_PROXY")).end().got[link.TypeStdout])
	check(t, err)
	key, _ := offered.User.Password()
	for _, credential := range []string{"", basic(proxyUser, ""), basic(proxyUser, key[1:]), basic(proxyUser, key+"x"), basic("other", key), basic(proxyUser, key)} {
		conn, err := net.Dial("tcp", listener.Addr().String())
		check(t, err)
		check(t, conn.SetDeadline(time.Now().Add(patience)))
		fmt.Fprintf(conn, "CONNECT a.test:443 HTTP/1.1\r\nProxy-Authorization: Basic %s\r\n\r\n", credential)
		answer, err := io.ReadAll(conn)
		check(t, errors.Join(err, conn.Close()))
		right := credential == basic(proxyUser, key)
		if strings.HasPrefix(string(answer), "HTTP/1.1 407") == right || strings.HasSuffix(string(answer), "gate to a.test") != right {
			t.Errorf("with %q: %q", credential, answer)
		}
	}
}
