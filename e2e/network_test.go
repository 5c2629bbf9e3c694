//go:build linux

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

const realKey = "sk-ant-api03-made-up-0123456789-abcdefghijklmnopqrstuvwxyz"

func TestEveryRuntimeTrustsTheGate(t *testing.T) {
	server := testkit.ServeTLS(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/info/refs") {
			fmt.Fprintf(w, "%040d\trefs/heads/%t\n", 1, r.Header.Get("X-Api-Key") == realKey)
		} else if r.URL.Path == "/" {
			fmt.Fprint(w, r.Header.Get("X-Api-Key") == realKey)
		}
	})
	for program, script := range map[string]string{
		"curl": `curl -sS --http2 -H "x-api-key: $KEY" https://api.test/; env -i /usr/bin/curl -fsS -o /dev/null --http1.1 https://api.test/`,
		"node": `node -e 'fetch("https://api.test/", {headers: {"x-api-key": process.env.KEY}}).then(r => r.text()).then(console.log)'`,
		"python3": `python3 -c 'import os, ssl, urllib.request as u
strict = ssl.create_default_context(); strict.verify_flags |= ssl.VERIFY_X509_STRICT
print(u.urlopen(u.Request("https://api.test/", headers={"x-api-key": os.environ["KEY"]}), context=strict).read().decode())'`,
		"git": `git -c http.extraHeader="x-api-key: $KEY" ls-remote https://api.test/repo | sed 's|.*/||'`,
		"java": `echo 'import java.net.http.*; class Get { public static void main(String[] a) throws Exception {
			System.out.print(HttpClient.newHttpClient().send(HttpRequest.newBuilder(java.net.URI.create("https://api.test/"))
				.header("x-api-key", System.getenv("KEY")).build(), HttpResponse.BodyHandlers.ofString()).body()); } }' > Get.java
			java -Djavax.net.ssl.trustStorePassword=changeit Get.java`,
	} {
		t.Run(program, func(t *testing.T) {
			u := newUser(t)
			u.needs(program, program)
			u.setenv("KEY=" + realKey)
			r := u.try(`test -z "$(env | grep -i proxy)"; `+script, append(server.Flags("api.test"), "--secret", "KEY@api.test")...)
			equal(t, u.succeeded(script, r)+r.stderr, "true")
		})
	}
}

func TestSSHNeedsNoProxy(t *testing.T) {
	u := newUser(t)
	u.needs("openssh-client", "ssh")
	greeting := make(chan string, 1)
	server := testkit.Serve(t, "tcp", "127.0.0.1:0", func(conn net.Conn) {
		fmt.Fprint(conn, "SSH-2.0-mock\r\n")
		line, _ := bufio.NewReader(conn).ReadString('\n')
		greeting <- line
	})
	const ssh = "ssh -v -F /dev/null git.test 2>&1 || true"
	lacks(t, u.inside(ssh), "version mock")
	contains(t, u.inside(ssh, "--route", "git.test:22="+server), "version mock")
	contains(t, <-greeting, "SSH-2.0-OpenSSH")
}

func TestFirstRequestNeverFails(t *testing.T) {
	const atOnce = 8
	runs := testkit.Rounds(48, 200)
	u := newUser(t)
	probe := testkit.Build(t, "internal/backendtest/probe", false)
	u.setenv("KEY=" + realKey)
	var served atomic.Int32
	server := testkit.ServeTLS(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Api-Key") == realKey {
			served.Add(1)
		}
	})
	args := append(append([]string{"run"}, server.Flags("api.test")...), "--secret", "KEY@api.test", probe, "get", "https://api.test/", "X-Api-Key=$KEY")
	var workers sync.WaitGroup
	for range atOnce {
		workers.Go(func() {
			for range runs / atOnce {
				if out, err := u.command(u.hutch, args...).CombinedOutput(); err != nil {
					t.Errorf("%v: %s", err, out)
				}
			}
		})
	}
	workers.Wait()
	equal(t, int(served.Load()), runs)
}

func TestRefusalsAreSummedUpAndLogged(t *testing.T) {
	u := newUser(t)
	u.needs("curl", "curl")
	server := testkit.ServeHTTP(t, func(http.ResponseWriter, *http.Request) {})
	r := u.try(`curl -s http://api.test/ https://docs.test/a https://docs.test/b http://db.test:8080/ >/dev/null
		curl -s -H "$(printf 'Host: \033[2Jevil')" http://api.test/ >/dev/null`, "--name", "my job", "--route", "api.test:80="+server)
	equal(t, r.stderr, `hutch: refused docs.test:443 (2 times): it is not on the list of allowed hosts; to allow it: --allow docs.test
hutch: refused db.test:8080: it is not on the list of allowed hosts; to allow it: --allow db.test:8080
hutch: refused api.test:80: the request asks for "\x1b[2Jevil" instead
`)
	lines := strings.Split(u.outside("hutch events --json 'my job'"), "\n")
	var first map[string]any
	testkit.Check(t, json.Unmarshal([]byte(lines[0]), &first))
	equal(t, first["time"] != nil, true)
	equal(t, fmt.Sprint(first["sandbox"], first["kind"], first["allowed"], first["host"], first["port"], first["rule"]),
		fmt.Sprint("my job", "connect", true, "api.test", 80, "route api.test:80="+strings.Replace(server, "127.0.0.1", "localhost", 1)))
	equal(t, u.outside("hutch events --denied | grep -c refused; hutch events | grep -c ' allowed  '"), "4\n2")
}
