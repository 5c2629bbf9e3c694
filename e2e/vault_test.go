//go:build linux

package e2e

import (
	"bufio"
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func TestVaultKeyIsInTheKeychainOrElseInAFile(t *testing.T) {
	const keep = "echo made-up-value | hutch secret set TOKEN; hutch run --reveal TOKEN sh -c 'test $TOKEN = made-up-value'; hutch doctor | grep vault; ls ~/.local/state/hutch/vault"
	u := newUser(t)
	u.setenv("HUTCH_KEYCHAIN=", "DBUS_SESSION_BUS_ADDRESS=unix:path="+u.root+"/absent")
	contains(t, u.outside(keep+"; stat -c %a ~/.local/state/hutch/vault/key"), "its key is in the file", "\nkey\n", "600")
	before := u.read("~/.local/state/hutch/vault/vault.json")
	u.write("~/.local/state/hutch/vault/key", strings.Repeat("k", 32))
	contains(t, u.outside("! echo another-value | hutch secret set OTHER 2>&1; ! hutch run --reveal TOKEN true 2>&1; ! hutch doctor"), "the vault's key is another", "failed   vault")
	equal(t, u.read("~/.local/state/hutch/vault/vault.json"), before)

	u = newUser(t)
	u.needs("dbus-daemon and gnome-keyring", "dbus-daemon", "gnome-keyring-daemon", "dbus-send")
	config := u.write("~/bus.conf", `<busconfig><type>session</type><listen>unix:abstract=`+u.root+`</listen>
		<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>`)
	bus := u.command(u.root+"/bin/dbus-daemon", "--config-file", config, "--print-address")
	out, err := bus.StdoutPipe()
	testkit.Check(t, cmp.Or(err, bus.Start()))
	address, _ := bufio.NewReader(out).ReadString('\n')
	u.setenv("HUTCH_KEYCHAIN=", "DBUS_SESSION_BUS_ADDRESS="+strings.TrimSpace(address))
	keychain := u.command(u.root+"/bin/gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets")
	keychain.Stdin = strings.NewReader("made-up-password")
	testkit.Check(t, keychain.Start())
	testkit.Eventually(t, "the keychain is up", func() bool {
		return strings.Contains(u.outside("dbus-send --session --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.ListNames"), "org.freedesktop.secrets")
	})
	said := u.outside(keep)
	contains(t, said, "its key is in your keychain")
	lacks(t, said, "\nkey\n")
	u.refused("dbus-send --bus=" + strings.TrimSpace(address) + " --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.ListNames")
	testkit.Check(t, cmp.Or(keychain.Process.Kill(), bus.Process.Kill()))
	_, _ = keychain.Wait(), bus.Wait()
	contains(t, u.outside("! echo another-value | hutch secret set OTHER 2>&1"), "keychain, which cannot be opened")
	u.inside("true")
}

func TestImportSeedAndRotate(t *testing.T) {
	u := newOwner(t)
	u.needs("curl", "curl")
	u.write("~/team.env", "\ufeff# ours\r\nexport TOKEN='first-value' # comment\r\nDEBUG=1\r\nPEM=\"line one\r\nline two\"\r\n")
	u.write("~/bad.env", "GOOD=another-value\noops hunter22\n")
	contains(t, u.call("secret", "import", u.abs("~/team.env"), "--scope", "shared:team", "--host", "API.test").stderr, "stored 2 secrets: PEM, TOKEN", "skipped, as under 6 bytes or over 16 KiB: DEBUG")
	r := u.call("secret", "import", u.abs("~/bad.env"))
	contains(t, r.stderr, "line 2")
	lacks(t, r.stderr+u.must("secret", "ls")+u.must("secret", "ls", "--json"), "hunter22", "GOOD", "first-value")

	server := testkit.ServeTLS(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, strings.ToUpper(r.Header.Get("Authorization")))
	})
	flags, call := append(server.Flags("api.test"), "--secret", "TOKEN"), `curl -sH "Authorization: $TOKEN" https://api.test/`
	contains(t, u.call(append([]string{"create", "box"}, flags...)...).stderr, "not in the vault")
	contains(t, u.call("create", "box", "--seed", "shared:tema").stderr, "has no secrets")
	contains(t, u.call("create", "box", "--seed", "shared:team", "--ro", "absent").stderr, "absent")
	equal(t, u.must("secret", "ls", "--scope", "sandbox:box"), "")
	u.must(append([]string{"create", "box", "--seed", "shared:team"}, flags...)...)
	u.outside("echo second-value | hutch secret set TOKEN --scope shared:team")
	equal(t, u.in("box", call), "FIRST-VALUE")

	u.outside("for i in $(seq 12); do echo value-of-$i | hutch secret set K$i & done; wait; echo third-value | hutch secret set TOKEN --host api.test")
	equal(t, u.outside("hutch secret ls --scope user | grep -c ^K"), "12")
	contains(t, u.try("true", "--secret", "TOKEN@other.test").stderr, "only to api.test")
	s := u.start(flags...)
	equal(t, s.ask(call), "THIRD-VALUE")
	u.outside("echo fourth-value | hutch secret set TOKEN")
	equal(t, s.ask(call), "FOURTH-VALUE")
}

func TestRevealedValuesAreRealInsideAndMaskedOutside(t *testing.T) {
	u := newOwner(t)
	u.outside(`echo db-password-1 | hutch secret set DB; printf 'first-line-of-key\nsecond-line-of-key\n' | hutch secret set KEY --file '~/.ssh/id'`)
	r := u.try(`test $DB = db-password-1; echo $DB; printf db-pa >&2; sleep 0.1; printf 'ssword-1 db-pas' >&2`, "--reveal", "DB")
	equal(t, r.stdout+r.stderr, "*************\n************* db-pas")

	u.must("create", "box", "--reveal", "KEY")
	equal(t, u.in("box", "wc -c < ~/.ssh/id; stat -c %a ~/.ssh/id; stat -fc %T ~/.ssh/id; tail -1 ~/.ssh/id; echo ${DB:-none} ${KEY:-none}"), "37\n400\ntmpfs\n******************\nnone none")
	u.in("box", "! chmod u+w ~/.ssh/id; ! rm -f ~/.ssh/id; ! grep -rls first-line /run/hutch/secret*")
	u.outside(`printf 'rotated-key\n' | hutch secret set KEY`)
	u.in("box", "test $(cat ~/.ssh/id) = rotated-key")

	id := u.must("exec", "box", "-d", "--reveal", "DB", "sh", "-c", "echo $DB > /tmp/kept; echo is $DB.; cat ~/.ssh/id")
	u.awaitLog("box", id, "is *************.")
	equal(t, u.in("box", "echo ${DB:-none}; cat /tmp/kept"), "none\n*************")
	u.must("stop", "box")
	equal(t, u.outside("grep -rl -e db-password -e rotated-key -e first-line ~ || true"), "")

	u.outside("echo in-the-project | hutch secret set BAD --file $PWD/key")
	for flags, want := range map[string]string{
		"--secret KEY@api.test": "--reveal KEY puts", "--reveal ABSENT": "not set", "--reveal DB --secret DB@api.test": "both", "--reveal DB=value": "never its value", "--reveal BAD": "in the project",
	} {
		contains(t, u.try("true", strings.Fields(flags)...).stderr, want)
	}
	contains(t, u.call("exec", "box", "--reveal", "BAD", "true").stderr, "only a whole sandbox")
}
