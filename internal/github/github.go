// Package github lets gh, inside a sandbox, use the user's login for one repository:
// to read it, or also to open pull requests and comment on them.
//
// It judges what is asked, not what GitHub answers, so it relies on GitHub's schema as it is known here.
package github

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/policy"
)

const (
	// Public is github.com. Any other host is taken for an Enterprise Server.
	Public policy.Host = "github.com"

	maxRequest = 1 << 20
	maxReply   = 8 << 20
)

// Access is what one sandbox may do.
type Access struct {
	Host        policy.Host
	Owner, Name string
	// PullRequests lets it open them and comment on them.
	PullRequests bool
	StandIn      string
	Token        func(context.Context) (string, error)
	// Otherwise reports whether other rules allow a request, which then goes without the login.
	Otherwise func(policy.Endpoint, policy.Request) bool
}

// API is the host that gh calls.
func (a *Access) API() policy.Pattern {
	if a.Host == Public {
		return policy.Pattern{Host: "api." + Public, Port: 443}
	}
	return policy.Pattern{Host: a.Host, Port: 443}
}

// prefixes are the paths of the two APIs.
func (a *Access) prefixes() (rest, graphQL string) {
	if a.Host == Public {
		return "", "/graphql"
	}
	return "/api/v3", "/api/graphql"
}

// Rules let every request of the APIs reach the Mediator, which knows better why to refuse one.
func (a *Access) Rules(origin string) []policy.Rule {
	rest, graphQL := a.prefixes()
	rule := policy.Rule{Pattern: a.API(), Origin: origin, Mirror: a.Host != Public}
	return []policy.Rule{rule.Limited("", rest+"/**"), rule.Limited("", graphQL)}
}

// Env points gh at the repository.
func (a *Access) Env() []string {
	env := []string{"GH_REPO=" + string(a.Host) + "/" + a.Owner + "/" + a.Name, "GH_NO_UPDATE_NOTIFIER=1"}
	if a.Host == Public {
		return append(env, "GH_TOKEN="+a.StandIn)
	}
	return append(env, "GH_HOST="+string(a.Host), "GH_ENTERPRISE_TOKEN="+a.StandIn)
}

// Mediator judges those requests, and adds the login.
func (a *Access) Mediator() gate.Mediator {
	return gate.Mediator{Hosts: []policy.Pattern{a.API()}, Mediate: a.mediate, Claims: func(_ policy.Endpoint, r policy.Request) bool {
		return a.Host == Public || len(r.Segments()) > 0 && strings.EqualFold(r.Segments()[0], "api")
	}}
}

// errNeedsPR is the refusal that --github pr would lift.
var errNeedsPR = errors.New("gh may only read")

func (a *Access) mediate(call *gate.Call) (*http.Response, error) {
	request := call.Request
	if !strings.Contains(request.Header.Get("Authorization"), a.StandIn) && a.Otherwise(call.To, call.Judged) {
		return call.Send(request)
	}
	token, err := a.Token(request.Context())
	if err = cmp.Or(err, call.Entrust("gh's login", token)); err != nil {
		return refuse(call, err), nil
	}
	body, err := gate.ReadAll(request.Body, maxRequest)
	if err != nil {
		return refuse(call, err), nil
	}
	request.Header.Del("Content-Encoding")
	request.Header.Set("Authorization", "token "+token)
	var judged []byte
	if _, graphQL := a.prefixes(); call.Judged.Path == graphQL && request.Method == http.MethodPost {
		request.URL.RawQuery = ""
		request.Header.Set("Content-Type", "application/json")
		judged, err = a.judgeGraphQL(call, body)
	} else {
		judged, err = a.judgeRESTCall(call, body)
	}
	if err != nil {
		if request.Header.Del("Authorization"); request.Method == http.MethodGet && a.Otherwise(call.To, call.Judged) {
			return call.Send(request)
		}
		return refuse(call, err), nil
	}
	if request.Body, request.ContentLength = nil, 0; request.Method != http.MethodPost {
		return a.tidy(call.Send(request))
	}
	return a.tidy(call.SendBody(bytes.NewReader(judged), int64(len(judged))))
}

// refuse answers as GitHub would, so that gh shows the reason.
func refuse(call *gate.Call, why error) *http.Response {
	remedy := ""
	if errors.Is(why, errNeedsPR) {
		remedy = "--github pr"
	}
	text, _ := gate.ReadAll(call.Refuse("github", why.Error(), remedy).Body, maxReply)
	body, _ := json.Marshal(map[string]string{"message": strings.Join(strings.Fields(string(text)), " ")})
	return gate.Reply(http.StatusForbidden, "application/json; charset=utf-8", body)
}

