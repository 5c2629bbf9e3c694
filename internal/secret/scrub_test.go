package secret

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestScrubberAtEverySplit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, value := range []string{"sk-made/up+KEY-0123456789-abcdefghijklmnop", "aaaaaaab", "abababababab", "short1"} {
		bound := bind(t, "test", "KEY", value)
		for range 2000 {
			var stream, out []byte
			for range random.IntN(6) {
				stream = append(stream, []string{value, value[:random.IntN(len(value))], " ", "#"}[random.IntN(4)]...)
			}
			scrub := Patterns{}.With(bound).Scrubber()
			for rest := bytes.Clone(stream); len(rest) > 0; {
				n := 1 + random.IntN(min(len(rest), 9))
				out = append(out, scrub.Next(rest[:n:n], false)...)
				rest = rest[n:]
			}
			out = append(out, scrub.Next(nil, true)...)
			holds := bytes.Contains(stream, []byte(value))
			if len(out) != len(stream) || bytes.Contains(out, []byte(value)) || !holds && !bytes.Equal(out, stream) {
				t.Fatalf("secret %q: %q became %q", value, stream, out)
			}
		}
	}
}

func TestSieveMissesNoSpellingAtAnyOffset(t *testing.T) {
	for _, value := range []string{"short1", "sk-made/up+KEY-0123456789-abcdefghijklmnop"} {
		patterns := Patterns{}.With(bind(t, "test", "KEY", value))
		for _, p := range patterns {
			for offset := range 100 {
				pad := bytes.Repeat([]byte{0}, minSieved+offset)
				if out := patterns.Scrubber().Bytes(append(pad, p.actual...)); bytes.Contains(out, p.actual) {
					t.Fatalf("%q passed at offset %d", p.actual, offset)
				}
			}
		}
	}
}

func TestMaskingAFileHidesItsSecretsAndLeavesItsWords(t *testing.T) {
	masks := Patterns{}.Masking("apiVersion: v1\nusers:\n- token: kube999\n  client-certificate-data: 0123456789abcdefgh==\n-----BEGIN KEY-----\nb3BlbnNz\n")
	if got := masks.Text("apiVersion: v1, users: kube999, client-certificate-data 0123456789abcdefgh b3BlbnNz"); got != "apiVersion: v1, users: *******, client-certificate-data ****************** ********" {
		t.Errorf("got %q", got)
	}
}
