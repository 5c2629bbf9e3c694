package gate

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
)

const (
	statusBadGateway = http.StatusBadGateway
	// silentClientWait is how long a client that may be waiting for a greeting is given to speak.
	silentClientWait = time.Second
	lingerTime       = 2 * time.Second
	maxDiscard       = 64 << 20
)

// answer is what the gate says in an upstream's place.
type answer struct {
	status int
	text   string
	// cause is text for a Client's caller.
	cause error
}

func (d Decision) asError() error { return fmt.Errorf("%s (rule: %s)", d.Reason, d.Rule) }

// maxLogged bounds each text of a Decision that comes from the sandbox.
const maxLogged = 1 << 10

// record logs a decision about this connection's host.
func (c *connection) record(d Decision) {
	c.mu.Lock()
	concealed := c.concealed
	c.mu.Unlock()
	d.To, d.Method, d.Reason = c.to, d.Method[:min(len(d.Method), 20)], concealed.Text(d.Reason)
	if d.Path = concealed.Text(d.Path); len(d.Path) > maxLogged {
		d.Path = d.Path[:maxLogged] + "..."
	}
	c.gate.Record(d)
}

// refusal is refuse for what is not about one request.
func (c *connection) refusal(kind, rule, reason, remedy string) *answer {
	return c.refuse(Decision{Kind: kind, Rule: rule, Reason: reason, Remedy: remedy})
}

// InOrgPolicy begins a remedy that the sandbox's own user cannot apply. The dashboard finds the rule after it.
const InOrgPolicy = "in the organisation's policy, "

// underCeiling reports whether only an organisation can apply a remedy, and has it say so.
func (g *Gate) underCeiling(d *Decision) bool {
	capped := strings.Contains(d.Remedy, "--allow ") && g.Capped != nil && g.Capped()
	if capped {
		d.Remedy = InOrgPolicy + d.Remedy
	}
	return capped
}

// refuse records a refusal and words it for the client.
func (c *connection) refuse(d Decision) *answer {
	capped := c.gate.underCeiling(&d)
	if c.record(d); capped {
		d.Reason, d.Remedy = d.Reason+", and only the organisation's policy can allow more", ""
	}
	what := strings.TrimSpace(fmt.Sprintf("%.20s %s%.200s", d.Method, c.to, d.Path))
	text := fmt.Sprintf("hutch refused %s: %s (rule: %s).\n", what, d.Reason, d.Rule)
	if d.Remedy != "" {
		text += "To allow it, the user can change its policy: " + d.Remedy + "\n"
	}
	if rule, isRule := strings.CutPrefix(d.Remedy, "--allow "); isRule {
		text += fmt.Sprintf("Or, outside the sandbox and while it runs: hutch allow %s %s\n", hint.ShellWord(c.gate.Sandbox), rule)
	}
	return &answer{http.StatusForbidden, text, d.asError()}
}

func (a *answer) response() *http.Response {
	return Reply(a.status, "text/plain; charset=utf-8", []byte(a.text))
}

// unreachable records a connection that was allowed but failed.
func (c *connection) unreachable(verdict policy.Verdict, err error) *answer {
	c.record(Decision{Kind: KindConnect, Allowed: true, Rule: verdict.Rule, Reason: err.Error()})
	return &answer{statusBadGateway, fmt.Sprintf("hutch allows %s but could not reach it: %v\n", c.to, err), err}
}

// turnAway gives the answer to a client that speaks HTTP, with or without TLS.
// Any other sees its connection reset.
func (c *connection) turnAway(a *answer) {
	wait := silentClientWait
	if c.to.Port == 80 || c.to.Port == 443 {
		wait = handshakeTimeout
	}
	_ = c.client.SetReadDeadline(time.Now().Add(wait))
	spoken := protocolTLS
	if len(c.client.replay) == 0 {
		spoken = sniff(c.client, c.to.Port)
	}
	switch spoken {
	case protocolHTTP:
		a.replyHTTP1(c.client)
	case protocolTLS:
		c.turnAwayTLS(a)
	default:
		relay.Abort(c.client.Conn)
	}
}

func (c *connection) turnAwayTLS(a *answer) {
	hello, err := readHello(c.client)
	if err != nil {
		return
	}
	// The certificate must name what the client expects, or it never reads the reason.
	host, err := policy.ParseHost(hello.ServerName)
	if err != nil {
		host = c.to.Host
	}
	protocol := ""
	for _, known := range []string{"h2", "http/1.1"} {
		if slices.Contains(hello.SupportedProtos, known) {
			protocol = known
		}
	}
	client, err := c.impersonate(c.client, host, protocol)
	if err != nil {
		return
	}
	_ = client.SetDeadline(time.Now().Add(handshakeTimeout))
	if protocol == "h2" {
		serveHTTP2(client, a)
		return
	}
	a.replyHTTP1(newPeeker(client))
}

// replyHTTP1 waits for a request, since clients drop an answer that comes before it.
func (a *answer) replyHTTP1(client *peeker) {
	if _, err := readHead(client.buffer); err == nil {
		a.writeHTTP1(client)
	}
}

func (a *answer) http1() []byte {
	// Some clients show only the status line, so the reason goes there too.
	reason, _, _ := strings.Cut(a.text, "\n")
	reason = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, reason)
	return fmt.Appendf(nil, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		a.status, reason, len(a.text), a.text)
}

func (a *answer) writeHTTP1(client *peeker) {
	_ = client.SetWriteDeadline(time.Now().Add(lingerTime))
	_, _ = client.Write(a.http1())
	// Closing with an upload unread would reset the connection, and lose the answer.
	_ = client.CloseWrite()
	_ = client.SetReadDeadline(time.Now().Add(lingerTime))
	_, _ = io.CopyN(io.Discard, client, maxDiscard)
}

// ServeHTTP gives the answer over HTTP/2.
func (a *answer) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	http.Error(w, strings.TrimSuffix(a.text, "\n"), a.status)
}