// tidy blanks a credential that comes with the description of a private repository, and spells
// the links to further pages by the repository's name, which is what can be judged.
func (a *Access) tidy(reply *http.Response, err error) (*http.Response, error) {
	if err == nil && reply.Header.Get("Link") != "" {
		reply.Header.Set("Link", regexp.MustCompile(`/repositories/[0-9]+/`).ReplaceAllLiteralString(reply.Header.Get("Link"), "/repos/"+a.Owner+"/"+a.Name+"/"))
	}
	if err != nil || !strings.Contains(reply.Header.Get("Content-Type"), "json") || reply.Request != nil && reply.Request.Method == http.MethodHead {
		return reply, err
	}
	body, err := gate.ReadAll(reply.Body, 8*maxReply)
	if bytes.Contains(body, []byte(`"temp_clone_token"`)) {
		body = regexp.MustCompile(`("temp_clone_token":\s*)"[^"]*"`).ReplaceAll(body, []byte(`$1""`))
	}
	return gate.WithBody(reply, body), err
}

// settings are the parts of a repository that may hold credentials.
var settings = strings.Fields("hooks keys secrets variables organization-secrets organization-variables environments secret-scanning codespaces")

// judgeRESTCall returns the body to send.
func (a *Access) judgeRESTCall(call *gate.Call, body []byte) ([]byte, error) {
	if err := a.judgeREST(call); err != nil || call.Judged.Method != http.MethodPost {
		return nil, err
	}
	var fields map[string]any
	if json.Unmarshal(body, &fields) != nil {
		return nil, errors.New("its body is not a JSON object")
	}
	// An issue would be turned into the pull request.
	if head, _ := fields["head"].(string); a.namesAFork(head) || fields["head_repo"] != nil || fields["issue"] != nil {
		return nil, errNoChange
	}
	call.Request.URL.RawQuery = ""
	call.Request.Header.Set("Content-Type", "application/json")
	return json.Marshal(fields)
}

// namesAFork reports whether a ref is like OWNER:BRANCH, for another repository.
func (a *Access) namesAFork(ref string) bool {
	owner, branch, qualified := strings.Cut(ref, ":")
	return qualified && (!strings.EqualFold(owner, a.Owner) || strings.Contains(branch, ":"))
}

func (a *Access) judgeREST(call *gate.Call) error {
	prefix, _ := a.prefixes()
	rest, isREST := strings.CutPrefix(call.Judged.Path+"/", prefix+"/")
	// Undecoded, so that only the plain spelling of the owner and the name will do.
	parts := strings.Split(strings.ToLower(strings.TrimRight(rest, "/")), "/")
	reads := call.Judged.Method == http.MethodGet || call.Judged.Method == http.MethodHead
	if isREST && reads && len(parts) == 1 && slices.Contains([]string{"", "user", "meta", "rate_limit"}, parts[0]) {
		return nil
	}
	if query := call.Request.URL.Query(); isREST && reads && rest == "search/issues/" && len(query["q"]) == 1 && a.confines(query.Get("q")) {
		call.Request.URL.RawQuery = query.Encode()
		return nil
	}
	if !isREST || len(call.Judged.Segments()) < strings.Count(prefix, "/")+3 || len(parts) < 3 || parts[0] != "repos" || !a.is(parts[1], parts[2]) {
		return a.errElsewhere()
	}
	within := call.Judged.Segments()[strings.Count(prefix, "/")+3:]
	if len(within) > 1 && slices.Contains([]string{"actions", "dependabot", "agents"}, strings.ToLower(within[0])) {
		within = within[1:]
	}
	if len(within) > 0 && slices.Contains(settings, strings.ToLower(within[0])) {
		return errors.New("gh may not use the repository's settings")
	}
	if len(within) > 0 && strings.EqualFold(within[0], "compare") && strings.Contains(strings.Join(within, "/"), ":") {
		return a.errElsewhere()
	}
	if reads {
		return nil
	}
	parts = parts[3:]
	shape := regexp.MustCompile(`\b[0-9]+\b`).ReplaceAllString(strings.Join(parts, "/"), "N")
	switch {
	case call.Judged.Method != http.MethodPost || !slices.Contains([]string{"pulls", "issues/N/comments", "pulls/N/comments", "pulls/N/comments/N/replies"}, shape):
		return errNoChange
	case !a.PullRequests:
		return errNeedsPR
	case shape == "issues/N/comments":
		_, err := a.ask(call, http.MethodGet, fmt.Sprintf("%s/repos/%s/%s/pulls/%s", prefix, a.Owner, a.Name, parts[1]), nil)
		if err != nil {
			return errNoChange
		}
	}
	return nil
}

var errNoChange = errors.New("the most that gh may change is to open pull requests and comment on them")

func (a *Access) is(owner, name string) bool {
	return strings.EqualFold(owner, a.Owner) && strings.EqualFold(name, a.Name)
}

func (a *Access) errElsewhere() error {
	return fmt.Errorf("gh's login works only for %s/%s", a.Owner, a.Name)
}

// ask makes a request of hutch's own, with the login that call has been given.
func (a *Access) ask(call *gate.Call, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(call.Request.Context(), method, (&url.URL{Path: path}).String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Authorization": call.Request.Header["Authorization"], "Content-Type": {"application/json"}, "User-Agent": {"hutch"}}
	reply, err := call.Send(request)
	if err != nil {
		return nil, err
	}
	if body, err = gate.ReadAll(reply.Body, maxReply); err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("GitHub answered %d", reply.StatusCode)
	}
	return body, err
}
