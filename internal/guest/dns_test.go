package guest

import (
	"net/netip"
	"strconv"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/hutch/hutch/internal/capture"
)

func dnsQuery(t *testing.T, name string, kind dnsmessage.Type) []byte {
	t.Helper()
	query, err := (&dnsmessage.Message{
		Header:    dnsmessage.Header{ID: 7},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}},
	}).Pack()
	if err != nil {
		t.Fatal(err)
	}
	return query
}

func TestDNSAnswersLeadBackToTheName(t *testing.T) {
	table := newNameTable(capture.Names)
	for _, c := range []struct {
		name string
		kind dnsmessage.Type
		want string // what the answer stands for, if there is one
	}{
		{"a.test.", dnsmessage.TypeA, "a.test"},
		{"B.Test.", dnsmessage.TypeA, "b.test"},
		{"localhost.", dnsmessage.TypeA, "127.0.0.1"},
		{"app.localhost.", dnsmessage.TypeA, "127.0.0.1"},
		{"notlocalhost.", dnsmessage.TypeA, "notlocalhost"},
		{"a.test.", dnsmessage.TypeAAAA, ""},
		{"a.test.", dnsmessage.TypeTXT, ""},
		{".", dnsmessage.TypeA, ""},
	} {
		var reply dnsmessage.Message
		err := reply.Unpack(table.answer(dnsQuery(t, c.name, c.kind)))
		if err != nil || reply.ID != 7 || reply.RCode != dnsmessage.RCodeSuccess || reply.Questions[0].Name.String() != c.name {
			t.Fatalf("%s %s: %+v, %v", c.kind, c.name, reply, err)
		}
		var got string
		for _, answer := range reply.Answers {
			got += table.nameOf(netip.AddrFrom4(answer.Body.(*dnsmessage.AResource).A))
		}
		if got != c.want {
			t.Errorf("%s %s stands for %q; want %q", c.kind, c.name, got, c.want)
		}
	}
}

func TestDNSAnswersOnlyWholeQueries(t *testing.T) {
	table, query := newNameTable(capture.Names), dnsQuery(t, "a.test.", dnsmessage.TypeA)
	if table.answer(query[:5]) != nil || table.answer(table.answer(query)) != nil {
		t.Error("half a header, or a reply, was answered")
	}
	var reply dnsmessage.Message
	if err := reply.Unpack(table.answer(query[:15])); err != nil || reply.RCode != dnsmessage.RCodeFormatError {
		t.Errorf("half a question: %+v, %v", reply, err)
	}
}

func TestAFullNameTableReusesTheOldestAddress(t *testing.T) {
	table, size := newNameTable(capture.Names), 1<<(32-capture.Names.Bits())-1
	oldest := table.addressOf("oldest")
	for i := 1; i < size; i++ {
		if addr := table.addressOf(strconv.Itoa(i)); !capture.Names.Contains(addr) || addr == oldest {
			t.Fatalf("name %d got %s", i, addr)
		}
	}
	if table.addressOf("oldest") != oldest {
		t.Error("a known name changed its address")
	}
	if table.addressOf("newest") != oldest || table.nameOf(oldest) != "newest" || len(table.byName) != size {
		t.Errorf("%s stands for %q, among %d names", oldest, table.nameOf(oldest), len(table.byName))
	}
	if got := table.nameOf(table.addressOf("oldest")); got != "oldest" {
		t.Errorf("the evicted name now leads to %q", got)
	}
}

func FuzzDNS(f *testing.F) {
	const header = "\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00"
	for _, rest := range []string{"\x03api\x04test\x00\x00\x01\x00\x01", "\x00\x00\x1c\x00\x01", "\xc0\x0c\x00\x01\x00\x01", "\x03a.b\x00\x00\x01\x00\x01", ""} {
		f.Add([]byte(header + rest))
	}
	f.Fuzz(func(t *testing.T, query []byte) {
		packed := newNameTable(capture.Names).answer(query)
		var reply dnsmessage.Message
		if packed == nil {
			return
		}
		if err := reply.Unpack(packed); err != nil || !reply.Response || string(packed[:2]) != string(query[:2]) || len(packed) > 512 {
			t.Fatalf("%q was answered with %q: %v", query, packed, err)
		}
		for _, answer := range reply.Answers {
			if addr := netip.AddrFrom4(answer.Body.(*dnsmessage.AResource).A); !capture.Names.Contains(addr) && !addr.IsLoopback() {
				t.Fatalf("%q was given %v", query, addr)
			}
		}
	})
}
