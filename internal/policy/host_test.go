package policy

import (
	"flag"
	"net/netip"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line can still override.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "2000")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func TestOneSpellingPerHost(t *testing.T) {
	longest := strings.Repeat("a.", 126) + "b"
	for want, spellings := range map[Host][]string{
		"api.example.com":     {"api.example.com", "API.Example.COM", "api.example.com.", "ａｐｉ。example。com", "api.exam\u00adple.com"},
		"xn--bcher-kva.test":  {"bücher.test", "BÜCHER.test.", "XN--BCHER-KVA.test"},
		"_srv.0x7f.1.example": {"_srv.0x7f.1.example"},
		Localhost:             {"LocalHost.", "127.0.0.1", "127.0.0.1.", "::1", "[::1]", "::ffff:127.0.0.1", "[::FFFF:7f00:1]", "１２７.０.０.１"},
		"192.0.2.1":           {"192.0.2.1", "::ffff:192.0.2.1"},
		"2001:db8::1":         {"2001:DB8:0:0::1", "[2001:db8::0001]"},
		Host(longest):         {longest, longest + "."},
	} {
		for _, text := range spellings {
			if got, err := ParseHost(text); got != want || err != nil {
				t.Errorf("ParseHost(%q) = %q, %v; want %q", text, got, err, want)
			}
		}
	}
	for _, text := range []string{
		"", ".", "example.com..", ".example.com", "a..test", "-a.test", "a" + longest, strings.Repeat("a", 64) + ".test",
		"evil.test\x00.example.com", "example.com\x00", "ü\x00.test", "example.com\n", " example.com", "\xff.test",
		"a@example.com", "evil.test/.example.com", "evil.test／.example.com", "evil.test#.example.com", "a%2eb.test", "*.example.com",
		"0x7f.1", "0X7F000001", "2130706433", "017.0.0.1", "127.1", "127.0.0.01", "127.0.0.0x1", "1.2.3.4.5", "０x7f.１",
		"fe80::1%eth0", "[example.com]", "[127.0.0.1]", "example.com:443",
	} {
		if got, err := ParseHost(text); err == nil {
			t.Errorf("ParseHost(%q) = %q; want an error", text, got)
		}
	}
}

func TestParsingAHostAgainChangesNothing(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "Z", "ü", "ß", "K", "。", ".", ".", "-", "0", "127", "0x", "xn--", "::", "ffff:", "[", "]", "\x00", "\u00ad"})
	rapid.Check(t, func(t *rapid.T) {
		host, err := ParseHost(strings.Join(rapid.SliceOfN(pieces, 1, 6).Draw(t, "pieces"), ""))
		if err != nil {
			return
		}
		if again, err := ParseHost(string(host)); again != host || strings.Trim(string(host), "abcdefghijklmnopqrstuvwxyz0123456789-_.:") != "" {
			t.Fatalf("%q parses again as %q, %v", host, again, err)
		}
	})
}

func TestAddressClass(t *testing.T) {
	for want, addresses := range map[string]string{
		"":           "8.8.8.8 172.32.0.1 100.128.0.1 198.20.0.1 168.63.129.17 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808",
		"loopback":   "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1",
		"private":    "10.0.0.1 172.31.255.255 192.168.1.1 100.64.0.1 fd00::1 ::ffff:10.0.0.1 64:ff9b::a00:1",
		"link-local": "169.254.1.1 fe80::1 fe80::1%eth0 ::ffff:169.254.1.1",
		"reserved": "0.0.0.0 0.1.2.3 :: 255.255.255.255 224.0.0.1 ff02::1 192.0.0.8 192.0.2.1 198.19.0.1 240.0.0.1 168.63.129.16 " +
			"::127.0.0.1 2002:7f00:1:: 2001::1 2001:db8::1 2001:db8::1%eth0 fec0::1 64:ff9b:1::1",
	} {
		for text := range strings.FieldsSeq(addresses) {
			if got := AddressClass(netip.MustParseAddr(text)); got != want {
				t.Errorf("AddressClass(%s) = %q; want %q", text, got, want)
			}
		}
	}
}
