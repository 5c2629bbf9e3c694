package signin

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"time"

	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/server/web"
	"github.com/hutch/hutch/internal/wire"
)

// A login has three steps, each good once. The provider's word gives the browser an offer, the person's yes makes that a
// code, and the code with the terminal's verifier makes a key.
const (
	offerKind team.Kind = "login-offer"
	codeKind  team.Kind = "login-code"

	stepFor  = 5 * time.Minute
	keyDays  = 30
	runAgain = "run `hutch login` again"
)

// login is what `hutch login` asks for. Anybody can have made it up.
type login struct {
	Challenge, Machine string
	// Port is of the terminal's loopback, or "" if the code is to be pasted.
	Port string
}

var (
	challengeForm = regexp.MustCompile(`^[\w-]{43}$`)
	// machineForm has no room for a sentence that would talk a person into a yes.
	machineForm = regexp.MustCompile(`^[\w.-]{1,64}$`)
)

func parseLogin(values url.Values) (*login, error) {
	l := &login{values.Get("challenge"), values.Get("machine"), values.Get("port")}
	port, err := strconv.ParseUint(l.Port, 10, 16)
	if !challengeForm.MatchString(l.Challenge) || !machineForm.MatchString(l.Machine) || l.Port != "" && (err != nil || port < 1024 || len(l.Port) > 5) {
		return nil, refuse(http.StatusBadRequest, "this is not an address that `hutch login` has printed", "copy all of it, or "+runAgain)
	}
	return l, nil
}

func (l *login) loopback() string {
	if l.Port == "" {
		return ""
	}
	return "http://127.0.0.1:" + l.Port
}

func (s *service) chooseForLogin(w http.ResponseWriter, r *http.Request) error {
	l, err := parseLogin(r.URL.Query())
	if err != nil {
		return err
	} else if len(s.providers) == 0 {
		return refuse(http.StatusNotFound, "this server has no identity provider", "ask its operator for a key")
	}
	links := s.providers.Links(s.URL, url.Values{"challenge": {l.Challenge}, "machine": {l.Machine}, "port": {l.Port}})
	web.Door{Title: "Sign in to hutch", Lines: []string{"This is for “hutch login” on " + l.Machine + "."}, Links: links}.Send(w, http.StatusOK)
	return nil
}

// offer is good only with the challenge and the port that it was made for.
func (l *login) offer(token string) team.Grant {
	return team.Grant{Kind: offerKind, Token: token + " " + l.Challenge + " " + l.Port, Name: l.Machine, Lifetime: stepFor}
}

// question is needed since a provider lets a browser that it knows through unasked.
func (l *login) question(m team.Member, token string) web.Door {
	return web.Door{
		Title: "Let this terminal act as you?",
		Lines: []string{
			fmt.Sprintf("A machine that calls itself %s asks for a key of %s, in %s.", l.Machine, m.Label(), m.Org),
			fmt.Sprintf("For %d days it could enter your sandboxes, and do all that your role may.", keyDays),
			"Allow it only if you have just run “hutch login” yourself.",
		},
		Question: &web.Question{Action: "/auth/login", Yes: "Allow", Onward: l.loopback(),
			Fields: map[string]string{"offer": token, "challenge": l.Challenge, "machine": l.Machine, "port": l.Port}},
	}
}

func (s *service) answerLogin(w http.ResponseWriter, r *http.Request) error {
	if cmp.Or(r.Header.Get("Sec-Fetch-Site"), "same-origin") != "same-origin" {
		return refuse(http.StatusForbidden, "the answer has come from another site", runAgain)
	} else if r.ParseForm() != nil {
		return refuse(http.StatusBadRequest, "the answer cannot be read", runAgain)
	}
	l, err := parseLogin(r.PostForm)
	if err != nil {
		return err
	}
	caller, found := s.Team.Spend(offerKind, l.offer(r.PostForm.Get("offer")).Token)
	if !found {
		return cmp.Or(s.DB.Check(), refuse(http.StatusBadRequest, "this question has been answered, or has waited too long", runAgain))
	}
	code, page := "", web.Door{Title: "Cancelled", Lines: []string{"No key was made."}}
	if r.PostForm.Get("answer") == "yes" {
		code = rand.Text()
		grant := team.Grant{Kind: codeKind, Token: code + " " + l.Challenge, Name: caller.Name, Member: caller.Member, Scopes: team.AllScopes, Lifetime: stepFor}
		if err := grant.Store(r.Context(), s.DB); err != nil {
			return s.DB.Explain(err)
		}
		page = web.Door{Title: "Paste this into your terminal", Code: code, Note: "Give it to nobody: whoever asks you for it would get your sandboxes."}
	}
	if l.Port == "" {
		page.Send(w, http.StatusOK)
	} else {
		http.Redirect(w, r, l.loopback()+"/?"+url.Values{"state": {l.Challenge}, "code": {code}}.Encode(), http.StatusSeeOther)
	}
	return nil
}

func (s *service) makeKey(w http.ResponseWriter, r *http.Request) error {
	var proof wire.LoginProof
	if json.NewDecoder(r.Body).Decode(&proof) != nil {
		return refuse(http.StatusBadRequest, "the body is not a code and a verifier in JSON", runAgain)
	}
	caller, found := s.Team.Spend(codeKind, proof.Code+" "+wire.Challenge(proof.Verifier))
	if !found {
		return cmp.Or(s.DB.Check(), refuse(http.StatusBadRequest, "the code is wrong, used, too old, or of another login", runAgain))
	}
	m, err := team.GetMember(r.Context(), s.DB, caller.Member)
	if err != nil {
		return s.DB.Explain(err)
	}
	key, err := s.Team.MakeKey(r.Context(), caller, m.Org, team.Grant{Name: caller.Name, Scopes: []team.Scope{team.Run, team.Manage}, Lifetime: keyDays * 24 * time.Hour})
	if err != nil {
		return err
	}
	return sendJSON(w, wire.LoginKey{Org: m.Org, Member: m.Label(), ID: key.ID, Token: key.Token, Expires: key.Expires})
}
