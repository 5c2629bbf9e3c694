package policy

import "net/netip"

// reservedV4 and reservedV6 list what the IANA special-purpose registries mark
// as not globally reachable, beyond the classes that netip knows.
var (
	reservedV4 = []netip.Prefix{
		v4Prefix(0, 0, 0, 0, 8),
		v4Prefix(192, 0, 0, 0, 24),
		v4Prefix(192, 0, 2, 0, 24),
		v4Prefix(192, 88, 99, 0, 24),
		v4Prefix(198, 18, 0, 0, 15),
		v4Prefix(198, 51, 100, 0, 24),
		v4Prefix(203, 0, 113, 0, 24),
		v4Prefix(240, 0, 0, 0, 4),
		v4Prefix(168, 63, 129, 16, 32), // Azure's host agent, on a public-looking address
	}
	reservedV6 = []netip.Prefix{
		netip.MustParsePrefix("2001::/23"), // includes Teredo
		netip.MustParsePrefix("2001:db8::/32"),
		netip.MustParsePrefix("2002::/16"), // 6to4 wraps any IPv4 address
		netip.MustParsePrefix("3fff::/20"),
	}
	carrierNAT = v4Prefix(100, 64, 0, 0, 10)
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	globalV6   = netip.MustParsePrefix("2000::/3")
)

func v4Prefix(a, b, c, d byte, bits int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{a, b, c, d}), bits)
}

// AddressClass names why addr is not on the public internet, or is "" if it is.
func AddressClass(addr netip.Addr) string {
	addr = addr.Unmap().WithZone("")
	if nat64.Contains(addr) {
		bytes := addr.As16()
		addr = netip.AddrFrom4([4]byte(bytes[12:]))
	}
	switch {
	case addr.IsLoopback():
		return "loopback"
	case addr.IsPrivate(), carrierNAT.Contains(addr):
		return "private"
	case addr.IsLinkLocalUnicast():
		return "link-local"
	case !addr.IsGlobalUnicast(), addr.Is6() && !globalV6.Contains(addr),
		anyContains(reservedV4, addr), anyContains(reservedV6, addr):
		return "reserved"
	}
	return ""
}

func anyContains(prefixes []netip.Prefix, addr netip.Addr) bool {
	for _, prefix := range prefixes {
		if prefix.Contains(addr) {
			return true
		}
	}
	return false
}
