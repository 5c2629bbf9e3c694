package signin

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/testkit"
)

const goodFile = head + "issuer = 'https://id.test'\nclient-id = 'hutch'\ndomains = ['acme.test']\n"

func TestMistakesInTheTeamFileAreNamed(t *testing.T) {
	for _, c := range [][3]string{
		{"version = 1", "version = 2\nnew = true", "newer hutchd"},
		{"version = 1", "", "version = 1"},
		{goodFile, "version = 1", "0 providers"},
		{"domains", "domain", `line 8: there is no key "domain" [did you mean domains?`},
		{"secret-file = 'secret'", "secret = '" + secret + "'", `no key "secret"`},
		{"['acme.test']", "'acme.test'", "line 8: that key takes no string"},
		{"'acme.test'", "'@acme.test'", "is not a domain"},
		{"'acme.test'", "'*.acme.test'", "is not a domain"},
		{"domains = ['acme.test']", "groups = ['']", "is empty"},
		{"https:", "http:", "http is only for loopback"},
		{"'own'", "'a/b'", "the id cannot be"},
		{"org = 'acme'", "", "no org"},
		{"client-id = 'hutch'", "", "no client-id"},
		{"org =", "kind = 'okta'\norg =", "no kind"},
		{"issuer = 'https://id.test'", "kind = 'feishu'\ntenant = 't'", "takes no domains"},
		{"issuer = 'https://id.test'\nclient-id = 'hutch'\ndomains = ['acme.test']", "kind = 'dingtalk'\nclient-id = 'x'", "no tenant"},
		{"secret-file = 'secret'", "", "either secret-file or secret-env"},
		{"'secret'", "'" + secret + "'", "read the file that secret-file names"},
		{"'secret'", "'team.toml'", "as one line"},
		{"secret-file = 'secret'", "secret-env = '" + secret + "'", "does not hold a secret"},
		{"version = 1\n", goodFile, "[[signin]] 2: an earlier one has the id own"},
		{"version = 1", "version = 1\n#" + strings.Repeat(" ", maxFile), "larger than 64 KiB"},
	} {
		_, err := load(t, strings.Replace(goodFile, c[0], c[1], 1))
		said := fmt.Sprint(err, " ", hint.Of(err))
		if contains(t, said, c[2]); len(hint.Of(err)) == 0 || strings.Contains(said, secret) {
			t.Errorf("it has no next step, or has the secret: %s", said)
		}
	}
}

func TestASecretsVariableIsUnsetOnceAllHaveReadIt(t *testing.T) {
	t.Setenv("SHARED_SECRET", secret)
	first := strings.Replace(goodFile, "secret-file = 'secret'", "secret-env = 'SHARED_SECRET'", 1)
	second := strings.NewReplacer("version = 1", "", "own", "second").Replace(first)
	all, err := load(t, "\ufeff"+strings.ReplaceAll(first+second, "\n", "\r\n"))
	testkit.Check(t, err)
	if all[1].secret() != secret || os.Getenv("SHARED_SECRET") != "" || strings.Contains(fmt.Sprintf("%+v %#v", all, all), secret) {
		t.Errorf("the secret was not read, is still set, or can be printed: %+v", all)
	}
}

func TestADomainIsReservedForThoseWhoListIt(t *testing.T) {
	all := Providers{{entry: entry{Org: "a", Domains: []string{"a.test", "both.test"}}}, {entry: entry{Org: "b", Domains: []string{"both.test"}}}}
	for pair, want := range map[[2]string]bool{
		{"a", "x@a.test"}: false, {"b", "x@a.test"}: true, {"b", "x@both.test"}: false, {"c", "x@both.test"}: true, {"b", "x@free.test"}: false, {"b", ""}: false,
	} {
		if all.isReserved(pair[0], pair[1]) != want {
			t.Errorf("%v: want %v", pair, want)
		}
	}
}

func TestTenTimesTheLimitsOfTheTeamFile(t *testing.T) {
	full := goodFile
	for i := 1; i < 100; i++ {
		full += strings.NewReplacer("version = 1", "", "own", fmt.Sprint("p", i)).Replace(goodFile)
	}
	if all, err := load(t, full+strings.Repeat("#", 64<<10-len(full))); len(all) != 100 {
		t.Errorf("%d providers: %v", len(all), err)
	}
	for text, says := range map[string]string{
		full + strings.Repeat("#", 640<<10):        "larger than 64 KiB",
		full + strings.Repeat("[[signin]]\n", 900): "it has 1000 providers [give 1 to 100,",
	} {
		_, err := load(t, text)
		contains(t, fmt.Sprint(err, " ", hint.Of(err)), says)
	}
}
