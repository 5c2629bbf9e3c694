package push

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func TestParseRemote(t *testing.T) {
	for address, want := range map[string]string{
		"https://ada@Git.test/acme/app.git/": "https://git.test/acme/app.git ada@Git.test",
		"http://git.test:8080/app":           "http://git.test:8080/app git.test",
		"git@git.test:acme/app.git":          "git://git.test/acme/app.git git@git.test",
		"ssh://git@[::1]:2222/~ada/app":      "git://" + unnamedHost + "/~ada/app git@::1",
		"-oProxyCommand=x:app":               "", "ssh://-x@git.test/app": "", "git.test:-app": "", "/srv/app.git": "", "ext::sh -c x": "", "git://git.test/app": "", "https://git.test/*": "",
	} {
		if r, err := ParseRemote(address); (err != nil) != (want == "") || err == nil && r.InsideURL()+" "+r.destination != want {
			t.Errorf("%s: got %+v and %v", address, r, err)
		}
	}
}

func FuzzPacketLines(f *testing.F) {
	line := strings.Repeat("0", 40) + " " + strings.Repeat("a", 40) + " refs/heads/agent/x"
	for _, text := range []string{
		packet(line+"\x00 report-status side-band-64k push-options") + packet(line+"\n") + flush, packet("shallow "+strings.Repeat("b", 40)) + packet(line) + flush,
		packet("# service=git-receive-pack\n") + flush + packet("x y\x00z\n") + flush, packet(line + "/../main"), packet("push-cert\x00"), flush, "0001", "0004", "ffff", "+004",
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = readAdvertisement(bytes.NewReader(data))
		c, err := readCommands(bytes.NewReader(data))
		if err != nil {
			return
		}
		again, err := readCommands(bytes.NewReader(c.bytes()))
		if err != nil || !reflect.DeepEqual(again.updates, c.updates) || again.has("push-options") {
			t.Fatalf("%q became %+v, and then %+v: %v", data, c, again, err)
		}
	})
}

func FuzzPack(f *testing.F) {
	var object bytes.Buffer
	content := zlib.NewWriter(&object)
	fmt.Fprint(content, "hello")
	content.Close()
	id := strings.Repeat("i", 20)
	whole := "PACK\x00\x00\x00\x02\x00\x00\x00\x03" + "\x35" + object.String() + "\xe5\x00\x81\x01" + object.String() + "\x75" + id + object.String() + id
	var out bytes.Buffer
	if err := copyPack(&out, bufio.NewReader(strings.NewReader(whole+"more")), 20, 1<<20); err != nil || out.String() != whole {
		f.Fatalf("got %q: %v", &out, err)
	}
	f.Add([]byte(whole))
	f.Add([]byte(whole[:30]))
	f.Fuzz(func(t *testing.T, data []byte) {
		var out bytes.Buffer
		if copyPack(&out, bufio.NewReader(bytes.NewReader(data)), 20, 4096) == nil && (!bytes.HasPrefix(data, out.Bytes()) || out.Len() > 4096) {
			t.Fatalf("%q was copied as %q", data, &out)
		}
	})
}
