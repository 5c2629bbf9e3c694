package push

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/policy"
)

// Mediator serves the git routes of the HTTP remotes.
func (g *Guard) Mediator() gate.Mediator {
	m := gate.Mediator{Mediate: g.mediate, Claims: func(to policy.Endpoint, request policy.Request) bool {
		_, route := g.route(to, request)
		return route != ""
	}}
	for _, r := range g.Remotes {
		if r.Scheme != "ssh" {
			m.Hosts = append(m.Hosts, policy.Pattern{Host: r.At.Host, Port: r.At.Port})
		}
	}
	return m
}

// route takes every spelling that a server might, so that none gets past unjudged. It is "" for another request.
func (g *Guard) route(to policy.Endpoint, request policy.Request) (Remote, string) {
	path := strings.ToLower(strings.Join(request.Segments(), "/"))
	for _, r := range g.Remotes {
		own, _ := policy.ParseRequest("", r.daemonPath())
		rest, within := strings.CutPrefix(path, strings.TrimSuffix(strings.ToLower(strings.Join(own.Segments(), "/")), ".git"))
		route := strings.TrimPrefix(rest, ".git")
		if within && r.Scheme != "ssh" && r.At == to && slices.Contains([]string{"/info/refs", "/" + fetchService, "/" + pushService}, route) {
			return r, route
		}
	}
	return Remote{}, ""
}

func (g *Guard) mediate(call *gate.Call) (reply *http.Response, err error) {
	r, route := g.route(call.To, call.Judged)
	request, service := call.Request, call.Request.URL.Query().Get("service")
	// GitLab sends a client that leaves it out to the path with .git.
	if strings.HasSuffix(call.Judged.Path, ".git"+route) {
		r.Path = strings.TrimSuffix(r.Path, ".git") + ".git"
	}
	request.URL.Opaque, request.URL.RawQuery = r.Path+route, ""
	switch {
	case route == "/info/refs" && request.Method == http.MethodGet && (service == fetchService || service == pushService):
		request.URL.RawQuery, request.Body, request.ContentLength = "service="+service, nil, 0
	case route == "/info/refs" || request.Method != http.MethodPost || request.Body == nil:
		return call.Refuse("push", "only git's smart protocol reaches the remote", ""), nil
	}
	if err := g.logIn(call, r); err != nil {
		return nil, err
	}
	if route == "/"+pushService {
		var refusal []byte
		request.Header.Del("Content-Encoding") // what goes on is what was read here
		if refusal, err = g.pass(request.Context(), r, bufio.NewReader(request.Body), call.Record, func(push io.Reader, size int64) (err error) {
			reply, err = call.SendBody(push, size)
			if err == nil {
				// The pack's file must last until the remote has answered in full.
				var outcome []byte
				outcome, err = gate.ReadAll(reply.Body, maxAdvertisement)
				gate.WithBody(reply, outcome)
			}
			return err
		}); refusal != nil {
			return gate.Reply(http.StatusOK, "application/x-"+pushService+"-result", refusal), nil
		}
	} else {
		reply, err = call.Send(request)
	}
	switch {
	case err != nil:
		return nil, err
	case reply.StatusCode == http.StatusUnauthorized:
		// Or git would ask for a password, inside.
		reply.Body.Close()
		return call.Refuse("push", fmt.Sprintf("the remote took no login from the vault or from git's credential helper; the user can run `hutch secret set GIT_TOKEN --host %s`", r.At.Host), ""), nil
	case reply.StatusCode == http.StatusOK && route == "/info/refs" && service == pushService:
		defer reply.Body.Close()
		refs, err := readAdvertisement(bufio.NewReader(reply.Body))
		return gate.WithBody(reply, refs), err
	}
	return reply, nil
}

func (g *Guard) logIn(call *gate.Call, r Remote) error {
	user, password, err := g.Login(call.Request.Context(), r)
	if err != nil || password == "" {
		return err
	}
	// GitHub and GitLab take a token under any name.
	login := base64.StdEncoding.EncodeToString([]byte(cmp.Or(user, r.User, "x-access-token") + ":" + password))
	if err := call.Entrust("the remote's login", login); err != nil {
		return err
	}
	_ = call.Entrust("the remote's password", password) // it may be too short to look for
	call.Request.Header.Set("Authorization", "Basic "+login)
	return nil
}
