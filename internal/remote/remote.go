// Package remote makes requests of a hutchd.
package remote

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
	"github.com/hutch/hutch/internal/wire"
)

// maxReply bounds a JSON document, or one line of a stream.
const maxReply = 256 << 20

// Server is safe for concurrent use.
type Server struct {
	url    *url.URL
	token  string
	client *http.Client
}

// New connects to nothing yet.
func New(address, token string) (*Server, error) {
	s := at(address)
	if s == nil {
		return nil, hint.Wrap(fmt.Errorf("the server cannot be %.200q", policy.WithoutLogin(address)), "write HUTCH_SERVER like https://hutch.example.com, or unset it")
	}
	if s.token = token; token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, hint.Wrap(errors.New("there is no API key for the server"), "set HUTCH_TOKEN to one; `hutchd key` makes one there")
	}
	return s, nil
}

// at returns nil for what is no server's address.
func at(address string) *Server {
	parsed, err := url.Parse(strings.TrimSuffix(address, "/"))
	if err != nil || parsed.Host == "" || parsed.Path != "" || parsed.User != nil || strings.ContainsAny(address, "?#") || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil
	}
	// No proxy and no redirect is followed, so the key goes nowhere else.
	transport := &http.Transport{DialContext: (&net.Dialer{Timeout: 30 * time.Second}).DialContext, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute}
	return &Server{url: parsed, client: &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}}
}

// Escape makes text one part of a path.
func Escape(text string) string {
	return cmp.Or(strings.ReplaceAll(url.PathEscape(text), ".", "%2E"), "%20")
}

// Call is one request.
type Call struct {
	// Route is like "GET /sandboxes", beneath /v1.
	Route string
	Query url.Values
	// Body is sent as it is if it is an io.Reader, and else as JSON.
	Body   any
	Notify func(string)
	// root takes the place of /v1.
	root string
}

func (s *Server) request(ctx context.Context, call Call) (*http.Request, error) {
	method, path, _ := strings.Cut(call.Route, " ")
	body, isRaw := call.Body.(io.Reader)
	if !isRaw && call.Body != nil {
		data, err := json.Marshal(call.Body)
		if err != nil {
			return nil, err
		}
		body = bytes.NewReader(data)
	} else if isRaw {
		body = io.NopCloser(body)
	}
	r, err := http.NewRequestWithContext(ctx, method, s.url.String()+cmp.Or(call.root, "/v1")+path+"?"+call.Query.Encode(), body)
	if err == nil {
		r.Header.Set("Authorization", "Bearer "+s.token)
		r.Header.Set("Content-Type", map[bool]string{false: "application/json", true: "application/octet-stream"}[isRaw])
	}
	return r, err
}

func (s *Server) unreachable(ctx context.Context, err error) error {
	if failed, is := errors.AsType[*url.Error](err); is {
		err = failed.Err
	}
	return cmp.Or(context.Cause(ctx), hint.Wrap(fmt.Errorf("reach %s: %w", s.url, err), "see that hutchd runs there, and that this machine can reach it"))
}

func (s *Server) send(ctx context.Context, call Call) (io.ReadCloser, error) {
	r, err := s.request(ctx, call)
	if err != nil {
		return nil, err
	}
	reply, err := s.client.Do(r)
	if err != nil {
		return nil, s.unreachable(ctx, err)
	}
	for _, escaped := range reply.Header.Values(wire.NoticeHeader) {
		if notice, err := url.PathUnescape(escaped); err == nil {
			call.Notify(notice)
		}
	}
	if reply.StatusCode >= http.StatusMultipleChoices {
		defer reply.Body.Close()
		return nil, refusal(reply)
	}
	return reply.Body, nil
}

func refusal(reply *http.Response) error {
	var problem wire.Problem
	if json.NewDecoder(io.LimitReader(reply.Body, 1<<20)).Decode(&problem) != nil || problem.Detail == "" {
		return hint.Wrap(fmt.Errorf("the server answered %d, and not as hutchd does", reply.StatusCode), "check the server's address")
	}
	if reply.StatusCode == http.StatusUnauthorized {
		problem.Hints = nil
		return hint.Wrap(unknownKey{asError(problem)}, "run `hutch login`, or set HUTCH_TOKEN to a key of that server's; `hutchd key` makes one there")
	}
	return asError(problem)
}

// unknownKey is the server's word that a key is not good.
type unknownKey struct{ error }

func (u unknownKey) Unwrap() error { return u.error }

func asError(problem wire.Problem) error {
	err := errors.New(problem.Detail)
	if problem.Reason != "" && problem.Reason != wire.Invalid && problem.Reason != wire.Failed {
		err = hint.WithReason(problem.Reason, err, problem.Paths...)
	}
	return hint.Wrap(err, problem.Hints...)
}

// Do returns the answer, which may be empty.
func Do[T any](ctx context.Context, s *Server, call Call) (answer T, err error) {
	body, err := s.send(ctx, call)
	if err != nil {
		return answer, err
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, maxReply))
	if err == nil && len(data) > 0 {
		err = json.Unmarshal(data, &answer)
	}
	return answer, err
}

// Stream yields the items of one. An error is the last thing that it yields, and the end of ctx is none.
func Stream[T any](ctx context.Context, s *Server, call Call) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		body, err := s.send(ctx, call)
		if err != nil {
			yield(none, err)
			return
		}
		defer body.Close()
		lines := bufio.NewScanner(body)
		for lines.Buffer(nil, maxReply); err == nil && lines.Scan(); {
			var line wire.Line[T]
			if err = json.Unmarshal(lines.Bytes(), &line); line.Error != nil {
				err = asError(*line.Error)
			} else if line.Item != nil && !yield(*line.Item, nil) {
				return
			}
		}
		if err = cmp.Or(lines.Err(), err); err != nil && ctx.Err() == nil {
			yield(none, err)
		}
	}
}

// Tunnel leads to a sandbox's keeper.
func (s *Server) Tunnel(ctx context.Context, sandbox string) (_ relay.Conn, err error) {
	r, err := s.request(ctx, Call{Route: "GET /sandboxes/" + Escape(sandbox) + "/link"})
	if err != nil {
		return nil, err
	}
	r.Header.Set("Connection", "Upgrade")
	r.Header.Set("Upgrade", wire.LinkProtocol)
	dialer, port := &net.Dialer{Timeout: 30 * time.Second}, "80"
	dial := dialer.DialContext
	if s.url.Scheme == "https" {
		dial, port = (&tls.Dialer{NetDialer: dialer}).DialContext, "443"
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(s.url.Hostname(), cmp.Or(s.url.Port(), port)))
	if err != nil {
		return nil, s.unreachable(ctx, err)
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	reader := bufio.NewReader(conn)
	_ = r.Write(conn) // the answer says more
	reply, err := http.ReadResponse(reader, r)
	if err != nil {
		conn.Close()
		return nil, s.unreachable(ctx, err)
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusSwitchingProtocols {
		defer conn.Close()
		return nil, refusal(reply)
	}
	return relay.Buffered(conn, reader), nil
}

// OnlyHere is the error for what a client cannot ask of a server.
func OnlyHere(what string) error {
	return hint.Because(hint.Denied, errors.New(what+" cannot be done on a server"), "run it on the server's own machine, or on this one with --local")
}
