package guest

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	answerSeconds = 60
	maxQuery      = 1232
)

// nameTable gives every name an address of its own and asks nobody, so a lookup
// cannot carry data out. When the range is used up, the oldest address is reused.
type nameTable struct {
	mu     sync.Mutex
	byName map[string]netip.Addr
	byAddr map[netip.Addr]string
	last   netip.Addr
	within netip.Prefix
	// given, if set, is called before an address is first answered with.
	given func(netip.Addr)
}

func newNameTable(within netip.Prefix) *nameTable {
	return &nameTable{byName: map[string]netip.Addr{}, byAddr: map[netip.Addr]string{}, last: within.Addr(), within: within}
}

func (t *nameTable) addressOf(name string) netip.Addr {
	if name == "localhost" || strings.HasSuffix(name, ".localhost") {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if addr, known := t.byName[name]; known {
		return addr
	}
	if t.last = t.last.Next(); !t.within.Contains(t.last) {
		t.last = t.within.Addr().Next()
	}
	if t.given != nil && t.byAddr[t.last] == "" {
		t.given(t.last)
	}
	delete(t.byName, t.byAddr[t.last])
	t.byName[name], t.byAddr[t.last] = t.last, name
	return t.last
}

// nameOf returns the name that was given addr, or else addr as text.
func (t *nameTable) nameOf(addr netip.Addr) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if name, known := t.byAddr[addr]; known {
		return name
	}
	return addr.String()
}

// answer returns the reply to a query, or nil if it is not one. Only A records exist.
func (t *nameTable) answer(query []byte) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: header.ID, Response: true, Authoritative: true,
		RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	if question, err := parser.Question(); err != nil || header.OpCode != 0 {
		reply.RCode = dnsmessage.RCodeFormatError
	} else {
		reply.Questions = []dnsmessage.Question{question}
		name := strings.ToLower(strings.TrimSuffix(question.Name.String(), "."))
		if question.Type == dnsmessage.TypeA && question.Class == dnsmessage.ClassINET && name != "" {
			reply.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class, TTL: answerSeconds},
				Body:   &dnsmessage.AResource{A: t.addressOf(name).As4()},
			}}
		}
	}
	packed, _ := reply.Pack()
	return packed
}

func (t *nameTable) serveUDP(conn *net.UDPConn) {
	query := make([]byte, maxQuery)
	for {
		n, from, err := conn.ReadFromUDPAddrPort(query)
		if err != nil {
			return
		}
		if reply := t.answer(query[:n]); reply != nil {
			_, _ = conn.WriteToUDPAddrPort(reply, from)
		}
	}
}

func (t *nameTable) serveTCP(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			for t.answerOverTCP(conn) {
			}
		}()
	}
}

func (t *nameTable) answerOverTCP(conn net.Conn) bool {
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	var size uint16
	if binary.Read(conn, binary.BigEndian, &size) != nil || size > maxQuery {
		return false
	}
	query := make([]byte, size)
	if _, err := io.ReadFull(conn, query); err != nil {
		return false
	}
	reply := t.answer(query)
	_, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	return reply != nil && err == nil
}
