package mcp

import (
	"context"
	"slices"
	"strings"

	"github.com/hutch/hutch"
)

const maxSecrets = 32

// borrow returns the user's own words for the secrets that a call names, so that it cannot choose their hosts.
func (s *server) borrow(ctx context.Context, names []string) (lent []string, err error) {
	if len(names) > maxSecrets {
		return nil, refuse("name only those that it uses", "a call may name %d secrets", maxSecrets)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		grants := slices.DeleteFunc(slices.Clone(s.Lend), func(grant string) bool {
			granted, _, _ := strings.Cut(grant, "@")
			return granted != name
		})
		if lent = append(lent, grants...); len(grants) > 0 {
			continue
		}
		e, err := s.client.ExplainSandbox(ctx, s.Sandbox)
		if err != nil {
			return nil, err
		}
		// The policy's own are in every command's environment already.
		if !slices.ContainsFunc(e.Secrets, func(secret hutch.Grant) bool { return secret.What == name }) {
			return nil, refuse("the sandbox tool lists the names; the user can grant one with `hutch mcp --lend NAME@HOST`", "the secret %.80q is not granted", name)
		}
	}
	return lent, nil
}
