package gate

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/testkit"
)

func (b *bench) follow(mode policy.NetMode, allow, deny string) {
	var lists [2][]policy.Rule
	for i, list := range []string{allow, deny} {
		for text := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == '|' }) {
			rule, err := policy.ParseRule(text)
			testkit.Check(b.t, err)
			lists[i] = append(lists[i], rule)
		}
	}
	b.rules.Network = policy.NewNetwork(mode, lists[0], lists[1], nil)
	b.gate.Follow(b.rules)
}

func TestNewRulesCutOnlyWhatCouldEvadeThem(t *testing.T) {
	b := newTLSBench(t, ok)
	tunnel, opened := b.connectTLS("plain.test", "plain.test"), b.connectTLS("api.test", "api.test")
	statuses := func() string {
		first, _ := exchangeRaw(t, tunnel, simpleGet("plain.test"))
		second, _ := exchangeRaw(t, opened, simpleGet("api.test"))
		return fmt.Sprint(first, second)
	}
	want(t, statuses(), "200 200")
	b.follow(policy.NetList, "plain.test|api.test", "other.test")
	want(t, statuses(), "200 200")
	b.follow(policy.NetList, "plain.test|api.test", "POST plain.test|GET api.test/shut")
	if _, err := tunnel.Read(make([]byte, 1)); err == nil || strings.Contains(err.Error(), "timeout") {
		t.Errorf("the tunnel outlived a request rule: %v", err)
	}
	status, _ := exchangeRaw(t, opened, strings.Replace(simpleGet("api.test"), "GET /", "GET /shut?", 1))
	want(t, status, 403)
}

func TestRequestRulesLeaveNoTunnel(t *testing.T) {
	heard := make(chan string, 10)
	b := newBench(t, testkit.ServeHTTP(t, func(_ http.ResponseWriter, r *http.Request) { heard <- r.Method + r.Header.Get("Upgrade") }), "")
	b.follow(policy.NetList, "GET plain.test:8080", "")
	for _, start := range []string{"SSH-2.0-x\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "CONNECT plain.test:8080 HTTP/1.1\r\n\r\n"} {
		conn := b.connect("plain.test", 8080)
		_, _ = io.WriteString(conn, start)
		if reply, _ := io.ReadAll(conn); len(reply) > 0 && !strings.Contains(string(reply), "hutch refused") {
			t.Errorf("%q was answered with %q", start, reply)
		}
	}
	exchangeRaw(t, b.connect("plain.test", 8080), "GET / HTTP/1.1\r\nHost: plain.test\r\nUpgrade: h2c\r\n\r\n")
	want(t, <-heard, "GET")
}

func TestQuestionsAreSharedAndBounded(t *testing.T) {
	b := newBench(t, testkit.ServeHTTP(t, ok), "")
	b.follow(policy.NetAsk, "", "")
	first, second := b.connect("0.test", 80), b.connect("0.test", 80)
	for i := 1; i < maxQuestions; i++ {
		b.connect(fmt.Sprint(i, ".test"), 80)
	}
	testkit.Eventually(t, "all wait", func() bool { return len(b.gate.Questions()) == maxQuestions })
	_, body := exchangeRaw(t, b.connect("more.test", 80), simpleGet("more.test"))
	wantIn(t, body, "too many other questions")
	want(t, len(seen(b, &b.lookups)), 0)
	b.follow(policy.NetAsk, "0.test", "")
	_, body = exchangeRaw(t, first, simpleGet("0.test"))
	_, more := exchangeRaw(t, second, simpleGet("0.test"))
	want(t, body+more, "okok")
}

func TestProxyIsNotAskedForAPrivateAddress(t *testing.T) {
	b := newBench(t, testkit.ServeHTTP(t, ok), "")
	b.env = map[string]string{"HTTP_PROXY": "10.0.0.1:3128"}
	_, body := exchangeRaw(t, b.connect("plain.test", 80), simpleGet("plain.test"))
	want(t, body, "ok")
	b.addresses = []netip.Addr{netip.MustParseAddr("10.0.0.2")}
	_, body = exchangeRaw(t, b.connect("plain.test", 80), simpleGet("plain.test"))
	wantIn(t, body, "private address")
	want(t, fmt.Sprint(seen(b, &b.dials)), "[10.0.0.1:3128]")
}

func TestLongReplyIsWholeScrubbedAndNeverHeldBack(t *testing.T) {
	text, read := strings.Repeat(strings.Repeat(".", 9973)+realKey, 100), make(chan struct{})
	b := newTLSBench(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, text)
		_ = http.NewResponseController(w).Flush()
		<-read
	})
	b.eachProtocol(func(t *testing.T, client *http.Client) {
		for range 2 {
			reply, got := get(t, client, "https://api.test/"), make([]byte, len(text))
			_, err := io.ReadFull(reply.Body, got)
			read <- struct{}{}
			want(t, err == nil && string(got)+readAll(t, reply) == strings.ReplaceAll(text, realKey, b.standIn), true)
		}
	})
}

func TestDenyEndsARequestThatIsUnderWay(t *testing.T) {
	begun := make(chan struct{}, 1)
	b := newTLSBench(t, func(w http.ResponseWriter, r *http.Request) {
		want(t, r.Header.Get("X_Http_Method_Override"), "")
		begun <- struct{}{}
		_, _ = io.Copy(io.Discard, r.Body)
	})
	b.eachProtocol(func(t *testing.T, client *http.Client) {
		b.follow(policy.NetList, "PUT api.test", "")
		content, upload := io.Pipe()
		request, _ := http.NewRequest(http.MethodPut, "https://api.test/", content)
		request.Header.Set("X_Http_Method_Override", "DELETE")
		go func() {
			_, _ = io.WriteString(upload, strings.Repeat("x", 10_000))
			<-begun
			b.follow(policy.NetList, "PUT api.test", "PUT api.test")
			time.Sleep(100 * time.Millisecond)
			upload.Close()
		}()
		if reply, err := client.Do(request); err == nil {
			t.Errorf("it went on, and got %q", readAll(t, reply))
		}
	})
}
