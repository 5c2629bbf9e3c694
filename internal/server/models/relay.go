package models

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/server/hub"
)

const (
	maxBody = 64 << 20
	// maxCall bounds a request with its reply, and maxStall how long a piece of that may go unread.
	maxCall, maxStall = time.Hour, 5 * time.Minute
)

// refusal is an error that has its own status.
type refusal struct {
	error
	status int
	// wait is how long trying again is of no use.
	wait time.Duration
}

func (r *refusal) Unwrap() error { return r.error }

func refuse(status int, why, next string) *refusal {
	return &refusal{error: hint.Wrap(errors.New(why), next), status: status}
}

func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, database.Patience)
}

// call is one request of a sandbox's.
type call struct {
	*relay
	style   *style
	sandbox string
	w       http.ResponseWriter
	in      *http.Request
}

func (r *relay) ServeHTTP(w http.ResponseWriter, in *http.Request) {
	// Left to net/http, the rest of a full-duplex body would be read at the same time as the next request.
	defer in.Body.Close()
	to, _ := policy.ParseEndpoint(in.Host)
	i := slices.IndexFunc(styles, func(s style) bool { return s.Host() == string(to.Host) })
	c := &call{r, &styles[max(i, 0)], in.Context().Value(connKey{}).(*keeperConn).sandbox, w, in}
	if i < 0 {
		c.fail(refuse(http.StatusBadRequest, "the request names no provider's host", "send a Host header"))
		return
	}
	// Asking for the desk brings the member's standing and quota up to date.
	_, err := r.desk.Desk(in.Context(), r.desk.Member)
	if _, moved := errors.AsType[*hub.Elsewhere](err); moved {
		err = refuse(http.StatusServiceUnavailable, "your sandboxes have moved to another replica", "try again in a moment")
	} else if err == nil {
		err = r.desk.Attend(in.Context(), c.serve)
	}
	if err != nil {
		c.fail(err)
	}
}

// serve returns an error only if it has sent nothing.
func (c *call) serve(ctx context.Context) error {
	to, err := c.admit(ctx)
	if err != nil {
		return c.desk.DB.Explain(err)
	}
	defer c.budget.leave()
	ctx, cancel := context.WithTimeout(ctx, maxCall)
	defer cancel()
	return c.forward(ctx, to)
}

// presented returns the virtual key, from wherever a client of any style puts its key.
func (c *call) presented() string {
	_, bearer, _ := strings.Cut(c.in.Header.Get("Authorization"), " ")
	for _, key := range []string{c.in.Header.Get("X-Api-Key"), c.in.Header.Get("X-Goog-Api-Key"), bearer, c.in.URL.Query().Get("key")} {
		if strings.HasPrefix(key, keyPrefix) {
			return key
		}
	}
	return ""
}

func (c *call) route() string { return c.in.Method + " " + c.in.URL.EscapedPath() }

// admit returns where the request goes. If it does, budget.leave must follow.
func (c *call) admit(ctx context.Context) (to account, err error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	s, err := c.signer(ctx, c.sandbox)
	if err != nil {
		return to, err
	}
	if err := s.check(c.presented(), time.Now()); err != nil {
		return to, &refusal{error: err, status: http.StatusUnauthorized}
	}
	switch {
	case c.in.Header.Get("Upgrade") != "" && c.in.Method == http.MethodGet:
		// With this status Codex falls back at once.
		return to, refuse(http.StatusUpgradeRequired, "it passes on no WebSocket", "use plain HTTPS requests")
	case !c.style.spends.MatchString(c.route()) && !c.style.free.MatchString(c.route()):
		return to, refuse(http.StatusForbidden, fmt.Sprintf("%.200s is not a model route", c.route()), "for the rest of the provider's API, give the sandbox a key of your own as a secret")
	case c.in.ContentLength > maxBody:
		return to, errTooLarge
	}
	rules := c.desk.Rules()
	sealed, err := c.desk.Keyring.Get(ctx, c.desk.DB, sealedName(rules.Org, c.style.Name))
	if err != nil {
		return to, err
	} else if sealed == nil {
		return to, refuse(http.StatusForbidden, "your organisation has no "+c.style.Name+" provider", "ask one of its admins to add one")
	}
	if err := json.Unmarshal(sealed, &to); err != nil {
		return to, err
	}
	return to, c.budget.enter(ctx, c.desk.DB, c.desk.Member, rules.Quota, time.Now())
}

var errTooLarge = refuse(http.StatusRequestEntityTooLarge, "the request is over "+policy.FormatSize(maxBody), "send fewer or smaller files")

// droppedHeaders describe one connection, choose whose account pays, or could leave the usage out of a reply.
// The rest go on, since providers keep adding ones that their caches go by.
var droppedHeaders = strings.Fields(`Connection Keep-Alive Upgrade Expect Te Trailer Proxy-Authorization Proxy-Connection Http2-Settings
	Authorization X-Api-Key X-Goog-Api-Key Api-Key Cookie Openai-Organization Openai-Project Anthropic-Workspace-Id X-Goog-User-Project X-Goog-Fieldmask`)

// keptParameters are all that model routes take. Others can carry a key, or change the method.
var keptParameters = strings.Fields(`beta alt limit after_id before_id pageSize pageToken client_version api-version`)

