package guest

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/relay"
)

// proxy leads to the gate where connections cannot be caught. In another's container it hands over
// only the hosts that have a secret, and the rest are reached as the container reaches them.
type proxy struct {
	link *uplink
	// key keeps out the others on this loopback.
	key string
	// all means that every host is the gate's.
	all bool

	mu       sync.Mutex
	hosts    []string
	listener *net.TCPListener
	// unread counts the connections whose request is still being read.
	unread atomic.Int32
}

var proxyVariables = []string{"HTTPS_PROXY", "https_proxy"}

const (
	// proxyPatience bounds the wait for a request, and for its host.
	proxyPatience = 30 * time.Second
	maxHead       = 64 << 10
	proxyUser     = "hutch"
)

func (p *proxy) follow(hosts []string) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hosts = hosts; p.listener != nil || len(hosts) == 0 {
		return nil
	}
	if p.listener, err = capture.Listen(netip.MustParseAddrPort("127.0.0.1:0")); err == nil {
		new(network).catch(p.listener, p.take)
	}
	return err
}

// offer points a command at the proxy, if it has any use.
func (p *proxy) offer(env []string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	names := proxyVariables
	if p.all {
		const own = "localhost,127.0.0.1,::1,0.0.0.0"
		names, env = append(slices.Clone(names), "HTTP_PROXY", "http_proxy"), setVariable(setVariable(env, "NO_PROXY", own), "no_proxy", own)
	} else if len(p.hosts) == 0 {
		return env
	}
	for _, name := range names {
		env = setVariable(env, name, fmt.Sprintf("http://%s:%s@%s", proxyUser, p.key, p.listener.Addr()))
	}
	return setVariable(env, "NODE_USE_ENV_PROXY", "1")
}

func (p *proxy) gates(host string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.all || slices.ContainsFunc(p.hosts, func(pattern string) bool {
		suffix, wild := strings.CutPrefix(pattern, "*")
		return host == pattern || wild && strings.HasSuffix(host, suffix)
	})
}

func (p *proxy) take(conn *net.TCPConn) error {
	p.unread.Add(1)
	go func() {
		defer p.unread.Add(-1)
		if status := p.serve(conn); status != "" {
			fmt.Fprintf(conn, "HTTP/1.1 %s\r\nProxy-Authenticate: Basic realm=\"hutch\"\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", status)
			conn.Close()
		}
	}()
	return nil
}

// drain waits a moment for the requests of processes that have just ended.
func (p *proxy) drain() {
	for deadline := time.Now().Add(time.Second); p.unread.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

// buffered is a connection of which some has been read, or rewritten.
type buffered struct {
	relay.Conn
	from io.Reader
}

func (b buffered) Read(into []byte) (int, error) { return b.from.Read(into) }

// serve passes the connection on, or else returns the status to refuse it with.
func (p *proxy) serve(conn *net.TCPConn) (status string) {
	_ = conn.SetReadDeadline(time.Now().Add(proxyPatience))
	reader := bufio.NewReader(conn)
	request, err := readProxyRequest(reader)
	_ = conn.SetReadDeadline(time.Time{})
	switch {
	case err != nil:
		return "400 Bad Request"
	case subtle.ConstantTimeCompare([]byte(request.credential), []byte(basic(proxyUser, p.key))) != 1:
		return "407 Proxy Authentication Required"
	case !p.gates(request.to.Host):
		return passBy(request, buffered{conn, reader})
	}
	if request.head == "" {
		_, _ = io.WriteString(conn, established)
	}
	_ = p.link.HandOver(request.to, buffered{conn, io.MultiReader(strings.NewReader(request.head), reader)})
	return ""
}

const established = "HTTP/1.1 200 OK\r\n\r\n"

func basic(user, password string) string {
	return base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
}

// proxyRequest is a CONNECT, or a request for a whole http URL.
type proxyRequest struct {
	to         link.Destination
	credential string
	// head is the request as its host should get it. It is "" for a CONNECT.
	head string
}

func readProxyRequest(from *bufio.Reader) (r proxyRequest, err error) {
	var lines []string
	for size := 0; ; {
		line, err := from.ReadSlice('\n')
		for errors.Is(err, bufio.ErrBufferFull) && len(line) < maxHead {
			var more []byte
			line = bytes.Clone(line)
			more, err = from.ReadSlice('\n')
			line = append(line, more...)
		}
		if size += len(line); err != nil || size > maxHead {
			return r, errors.New("its head is cut short, or too long")
		}
		text := strings.TrimRight(string(line), "\r\n")
		if text == "" && len(lines) > 0 {
			break
		}
		lines = append(lines, text)
	}
	first := strings.Split(lines[0], " ")
	if len(first) != 3 {
		return r, errors.New("it is no request")
	}
	authority, port := first[1], ""
	if rest, plain := strings.CutPrefix(first[1], "http://"); plain && first[0] != "CONNECT" {
		end := strings.IndexAny(rest+"/", "/?")
		authority, port = rest[:end], "80"
		r.head = fmt.Sprintf("%s /%s %s\r\n", first[0], strings.TrimPrefix(rest[end:], "/"), first[2])
	}
	// The client would send its next request here too, for whatever host.
	connection := "close"
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ":")
		switch name = strings.ToLower(name); {
		case name == "proxy-authorization":
			_, r.credential, _ = strings.Cut(strings.TrimSpace(value), " ")
		case name == "connection" && strings.Contains(strings.ToLower(value), "upgrade"):
			connection = "Upgrade"
		case name != "connection" && name != "proxy-connection" && r.head != "":
			r.head += line + "\r\n"
		}
	}
	if r.head != "" {
		r.head += "Connection: " + connection + "\r\n\r\n"
	}
	at := url.URL{Host: authority}
	if at.Hostname() == "" || r.head == "" && first[0] != "CONNECT" {
		return r, errors.New("it names no host")
	}
	number, err := strconv.ParseUint(cmp.Or(at.Port(), port), 10, 16)
	r.to = link.Destination{Host: strings.ToLower(at.Hostname()), Port: uint16(number)}
	return r, err
}

// passBy goes round the gate, through the container's own proxy if it has one.
func passBy(request proxyRequest, client relay.Conn) (status string) {
	target := net.JoinHostPort(request.to.Host, strconv.Itoa(int(request.to.Port)))
	address, toHost, toClient := target, request.head, established
	if next, _ := url.Parse(cmp.Or(os.Getenv(proxyVariables[0]), os.Getenv(proxyVariables[1]))); next != nil && next.Scheme == "http" && request.head == "" {
		address, toHost, toClient = net.JoinHostPort(next.Hostname(), cmp.Or(next.Port(), "80")), fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", target), ""
		if password, has := next.User.Password(); has {
			toHost += "Proxy-Authorization: Basic " + basic(next.User.Username(), password) + "\r\n"
		}
		toHost += "\r\n"
	}
	onward, err := net.DialTimeout("tcp", address, proxyPatience)
	if err != nil {
		return "502 Bad Gateway"
	}
	if _, _ = io.WriteString(onward, toHost); request.head == "" {
		_, _ = io.WriteString(client, toClient)
	}
	go relay.Join(client, onward.(*net.TCPConn))
	return ""
}
