package gate

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func (b *bench) send(url string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(b.t.Context(), http.MethodGet, url, nil)
	testkit.Check(b.t, err)
	request.Header.Set("X-Api-Key", realKey)
	return NewClient(b.rules.Network, b.gate.Config).Send(request, b.rules.Secrets[0])
}

func TestAClientDialsOnlyWhatTheGateWould(t *testing.T) {
	b := newTLSBench(t, ok)
	for url, why := range map[string]string{"https://other.test/": "not on the list", "http://api.test/": "without TLS"} {
		_, err := b.send(url)
		wantIn(t, fmt.Sprint(err), why)
	}
	for _, inward := range []string{"10.1.2.3", "127.0.0.1", "11.22.33.99"} {
		b.addresses = []netip.Addr{netip.MustParseAddr(inward)}
		_, err := b.send("https://api.test/")
		wantIn(t, fmt.Sprint(err), inward+" is a")
	}
	want(t, len(seen(b, &b.dials)), 0)
	b.addresses = []netip.Addr{publicAddr}
	reply, err := b.send("https://api.test/")
	testkit.Check(t, err)
	want(t, readAll(t, reply), "ok")

	untrusted := newBench(t, testkit.ServeTLS(t, ok).Addr, "")
	_, err = untrusted.send("https://api.test/")
	wantIn(t, fmt.Sprint(err), "could not be verified")
}

func TestAClientStreamsAndScrubsAnEchoedKey(t *testing.T) {
	next := make(chan struct{})
	b := newTLSBench(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		packed, key := gzip.NewWriter(w), r.Header.Get("X-Api-Key")
		defer packed.Close()
		fmt.Fprint(packed, "first ", key[:20])
		_, _ = packed.Flush(), http.NewResponseController(w).Flush()
		select {
		case <-next:
			fmt.Fprint(packed, key[20:], strings.Repeat(".", 1000))
		case <-r.Context().Done():
		}
	})
	reply, err := b.send("https://api.test/")
	testkit.Check(t, err)
	first := make([]byte, 6)
	_, err = io.ReadFull(reply.Body, first)
	testkit.Check(t, err)
	close(next)
	want(t, string(first)+readAll(t, reply), "first "+b.standIn+strings.Repeat(".", 1000))
}