func (c *call) outbound(ctx context.Context, to account, body io.Reader) (*http.Request, error) {
	if c.in.ContentLength == 0 {
		body = nil
	}
	out, err := http.NewRequestWithContext(ctx, c.in.Method, to.URL+strings.TrimPrefix(c.in.URL.EscapedPath(), c.style.version), body)
	if err != nil {
		return nil, err
	}
	query := c.in.URL.Query()
	maps.DeleteFunc(query, func(name string, values []string) bool {
		// The meter could not read another form.
		return !slices.Contains(keptParameters, name) || name == "alt" && !slices.Equal(values, []string{"sse"})
	})
	out.URL.RawQuery, out.ContentLength, out.Header = query.Encode(), c.in.ContentLength, c.in.Header.Clone()
	maps.DeleteFunc(out.Header, func(name string, _ []string) bool { return slices.Contains(droppedHeaders, name) })
	out.Header.Set(c.style.header, c.style.scheme+to.Key)
	return out, nil
}

// upload is a request's body, which the transport may still be reading when the reply has ended.
type upload struct {
	io.Reader
	size atomic.Int64
	// sent means that the provider has all of the request, and so may charge for it.
	sent atomic.Bool
}

func (u *upload) Read(into []byte) (int, error) {
	n, err := u.Reader.Read(into)
	if u.size.Add(int64(n)) > maxBody {
		return 0, errTooLarge
	}
	return n, err
}

func (c *call) forward(ctx context.Context, to account) error {
	body := &upload{Reader: c.in.Body}
	out, err := c.outbound(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteRequest: func(wrote httptrace.WroteRequestInfo) { body.sent.Store(wrote.Err == nil) },
	}), to, body)
	key, keyErr := secret.New(c.desk.Member, c.style.Name, to.Key, nil)
	client, wayErr := c.way.open(c.desk.Front)
	if err = cmp.Or(err, keyErr, wayErr); err != nil {
		return fmt.Errorf("prepare the request: %s", err.Error()) // its hints are the operator's
	}
	control := http.NewResponseController(c.w)
	_ = control.EnableFullDuplex() // a provider may answer before it has the whole body
	reply, err := client.Send(out, key)
	switch {
	case err == nil:
	case body.size.Load() > maxBody:
		return errTooLarge
	case ctx.Err() != nil:
		if body.sent.Load() {
			c.count(new(meter).total(body.size.Load(), false))
		}
		return refuse(http.StatusGatewayTimeout, "the call was ended before the provider answered", "try again")
	default:
		c.desk.Log.Warn("reach a model provider", "org", c.desk.Rules().Org, "url", to.URL, "error", err)
		return refuse(http.StatusBadGateway, fmt.Sprintf("it could not reach %s: %.300s", out.URL.Host, err.Error()),
			"try again; if that lasts, an admin should check the provider's URL, and the operator the routes and roots of hutchd's --policy")
	}
	defer reply.Body.Close()
	reply.Header.Del("Set-Cookie")
	reply.Header.Del("Alt-Svc")
	maps.Copy(c.w.Header(), reply.Header)
	c.w.WriteHeader(reply.StatusCode)
	var m meter
	_, err = io.Copy(flushing{c.w, control}, io.TeeReader(reply.Body, &m))
	// The reply's last chunk waits for this, so the next request finds it counted.
	if reply.StatusCode/100 == 2 {
		c.count(m.total(body.size.Load(), err == nil))
	} else {
		c.count(Usage{})
	}
	if err != nil {
		panic(http.ErrAbortHandler) // a reply that broke off must not look whole
	}
	_ = control.SetWriteDeadline(time.Time{})
	return nil
}

func (c *call) count(u Usage) {
	if !c.style.spends.MatchString(c.route()) {
		u = Usage{}
	}
	u.Member, u.Day, u.Style, u.Requests = c.desk.Member, dayOf(time.Now()), c.style.Name, 1
	ctx, cancel := bounded(context.Background())
	defer cancel()
	if err := c.budget.settle(ctx, c.desk.DB, u); err != nil {
		c.desk.Log.Warn("count the use of a model", "member", u.Member, "input", u.Input, "output", u.Output, "error", err)
	}
}

type flushing struct {
	io.Writer
	control *http.ResponseController
}

func (f flushing) Write(data []byte) (int, error) {
	_ = f.control.SetWriteDeadline(time.Now().Add(maxStall))
	n, err := f.Writer.Write(data)
	return n, cmp.Or(err, f.control.Flush())
}

// fail answers as the provider would, since agents show only what they can parse.
func (c *call) fail(err error) {
	refused, is := errors.AsType[*refusal](err)
	if !is {
		refused = &refusal{error: err, status: hub.StatusOf(err)}
	}
	if refused.status == http.StatusInternalServerError {
		c.desk.Log.Warn("relay a call to a model", "member", c.desk.Member, "error", err)
		refused = refuse(refused.status, "it has failed", "the operator finds why in hutchd's log")
	}
	header := c.w.Header()
	if header.Set("Content-Type", "application/json"); refused.wait > 0 {
		header.Set("Retry-After", strconv.Itoa(int((refused.wait+time.Second-1)/time.Second)))
	}
	if refused.wait > time.Minute {
		header.Set("X-Should-Retry", "false") // or Anthropic's and OpenAI's SDKs try again
	}
	// A client that is still sending would miss the answer.
	_, _ = io.CopyN(io.Discard, c.in.Body, maxBody)
	c.w.WriteHeader(refused.status)
	message := strings.Join(append([]string{"hutch's model gateway: " + refused.Error()}, hint.Of(refused)...), "; ")
	_ = json.NewEncoder(c.w).Encode(c.style.failure(refused.status, message))
}
