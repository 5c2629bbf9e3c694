package policy

import (
	"slices"
	"strings"
	"testing"
)

func TestParseEnvFile(t *testing.T) {
	for _, c := range []struct {
		name, text string
		want       []string
	}{
		{"empty", "\n  \n# only a comment", nil},
		{"plain", "A=1\nB=x=y\nC=", []string{"A=1", "B=x=y", "C="}},
		{"byte order mark and line ends", "\ufeffA=1\r\nB='2'\r\nC=3\rD=4", []string{"A=1", "B=2", "C=3", "D=4"}},
		{"UTF-16 LE", "\xff\xfeA\x00=\x00\xe9\x00\r\x00\n\x00", []string{"A=é"}},
		{"UTF-16 BE", "\xfe\xff\x00A\x00=\xd8\x3d\xde\x00", []string{"A=😀"}},
		{"export and spaces", "export A=1\n  B = two words \nexport=3", []string{"A=1", "B=two words", "export=3"}},
		{"comments", "A=1 # one\nB=a#b\nC= # none\nD='x # y' # z", []string{"A=1", "B=a#b", "C=", "D=x # y"}},
		{"escapes", `A="1\n\"2\" \\ \$ \d"` + "\n" + `B='1\n\'`, []string{"A=1\n\"2\" \\ $ \\d", `B=1\n\`}},
		{"nothing is expanded", "A=$HOME\nB=\"${A} $(id)\"", []string{"A=$HOME", "B=${A} $(id)"}},
		{"multi-line", "A=\"1\r\n# 2\r\nB=3\"\r\nC=4", []string{"A=1\n# 2\nB=3", "C=4"}},
	} {
		if got, err := ParseEnvFile([]byte(c.text)); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, %v; want %q", c.name, got, err, c.want)
		}
	}
}

func TestEnvFileErrorsNameTheLineAndNeverTheValue(t *testing.T) {
	for text, want := range map[string]string{
		"hunter2":                    "line 1: expected NAME=VALUE",
		"A=1\r\n\r\n2B=hunter2":      "line 3: expected NAME=VALUE",
		"A='1\n2'\nset B=hunter2":    "line 3: expected NAME=VALUE",
		"A=1\nB=\"hunter2\nC=3":      "line 2: a quote is never closed",
		"# note\nA='hunter2'hunter2": "line 2: text follows the closing quote",
		"A=hunter2\x00":              "not UTF-8",
		"A=hunter2\xe9":              "not UTF-8",
	} {
		got, err := ParseEnvFile([]byte(text))
		if got != nil || err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}
