package signin

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/server/team"
)

const google = "https://accounts.google.com"

// claims are what an OpenID provider says of a person.
type claims map[string]any

func (c claims) text(name string) string {
	text, _ := c[name].(string)
	return text
}

// verdict is the provider's word on the email, or nil. Entra ID has no email_verified, and says instead that the domain is the tenant's.
func (c claims) verdict() any {
	if c["email_verified"] != nil {
		return c["email_verified"]
	}
	return c["xms_edov"]
}

// hidesGroups is true if there were too many for the token.
func (c claims) hidesGroups(e entry) bool {
	elsewhere, _ := c["_claim_names"].(map[string]any)
	return c[e.GroupsClaim] == nil && (elsewhere[e.GroupsClaim] != nil || e.GroupsClaim == "groups" && c["hasgroups"] != nil)
}

// isThin reports that something which the entry needs is left out.
func (c claims) isThin(e entry) bool {
	return c.verdict() == nil || len(e.Groups) > 0 && c[e.GroupsClaim] == nil && !c.hidesGroups(e)
}

// add takes what c lacks. An email and the word on it always come from the same place.
func (c claims) add(more claims) {
	if c.verdict() == nil {
		c["email"], c["email_verified"] = more["email"], more.verdict()
	}
	for name, value := range more {
		if c[name] == nil && !slices.Contains([]string{"email", "email_verified", "xms_edov"}, name) {
			c[name] = value
		}
	}
}

// verifiedEmail is "" if there is none.
func (c claims) verifiedEmail(e entry) string {
	email, verdict := c.text("email"), c.verdict()
	// Anybody may have made a private Google account with an address that they once had. Only a company's own accounts have hd.
	if verdict != true && verdict != "true" || e.Issuer == google && c.text("hd") == "" && domainOf(email) != "gmail.com" {
		return ""
	}
	return email
}

func (c claims) isInAny(e entry) bool {
	groups, isList := c[e.GroupsClaim].([]any)
	if !isList {
		groups = []any{c[e.GroupsClaim]}
	}
	return slices.ContainsFunc(groups, func(group any) bool {
		name, _ := group.(string)
		return slices.Contains(e.Groups, name)
	})
}

// judge returns who they are, if the entry allows them. With both domains and groups, it takes one of each.
func (c claims) judge(e entry) (team.Identity, error) {
	who := team.Identity{Issuer: e.Issuer, Subject: c.text("sub"), Email: c.verifiedEmail(e), Name: c.text("name")}
	deny := func(text, next string) (team.Identity, error) {
		return team.Identity{}, refuse(http.StatusForbidden, text, next)
	}
	const other = "sign in with your company's account, or ask the operator"
	switch hasDomains, hasGroups := len(e.Domains) > 0, len(e.Groups) > 0; {
	case who.Email == "" && (hasDomains || !hasGroups):
		return deny("the identity provider has not verified your email address", "verify it there, or "+other)
	case hasDomains && !slices.Contains(e.Domains, domainOf(who.Email)):
		return deny(fmt.Sprintf("the domain of %.254q is not allowed here", who.Email), other)
	case hasDomains && e.Issuer == google && !slices.Contains(e.Domains, strings.ToLower(c.text("hd"))):
		return deny("that account is not of an allowed Google Workspace", other)
	case hasGroups && c.hidesGroups(e):
		return deny("you are in too many groups for the identity provider to list", "ask the operator to have it send only the groups that are assigned to this application")
	case hasGroups && !c.isInAny(e):
		return deny("you are in no group that is allowed here", "ask to be added to one")
	}
	return who, nil
}
