package gate

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
	"github.com/hutch/hutch/internal/secret"
)

// proxyLookupTimeout is short, since behind a proxy the machine may have no name server for the internet.
const proxyLookupTimeout = 2 * time.Second

// proxies are the company's, as the environment names them.
type proxies struct {
	plain, secure string
	// applies is false of what NO_PROXY lists.
	applies func(policy.Endpoint) bool
}

func readProxies(getenv func(string) string) proxies {
	get := func(name string) string { return cmp.Or(getenv(strings.ToLower(name)), getenv(name)) }
	choose := (&httpproxy.Config{HTTPSProxy: "proxy.invalid", NoProxy: get("NO_PROXY")}).ProxyFunc()
	return proxies{get("HTTP_PROXY"), get("HTTPS_PROXY"), func(to policy.Endpoint) bool {
		chosen, _ := choose(&url.URL{Scheme: "https", Host: to.String()})
		return chosen != nil
	}}
}

// proxy is one that speaks HTTP.
type proxy struct {
	at        policy.Endpoint
	encrypted bool
	// login is NAME:PASSWORD in base64, or "".
	login string
}

// forEndpoint returns nil for a direct connection. A setting that cannot be read is an error, and never means that.
func (p proxies) forEndpoint(to policy.Endpoint) (*proxy, error) {
	address := p.secure
	if to.Port == 80 || to.Port != 443 && address == "" {
		address = p.plain
	}
	if address == "" || !p.applies(to) {
		return nil, nil
	}
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	// The setting is never quoted, since it may hold a password.
	unusable := errors.New("HTTP_PROXY or HTTPS_PROXY is not like http://[NAME:PASSWORD@]HOST:PORT, with the password percent-encoded")
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return nil, unusable
	}
	chosen := &proxy{encrypted: u.Scheme == "https"}
	if chosen.at, err = policy.ParseEndpoint(u.Host); err != nil {
		return nil, unusable
	}
	chosen.at.Port = cmp.Or(chosen.at.Port, map[bool]uint16{false: 80, true: 443}[chosen.encrypted])
	if password, _ := u.User.Password(); u.User != nil {
		chosen.login = base64.StdEncoding.EncodeToString([]byte(u.User.Username() + ":" + password))
	}
	return chosen, nil
}

// dialProxy reaches the proxy itself, whose address is the user's choice.
func (c *connection) dialProxy(ctx context.Context) (conn relay.Conn, err error) {
	addrs, err := c.lookUp(ctx, c.proxy.at.Host)
	if err == nil {
		conn, _, err = c.dialAny(ctx, addrs, c.proxy.at.Port)
	}
	if err == nil && c.proxy.encrypted {
		secured := tls.Client(conn, &tls.Config{ServerName: string(c.proxy.at.Host), RootCAs: c.gate.roots()})
		if conn, err = secured, secured.HandshakeContext(ctx); err != nil {
			secured.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("reach the proxy: %w", err)
	}
	return conn, nil
}

// dialThroughProxy asks for the host by name, which is what a proxy's own rules go by.
func (c *connection) dialThroughProxy(ctx context.Context) (relay.Conn, error) {
	conn, err := c.dialProxy(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	request := &head{line: "CONNECT " + c.to.String() + " HTTP/1.1", fields: []field{{"Host", c.to.String()}}}
	c.proxy.logIn(request)
	var reply *head
	if _, err = conn.Write(request.bytes()); err == nil {
		// A byte at a time, since what follows is the host's.
		reply, err = readHead(bufio.NewReader(oneByte{conn}))
	}
	switch {
	case err != nil:
		err = fmt.Errorf("the proxy did not answer: %w", err)
	case reply.status() == http.StatusProxyAuthRequired:
		err = errors.New("the proxy answered 407: put NAME:PASSWORD@ in HTTPS_PROXY, or correct it")
	case reply.status()/100 != 2:
		err = fmt.Errorf("the proxy answered %d", reply.status())
	default:
		return conn, nil
	}
	conn.Close()
	return nil, err
}

func (p *proxy) logIn(request *head) {
	if request.remove("Proxy-Authorization"); p.login != "" {
		request.set("Proxy-Authorization", "Basic "+p.login)
	}
}

// forwarded reports whether requests go to the proxy one by one, since few proxies tunnel to port 80.
func (c *connection) forwarded() bool { return c.proxy != nil && c.to.Port == 80 }

// redial makes another connection like the first.
func (c *connection) redial(ctx context.Context) (relay.Conn, error) {
	if c.relayed {
		return nil, errors.New("a relay answers in the place of that host")
	}
	if c.proxy != nil {
		return c.dialThroughProxy(ctx)
	}
	return c.gate.Dial(ctx, c.addr)
}

// connectByProxy still vets the name's addresses, if the machine can look them up.
func (c *connection) connectByProxy(ctx context.Context, verdict policy.Verdict) (relay.Conn, *answer) {
	brief, cancel := context.WithTimeout(ctx, proxyLookupTimeout)
	defer cancel()
	if addrs, err := c.lookUp(brief, c.to.Host); err == nil {
		if _, refused := c.vet(verdict, addrs); refused != nil {
			return nil, refused
		}
	}
	dial := c.dialThroughProxy
	if c.forwarded() {
		dial = c.dialProxy
		if login, err := secret.New("", "proxy", c.proxy.login, nil); err == nil {
			c.conceal(login) // its error pages may quote the request
		}
	}
	conn, err := dial(ctx)
	return c.connected(verdict, conn, netip.AddrPort{}, err)
}

type oneByte struct{ io.Reader }

func (r oneByte) Read(into []byte) (int, error) { return r.Reader.Read(into[:min(len(into), 1)]) }
