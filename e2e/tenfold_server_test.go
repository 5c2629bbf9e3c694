//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/testkit"
)

func TestTenTimesTheLimitsOfTheServer(t *testing.T) {
	owner, ada, _ := newAcme(t, "--max-sandboxes=3")
	const box = "/v1/sandboxes/box"
	ada.ok("POST", "/v1/sandboxes", `{"name": "box"}`)
	ada.ok("PUT", box+"/file?path=notes", "first")
	ada.visitor().serveApp("box")
	_, origin, cookie := ada.previewLink("box", `{"port": 8000}`)
	tryTenfold(t, func() string { return ada.ok("GET", box+"/file?path=notes", "") }, []documentedLimit{
		{"a JSON body", 1 << 20, 1 << 20, "the body is over 1 MiB", func(n int) string {
			return ada.offer("POST", ada.url+box+"/exec", `{"args": ["true"], "stdin": "%s"}`, n)
		}},
		{"code", 1 << 20, 8 << 20, "the body is over 8 MiB", func(n int) string { return ada.offer("POST", ada.url+box+"/code", `{"code": "#%s"}`, n) }},
		{"an MCP message", 1 << 20, 32 << 20, "the body is over 32 MiB", func(n int) string {
			return ada.offer("POST", ada.url+box+"/mcp", `{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"_meta": {"a": "%s"}}}`, n, "Accept", "application/json, text/event-stream")
		}},
		{"an upload", 1 << 20, 1 << 30, "the body is over 1 GiB", func(n int) string { return ada.offer("POST", ada.url+box+"/uploads?file=large", "%s", n) }},
		{"a file", 5, 16 << 30, "the body is over 16 GiB", func(n int) string { return ada.offer("PUT", ada.url+box+"/file?path=notes", "%s", n) }},
		{"headers", 60 << 10, 64 << 10, "431 Request Header Fields Too Large", func(n int) string {
			conn, err := net.Dial("tcp", strings.TrimPrefix(ada.url, "http://"))
			testkit.Check(t, err)
			defer conn.Close()
			// The server answers before it has read them all, and package http would drop that answer.
			go func() {
				_, _ = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\nX-API-Key: %s\r\nX-Long: %s\r\n\r\n", box, conn.RemoteAddr(), ada.key, letters(n))
			}()
			line, err := bufio.NewReader(conn).ReadString('\n')
			testkit.Check(t, err)
			return unless2xx(strings.TrimPrefix(line, "HTTP/1.1 "))
		}},
		{"a name", 200, 200, "expected length <= 200", func(n int) string {
			return unless2xx(ada.answer("POST", "/v1/sandboxes", `{"name": "`+letters(n)+`"}`))
		}},
		{"--max-sandboxes", 1, 3, "your quota is 3", upTo(func(int) string { return unless2xx(ada.answer("POST", "/v1/sandboxes", "{}")) })},
		{"a member's keys", 99, 100, "at most 100 keys", upTo(func(i int) string {
			return unless2xx(owner.answer("POST", acme+"/keys", fmt.Sprintf(`{"name": "k%d", "scopes": ["run"]}`, i)))
		})},
		{"a request for a preview", 1 << 20, 1 << 30, "the body is over 1 GiB", func(n int) string {
			return ada.offer("POST", origin, "%s", n, "Authorization", "", "Cookie", cookie)
		}},
		{"the days of usage", 366, 366, "expected number <= 366", func(n int) string { return unless2xx(owner.answer("GET", fmt.Sprint(acme, "/usage?days=", n), "")) }},
		{"a page of sandboxes", 1000, 1000, "expected number <= 1000", func(n int) string { return unless2xx(ada.answer("GET", fmt.Sprint("/v1/sandboxes?limit=", n), "")) }},
		{"a page of members", 1000, 1000, "expected number <= 1000", func(n int) string { return unless2xx(owner.answer("GET", fmt.Sprint(acme, "/members?limit=", n), "")) }},
		{"a link's lifetime", 30 * 86400, 30 * 86400, "lifetime: expected number <=", func(n int) string {
			return unless2xx(ada.answer("POST", box+"/previews", fmt.Sprintf(`{"port": 8000, "lifetime": %d}`, n)))
		}},
	})
}

func TestTenTimesTheLimitsOfTheOperator(t *testing.T) {
	u := newOwner(t)
	d := u.hutchd("--permit", "images")
	root := string(testkit.Tar(t, testkit.File{Name: "file"}))
	tryTenfold(t, func() string { return d.ok("GET", "/v1/images", "") }, []documentedLimit{
		{"an image", len(root), 64 << 30, "the body is over 64 GiB", func(n int) string {
			return d.offer("PUT", d.url+"/v1/images?name=large", root+"%s", n, "Content-Type", "application/octet-stream")
		}},
		{"HUTCHD_API_KEY", 200, 200, "20 to 200 characters", func(n int) string {
			other := newOwner(t)
			other.setenv("HUTCHD_API_KEY=" + letters(n))
			// The address stops a server whose key has passed.
			_, refusal, _ := strings.Cut(other.tryToOperate("--listen", strings.TrimPrefix(d.url, "http://")).stderr, "HUTCHD_API_KEY")
			return refusal
		}},
	})
}

