package guest

import (
	"bytes"
	"cmp"
	"encoding/base64"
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
	"time"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/relay"
)

// proxy leads to the gate where the network is another's, and nothing can be caught. It hands
// over only the hosts that have a secret. The rest are reached as the container reaches them.
type proxy struct {
	link *link.Link

	mu       sync.Mutex
	hosts    []string
	listener *net.TCPListener
}

var proxyVariables = []string{"HTTPS_PROXY", "https_proxy"}

// proxyPatience bounds the wait for a request, and for its host.
const proxyPatience = 30 * time.Second

func (p *proxy) follow(hosts []string) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hosts = hosts; p.listener != nil || len(hosts) == 0 {
		return nil
	}
	if p.listener, err = capture.Listen(netip.MustParseAddrPort("127.0.0.1:0")); err != nil {
		return err
	}
	go func() {
		for {
			if conn, err := p.listener.AcceptTCP(); err == nil {
				go p.serve(conn)
			} else {
				time.Sleep(10 * time.Millisecond) // out of descriptors, for now
			}
		}
	}()
	return nil
}

// offer points a command at the proxy, if it has any use.
func (p *proxy) offer(env []string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.hosts) == 0 {
		return env
	}
	for _, name := range proxyVariables {
		env = setVariable(env, name, "http://"+p.listener.Addr().String())
	}
	return setVariable(env, "NODE_USE_ENV_PROXY", "1")
}

func (p *proxy) gates(host string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.hosts, func(pattern string) bool {
		suffix, wild := strings.CutPrefix(pattern, "*")
		return host == pattern || wild && strings.HasSuffix(host, suffix)
	})
}

func (p *proxy) serve(conn *net.TCPConn) {
	_ = conn.SetReadDeadline(time.Now().Add(proxyPatience))
	head := readHead(conn)
	_ = conn.SetReadDeadline(time.Time{})
	var target string
	_, _ = fmt.Sscanf(head, "CONNECT %s", &target)
	host, portText, _ := net.SplitHostPort(target)
	port, err := strconv.ParseUint(portText, 10, 16)
	const established = "HTTP/1.1 200 OK\r\n\r\n"
	if host = strings.ToLower(host); err == nil && p.gates(host) {
		_, _ = io.WriteString(conn, established)
		_ = p.link.HandOver(link.Destination{Host: host, Port: uint16(port)}, conn)
		return
	}
	// The container's own proxy is asked the same, and answers for itself.
	next, _ := url.Parse(cmp.Or(os.Getenv(proxyVariables[0]), os.Getenv(proxyVariables[1])))
	chained := next != nil && next.Scheme == "http" && next.Host != ""
	if chained {
		target = net.JoinHostPort(next.Hostname(), cmp.Or(next.Port(), "80"))
	}
	var onward net.Conn
	if err == nil {
		onward, err = net.DialTimeout("tcp", target, proxyPatience)
	}
	switch {
	case err != nil:
		_, _ = io.WriteString(conn, "HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
		conn.Close()
		return
	case chained:
		if password, has := next.User.Password(); has {
			head = strings.TrimSuffix(head, "\r\n") + "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(next.User.Username()+":"+password)) + "\r\n\r\n"
		}
		_, _ = io.WriteString(onward, head)
	default:
		_, _ = io.WriteString(conn, established)
	}
	relay.Join(conn, onward.(*net.TCPConn))
}

// readHead reads no further than the head's end, since the connection is passed on.
func readHead(from io.Reader) string {
	const maxHead = 8 << 10
	var head []byte
	for next := make([]byte, 1); len(head) < maxHead && !bytes.HasSuffix(head, []byte("\r\n\r\n")); head = append(head, next[0]) {
		if _, err := io.ReadFull(from, next); err != nil {
			return ""
		}
	}
	return string(head)
}
