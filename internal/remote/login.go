package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/wire"
)

const maxAddress = 300

// ForLogin returns a server for which there is no key yet, if people can sign in there. An address with no scheme has https.
func ForLogin(ctx context.Context, address string) (*Server, error) {
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	s := at(address)
	if s == nil || len(address) > maxAddress {
		return nil, hint.Wrap(fmt.Errorf("the server cannot be %.200q", policy.WithoutLogin(address)), "write it like https://hutch.example.com")
	}
	if host := s.url.Hostname(); s.url.Scheme == "http" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, hint.Wrap(fmt.Errorf("your key would go to %s in the clear", s.url), "use https, or a tunnel to a port of localhost")
	}
	providers, err := Do[[]string](ctx, s, Call{Route: "GET /providers", root: "/auth", Notify: func(string) {}})
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("ask how to sign in: %s", err.Error()), "check the address, and that a hutchd runs there")
	} else if len(providers) == 0 {
		return nil, hint.Wrap(fmt.Errorf("%s has no identity provider", s.url), "ask its operator for a key, and set HUTCH_SERVER and HUTCH_TOKEN")
	}
	return s, nil
}

// Address is the server's, with its scheme.
func (s *Server) Address() string { return s.url.String() }

// LoginPage is where a person allows a login. With a port of "", the page shows them the code.
func (s *Server) LoginPage(verifier, machine, port string) string {
	query := url.Values{"challenge": {wire.Challenge(verifier)}, "machine": {machine}}
	if port != "" {
		query.Set("port", port)
	}
	return s.Address() + "/auth/login?" + query.Encode()
}

// Redeem trades the code of a login for its key.
func (s *Server) Redeem(ctx context.Context, proof wire.LoginProof) (wire.LoginKey, error) {
	key, err := Do[wire.LoginKey](ctx, s, Call{Route: "POST /key", Body: proof, root: "/auth", Notify: func(string) {}})
	if err == nil && (key.Token == "" || len(key.Token+key.ID+key.Org+key.Member) > 4<<10) {
		err = hint.Wrap(errors.New("the server's answer is no key"), "check that a hutchd runs there")
	}
	return key, err
}

// EndOwnKey also succeeds if the key has ended already.
func (s *Server) EndOwnKey(ctx context.Context, org, id string) error {
	_, err := Do[any](ctx, s, Call{Route: "DELETE /orgs/" + Escape(org) + "/keys/" + Escape(id), Notify: func(string) {}})
	if _, ended := errors.AsType[unknownKey](err); ended {
		return nil
	}
	return err
}
