package testkit

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/trust"
)

// Server is an HTTPS server on loopback that can stand for any host.
type Server struct {
	// Addr is its address and port, and CA the file of the root that it chains to.
	Addr, CA string
}

// ServeTLS serves HTTP/1.1 and HTTP/2 until the test ends.
func ServeTLS(t testing.TB, handler http.HandlerFunc) Server {
	t.Helper()
	authority, err := trust.NewAuthority()
	Check(t, err)
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Listener = tls.NewListener(server.Listener, &tls.Config{
		NextProtos: []string{"h2", "http/1.1"},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			host, err := policy.ParseHost(hello.ServerName)
			if err != nil {
				host = policy.Localhost
			}
			return authority.Leaf(host)
		},
	})
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	ca := Write(t, filepath.Join(t.TempDir(), "ca.pem"), string(trust.PEM(authority.Certificate())))
	return Server{server.Listener.Addr().String(), ca}
}

// Route is the value of --route that sends https://host here.
func (s Server) Route(host string) string { return fmt.Sprintf("%s:443=%s", host, s.Addr) }

// Flags are those that let a sandbox reach the server as each of hosts.
func (s Server) Flags(hosts ...string) []string {
	flags := []string{"--ca", s.CA}
	for _, host := range hosts {
		flags = append(flags, "--route", s.Route(host))
	}
	return flags
}

// ServeHTTP serves plain HTTP until the test ends, and returns its address.
func ServeHTTP(t testing.TB, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// Serve calls handle for each connection until the test ends, and returns the address.
func Serve(t testing.TB, network, address string, handle func(net.Conn)) string {
	t.Helper()
	listener, err := net.Listen(network, address)
	Check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// Greet is a handler for Serve that speaks first.
func Greet(conn net.Conn) { fmt.Fprintln(conn, "hello") }

// nextPort starts anywhere, since tests that have no network of their own share the machine's.
var nextPort = func() *atomic.Uint32 {
	next := new(atomic.Uint32)
	next.Store(rand.Uint32N(10_000))
	return next
}()

// FreeAddress returns one on loopback for a server that binds it later, or again.
// Its port is below those that the kernel hands out, so no connection takes it meanwhile.
func FreeAddress(t testing.TB) string {
	t.Helper()
	for range 100 {
		address := fmt.Sprint("127.0.0.1:", 20_000+nextPort.Add(1)%10_000)
		if listener, err := net.Listen("tcp", address); err == nil && listener.Close() == nil {
			return address
		}
	}
	t.Fatal("no port is free")
	return ""
}
