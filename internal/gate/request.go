package gate

import (
	"io"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
)

// overrides reports whether some servers let a header make a request pass for another.
func overrides(name string) bool {
	return slices.Contains([]string{"x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url"}, strings.ReplaceAll(strings.ToLower(name), "_", "-"))
}

// admitted is a request that may go on, in either version of HTTP.
type admitted struct {
	policy.Request
	conn *connection
	rule string
	// ruled means that rules have judged it, so it must go as Path says and without overrides. logged is true of more.
	ruled, logged bool
	mediator      *Mediator
	secrets       []secret.Secret
	headers       *secret.Headers

	sent, received atomic.Int64
}

// admit judges a request by the rules as they are now. target has its query. If it is admitted, finish or drop must follow.
func (c *connection) admit(method, target string, contentType []string, hasBody, encrypted bool) (*admitted, *answer) {
	request, unclear := policy.ParseRequest(method, target)
	request.ContentType, request.HasBody = strings.Join(contentType, ","), hasBody
	about := Decision{Kind: KindRequest, Method: method, Path: request.Path}
	rules := c.gate.rules.Load()
	a := &admitted{Request: request, conn: c, logged: encrypted || rules.Inspect || c.mustOpen()}
	// A mediator could not tell whether it is its own, either.
	mediated := slices.ContainsFunc(rules.Mediators, func(m Mediator) bool { return m.serves(c.to) })
	if a.ruled = rules.Network.Judge(c.to).PerRequest; (a.ruled || mediated) && unclear != nil {
		about.Rule, about.Reason = "well-formed path", unclear.Error()
		return nil, c.refuse(about)
	}
	verdict := c.decide(about, func(n *policy.Network) policy.Verdict { return n.JudgeRequest(c.to, request) })
	if a.rule = verdict.Rule; !verdict.Allowed {
		about.Rule, about.Reason, about.Remedy = verdict.Rule, verdict.Reason, verdict.Remedy
		return nil, c.refuse(about)
	}
	rules = c.gate.rules.Load()
	for i, m := range rules.Mediators {
		if a.mediator == nil && m.serves(c.to) && m.Claims(c.to, request) {
			a.mediator, a.ruled = &rules.Mediators[i], true
		}
	}
	a.secrets, a.headers = c.secretsNow(rules), secret.HeadersFor(rules.Headers, c.to)
	c.commit(func() { c.underWay = append(c.underWay, a) })
	return a, nil
}

// target returns the one to send in the place of the client's.
func (a *admitted) target(own string) string {
	if !a.ruled {
		return own
	}
	if _, query, found := strings.Cut(own, "?"); found {
		return a.Path + "?" + query
	}
	return a.Path
}

func (a *admitted) drop() {
	a.conn.mu.Lock()
	defer a.conn.mu.Unlock()
	a.conn.underWay = slices.DeleteFunc(a.conn.underWay, func(other *admitted) bool { return other == a })
}

// finish records the request. The status is 0 if no reply came.
func (a *admitted) finish(status int) {
	if a.drop(); !a.logged {
		return
	}
	d := Decision{Kind: KindRequest, Allowed: true, Rule: a.rule, Method: a.Method, Path: a.Path, Status: status, Sent: a.sent.Load(), Received: a.received.Load()}
	if status == 0 {
		d.Reason = "no reply came"
	}
	a.conn.record(d)
}

type counter struct {
	io.Reader
	total *atomic.Int64
}

func (c counter) Read(into []byte) (int, error) {
	n, err := c.Reader.Read(into)
	c.total.Add(int64(n))
	return n, err
}

type readCloser struct {
	io.Reader
	io.Closer
}
