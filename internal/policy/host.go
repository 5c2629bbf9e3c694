// Package policy parses and judges what a sandbox may reach. It does no I/O.
package policy

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	maxHostLength  = 253
	maxLabelLength = 63
)

// Host is a name or an IP address in its one canonical spelling. The same
// value is matched against rules and then dialled, so the two cannot disagree.
type Host string

// Localhost stands for localhost, 127.0.0.1 and ::1 alike.
const Localhost Host = "localhost"

// ParseHost canonicalises a DNS name or an IP address.
func ParseHost(text string) (Host, error) {
	if len(text) > 4*maxHostLength {
		return "", fmt.Errorf("a host name is at most %d bytes", maxHostLength)
	}
	name := text
	if !isASCII(name) {
		var err error
		if name, err = idna.Lookup.ToASCII(name); err != nil || !utf8.ValidString(text) {
			return "", fmt.Errorf("%q is not a host name", text)
		}
	}
	name = strings.TrimSuffix(strings.ToLower(name), ".")
	if addr, err := netip.ParseAddr(unbracket(name)); err == nil && addr.Zone() == "" {
		return HostOf(addr), nil
	}
	if len(name) > maxHostLength {
		return "", fmt.Errorf("a host name is at most %d bytes", maxHostLength)
	}
	labels := strings.Split(name, ".")
	for _, label := range labels {
		if !validLabel(label) {
			return "", fmt.Errorf("%q is not a host name", text)
		}
	}
	// A resolver would read 0x7f.1 or 2130706433 as an address.
	if isNumber(labels[len(labels)-1]) {
		return "", fmt.Errorf("%q is not an IP address in its usual form", text)
	}
	return Host(name), nil
}

// HostOf returns the Host that spells addr.
func HostOf(addr netip.Addr) Host {
	addr = addr.Unmap().WithZone("")
	if addr == netip.IPv6Loopback() || addr == netip.AddrFrom4([4]byte{127, 0, 0, 1}) {
		return Localhost
	}
	return Host(addr.String())
}

// Addr returns the address that h spells, if it is not a name.
func (h Host) Addr() (netip.Addr, bool) {
	addr, err := netip.ParseAddr(string(h))
	return addr, err == nil
}

// Endpoint is a host and a TCP port.
type Endpoint struct {
	Host Host
	Port uint16
}

func (e Endpoint) String() string {
	return net.JoinHostPort(string(e.Host), strconv.Itoa(int(e.Port)))
}

// ParseEndpoint reads HOST or HOST:PORT. The port is 0 when none is named.
func ParseEndpoint(text string) (Endpoint, error) {
	name, port := text, uint64(0)
	if h, p, err := net.SplitHostPort(text); err == nil {
		if port, err = strconv.ParseUint(p, 10, 16); err != nil || port == 0 {
			return Endpoint{}, fmt.Errorf("%q is not a port from 1 to 65535", p)
		}
		name = h
	}
	host, err := ParseHost(name)
	return Endpoint{host, uint16(port)}, err
}

func unbracket(s string) string {
	if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") && strings.Contains(s, ":") {
		return s[1 : len(s)-1]
	}
	return s
}

func isASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r >= 0x80 })
}

func validLabel(label string) bool {
	return label != "" && len(label) <= maxLabelLength && label[0] != '-' &&
		strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") == ""
}

func isNumber(label string) bool {
	if hex, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.Trim(hex, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}