// holdingServer answers with as many bytes of headers as the path says, and never ends the answer.
const holdingServer = `import socket
server, held = socket.create_server(("127.0.0.1", 8000)), []
print("listening", flush=True)
while True:
    held.append(server.accept()[0])
    try: held[-1].sendall(b"HTTP/1.1 200 OK\r\nX-Long: %s\r\n\r\n" % (b"x" * int(held[-1].recv(9999).split()[1][1:])))
    except OSError: pass`

func TestTenTimesTheLimitsOfPreviews(t *testing.T) {
	owner, ada, bob := newAcme(t)
	transport := ada.anyHost()
	defer transport.CloseIdleConnections()
	// serve returns a visit to a new sandbox. An answer that is no refusal stays open.
	serve := func(member *daemon, name string) func(headers int) string {
		member.ok("POST", "/v1/sandboxes", fmt.Sprintf(`{"name": %q}`, name))
		u := member.visitor()
		u.awaitLog(name, u.must("exec", name, "-d", "--", "python3", "-c", holdingServer), "listening")
		_, origin, cookie := member.previewLink(name, `{"port": 8000}`)
		return func(headers int) string {
			r, err := http.NewRequestWithContext(t.Context(), "GET", fmt.Sprint(origin, "/", headers), nil)
			testkit.Check(t, err)
			r.Header.Set("Cookie", cookie)
			response, err := transport.RoundTrip(r)
			if testkit.Check(t, err); response.StatusCode == http.StatusOK {
				return ""
			}
			reply, _ := io.ReadAll(response.Body)
			return fmt.Sprint(response.StatusCode, " ", string(reply))
		}
	}
	kept := func() string { return fmt.Sprint(ada.sandboxNames(), bob.sandboxNames()) }
	first := serve(ada, "first")
	tryTenfold(t, kept, []documentedLimit{{"a response's headers", 250 << 10, 256 << 10, "exceeded 262144 bytes", first}})
	if !testkit.Long() {
		return
	}
	visits, open := []func(int) string{serve(ada, "second"), serve(bob, "first"), serve(bob, "second"), serve(owner, "first")}, 1
	hold := func(visit func(int) string) string {
		refusal := visit(0)
		if refusal == "" {
			open++
		}
		return refusal
	}
	const tooMany = "too many requests to previews are open"
	tryTenfold(t, kept, []documentedLimit{{"a sandbox's requests", 255, 256, tooMany, upTo(func(int) string { return hold(first) })}})
	equal(t, open, 256)
	tryTenfold(t, kept, []documentedLimit{
		{"the requests of all members", 1024 - 256, 1024, tooMany, upTo(func(i int) string { return hold(visits[i%len(visits)]) })},
		{"a sandbox's links", 999, 1000, "has 1000 preview links", upTo(func(int) string {
			return unless2xx(ada.answer("POST", "/v1/sandboxes/first/previews", `{"port": 8000}`))
		})},
	})
	equal(t, open, 1024)
}

func TestTenTimesTheLimitOfTheGateway(t *testing.T) {
	g := newGateway(newOwner(t), reportsUsage)
	tryTenfold(t, g.owner.modelUsage, []documentedLimit{
		{"a request", 1 << 20, 64 << 20, "over 64 MiB", func(n int) string {
			g.in("dev", fmt.Sprintf(`printf '{}' > body; python3 -c 'open("body", "a").truncate(%d)'`, n))
			if answer := g.curl("dev", `-X POST -T body -H "x-api-key: $ANTHROPIC_API_KEY" `+anthropicURL); !strings.HasSuffix(answer, " 200") {
				return answer
			}
			return ""
		}},
	})
}

// Most are only records, which is what the server counts.
func TestTenTimesTheUsualNumberOfSandboxes(t *testing.T) {
	if !testkit.Long() {
		t.Skip("set HUTCH_TEST_LONG=1")
	}
	u := newOwner(t)
	u.setenv("HUTCH_HOME=" + u.root + "/state")
	operator := u.hutchd()
	_, ada, _ := operator.foundAcme()
	state, err := store.Open(u.root + "/state")
	testkit.Check(t, err)
	// try asks for one that would bring them to a count.
	try := func(d *daemon, of *store.Store) func(int) string {
		return func(count int) string {
			for i := len(of.Folders()); i < count-1; i++ {
				name := fmt.Sprint("record", i)
				t.Cleanup(func() { os.RemoveAll(of.Folder(name).Dir) }) // or hutch would remove each
				testkit.Check(t, os.MkdirAll(of.Folder(name).Dir, 0o700))
				testkit.Write(t, of.Folder(name).Path("sandbox.json"), fmt.Sprintf(`{"version": 1, "name": %q}`, name))
			}
			refusal := unless2xx(d.answer("POST", "/v1/sandboxes", fmt.Sprintf(`{"name": "box%d"}`, count)))
			if refusal == "" {
				d.gives(http.StatusTooManyRequests, "POST", "/v1/sandboxes", "{}", fmt.Sprint(" ", count, " sandboxes"))
			}
			return refusal
		}
	}
	member := state.Member(asked[struct{ Member struct{ ID string } }](ada, "GET", "/v1/me", "").Member.ID)
	tryTenfold(t, func() string { return ada.shell("box20", "echo alive") }, []documentedLimit{
		{"a member's sandboxes", 20, 20, "you have 199 sandboxes, and your quota is 20", try(ada, member)},
		{"the operator's", 1000, 1000, "has 9999 sandboxes, which is its limit", try(operator, state)},
	})
}
