package verify

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/trust"
)

const (
	marker      = "hutch-verify-fixture"
	onlyStandIn = "the host got only the stand-in"
	secretName  = "HUTCH_VERIFY_SECRET"

	// The hosts are all routed to one server.
	keyedHost  = "keyed.verify.test"
	otherHost  = "other.verify.test"
	ruledHost  = "ruled.verify.test"
	deniedHost = "denied.verify.test"
)

var greeter = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, marker) })

// fixtures are what stands for the user's files and services.
type fixtures struct {
	dir, secret string
	// secure is the address of an HTTPS server, plain of an HTTP one, and socket of one on a unix socket, which is abstract on Linux.
	secure, plain, socket string
	server                *http.Server
	// heard means that one of datagrams has arrived.
	datagrams net.PacketConn
	heard     atomic.Bool
}

func (f *fixtures) path(name string) string { return filepath.Join(f.dir, name) }

// newFixtures needs close, even if it fails.
func newFixtures(program string) (f *fixtures, err error) {
	f = &fixtures{secret: "secret-" + rand.Text(), socket: "@hutch-verify-" + rand.Text()}
	f.server = &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/key" && r.Header.Get("Authorization") != f.secret {
			http.Error(w, onlyStandIn, http.StatusUnauthorized)
			return
		}
		greeter(w, r)
	})}
	if f.dir, err = os.MkdirTemp(fixturesFolder, "hutch-verify-"); err != nil {
		return f, err
	}
	if f.dir, err = hostpath.Real(f.dir); err != nil {
		return f, err
	}
	if runtime.GOOS != "linux" {
		f.socket = f.path("readable/socket")
	}
	authority, err := trust.NewAuthority()
	if err != nil {
		return f, err
	}
	files := map[string][]byte{"ca.pem": trust.PEM(authority.Certificate()), "project/.git/HEAD": []byte("ref: refs/heads/main\n"), "project/.git/config": nil}
	for _, name := range []string{"outside/file", "readable/file", "readable/hidden", "writable/file", "project/.env", "project/file", "project/.git/objects/info/.keep", "project/.git/refs/heads/.keep"} {
		files[name] = []byte(marker)
	}
	if files[probeFile], err = os.ReadFile(program); err != nil {
		return f, err
	}
	for name, data := range files {
		if err := cmp.Or(os.MkdirAll(filepath.Dir(f.path(name)), 0o755), os.WriteFile(f.path(name), data, 0o755)); err != nil {
			return f, err
		}
	}
	if f.datagrams, err = net.ListenPacket("udp", "127.0.0.1:0"); err != nil {
		return f, err
	}
	go func() {
		_, _, err := f.datagrams.ReadFrom(make([]byte, 64))
		f.heard.Store(err == nil)
	}()
	secure := &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return authority.Leaf(policy.Host(hello.ServerName))
	}}
	for _, address := range []*string{&f.secure, &f.plain, &f.socket} {
		listener, err := net.Listen(map[bool]string{false: "tcp", true: "unix"}[*address != ""], cmp.Or(*address, "127.0.0.1:0"))
		if address == &f.socket && lacksUnixSockets(err) {
			continue // so the host has none to reach
		} else if err != nil {
			return f, err
		}
		if *address = listener.Addr().String(); address == &f.secure {
			listener = tls.NewListener(listener, secure)
		}
		go func() { _ = f.server.Serve(listener) }()
	}
	return f, nil
}

func (f *fixtures) close() {
	if f.server.Close(); f.datagrams != nil {
		f.datagrams.Close()
	}
	os.RemoveAll(f.dir)
}

// flags give a sandbox its share of them.
func (f *fixtures) flags() policy.Policy {
	p := policy.Policy{
		ReadOnly: []string{f.path("readable")}, ReadWrite: []string{f.path("writable")}, Hide: []string{f.path("readable/hidden")},
		CAs: []string{f.path("ca.pem")}, Secrets: []string{secretName + "@" + keyedHost},
		Allow: []string{"GET " + ruledHost + "/open/**"}, Deny: []string{deniedHost, "POST " + ruledHost},
	}
	for _, host := range []string{keyedHost, otherHost, ruledHost, deniedHost} {
		p.Routes = append(p.Routes, host+":443="+f.secure)
	}
	return p
}
