package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/store"
)

const (
	// signInFor is how long a link works.
	signInFor = 24 * time.Hour
	// operator names each link, and the session that it begins.
	operator = "dashboard"
)

func (c *command) keyCommands() []*cobra.Command {
	var member string
	var scopes []string
	key := &cobra.Command{Use: "key [NAME]", Short: "Make an API key", Args: cobra.MaximumNArgs(1), RunE: c.withHub(func(h *hub.Hub, args []string) error {
		return newKey(h, cmp.Or(cmp.Or(args...), "key-"+strings.ToLower(rand.Text()[:6])), member, scopes)
	})}
	key.Flags().StringVar(&member, "member", "", "make it for the member with this `EMAIL` or id")
	key.Flags().StringSliceVar(&scopes, "scope", nil, "give a member's key this `SCOPE`: read, run or manage (default run)")
	link := &cobra.Command{Use: "link", Short: "Make a link that signs in to the dashboard", Args: cobra.NoArgs, RunE: c.withHub(func(h *hub.Hub, _ []string) error {
		return printLink(h, strings.TrimSuffix(cmp.Or(c.listening.URL, "http://"+defaultAddress), "/"), member)
	})}
	link.Flags().StringVar(&member, "member", "", "sign in as the member with this `EMAIL` or id")
	return []*cobra.Command{
		key, link,
		{Use: "keys", Short: "List the operator's API keys", Args: cobra.NoArgs, RunE: c.withHub(listKeys)},
		{Use: "revoke NAME", Short: "End the operator's API keys with a name", Args: cobra.ExactArgs(1), RunE: c.withHub(revoke)},
		{Use: "signout", Short: "End the operator's sessions of the dashboard, and their links to it", Args: cobra.NoArgs, RunE: c.withHub(signOut)},
	}
}

func signInLink(h *hub.Hub, base string) (string, error) {
	token := rand.Text()
	return base + "/signin?token=" + token, h.Team.GrantOperator(h.Closing, team.Grant{Kind: team.SignIn, Token: token, Name: operator, Lifetime: signInFor}, false)
}

func memberLink(h *hub.Hub, base, member string) (string, error) {
	m, err := team.GetMember(h.Closing, h.DB, member)
	if err != nil {
		return "", err
	}
	grant := team.Grant{Kind: team.SignIn, Token: rand.Text(), Name: operator, Member: m.ID, Lifetime: signInFor}
	return base + "/signin?token=" + grant.Token, h.Team.Do(h.Closing, team.Server, m.Org, team.Operator, func(ctx context.Context, a *team.Act) error {
		return cmp.Or(grant.Store(ctx, a), a.Record(ctx, "sign-in.make", m.Label(), ""))
	})
}

func printLink(h *hub.Hub, base, member string) (err error) {
	var link string
	if member == "" {
		link, err = signInLink(h, base)
	} else {
		link, err = memberLink(h, base, member)
	}
	if err == nil {
		fmt.Println(link)
	}
	return err
}

func signOut(h *hub.Hub, _ []string) error {
	for _, kind := range []team.Kind{team.SignIn, team.Session, team.PageSession} {
		if _, err := h.Team.RevokeOperator(h.Closing, kind, operator); err != nil {
			return err
		}
	}
	return nil
}

func newKey(h *hub.Hub, name, member string, scopes []string) error {
	grant, err := team.Grant{Kind: team.APIKey, Token: team.NewToken(), Name: name}, store.CheckName(name)
	switch {
	case err != nil:
	case member != "":
		grant.Token, err = memberKey(h, name, member, scopes)
	case scopes != nil:
		err = hint.Wrap(errors.New("only a member's key has scopes"), "add --member EMAIL")
	default:
		err = h.Team.GrantOperator(h.Closing, grant, false)
	}
	if err == nil {
		fmt.Println(grant.Token)
	}
	return err
}

func memberKey(h *hub.Hub, name, member string, scopes []string) (string, error) {
	m, err := team.GetMember(h.Closing, h.DB, member)
	if err != nil {
		return "", err
	}
	grant := team.Grant{Name: name, Member: m.ID}
	if scopes == nil {
		grant.Scopes = []team.Scope{team.Run}
	}
	for _, scope := range scopes {
		grant.Scopes = append(grant.Scopes, team.Scope(scope))
	}
	made, err := h.Team.MakeKey(h.Closing, team.Server, m.Org, grant)
	return made.Token, err
}

func listKeys(h *hub.Hub, _ []string) error {
	keys, err := h.Team.OperatorKeys(h.Closing)
	for _, key := range keys {
		fmt.Printf("%s  %s\n", key.Created.Format(time.RFC3339), key.Name)
	}
	return err
}

func revoke(h *hub.Hub, args []string) error {
	found, err := h.Team.RevokeOperator(h.Closing, team.APIKey, args[0])
	if err == nil && !found {
		err = hint.Wrap(fmt.Errorf("no key is named %.200q", args[0]), "`hutchd keys` lists them")
	}
	return err
}
