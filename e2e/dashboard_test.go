//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

// markup would load, run and show itself, if it were ever more than text.
const markup = `<img src=x onerror=alert(1)>`

// dashboard is a user who looks at their hutchd.
type dashboard struct {
	*browser
	*daemon
}

func (d dashboard) visit(sandbox, tab string) {
	d.t.Helper()
	d.eval(fmt.Sprintf("location.hash = %q", "#/sandbox/"+url.PathEscape(sandbox)+"/"+tab))
	d.until(fmt.Sprintf(`document.querySelector(".tabs [aria-current]").hash.endsWith("/%s") && document.querySelector("h1").innerText === %q`, tab, sandbox))
}

func (d dashboard) hutch(args ...string) string {
	d.t.Helper()
	return d.u.succeeded(strings.Join(args, " "), d.u.finish(d.u.command(d.u.hutch, args...)))
}

func (d dashboard) stats(sandbox string) (stats hutch.Stats) {
	d.t.Helper()
	testkit.Check(d.t, json.Unmarshal([]byte(d.ok("GET", "/v1/sandboxes/"+url.PathEscape(sandbox), "")), &stats))
	return stats
}

func (d dashboard) hasNoMarkup() {
	d.t.Helper()
	equal(d.t, d.eval(`document.querySelectorAll("img[onerror]").length`), "0")
}

// One browser serves all of it, since its start is what takes long.
func TestDashboard(t *testing.T) {
	u := newUser(t)
	u.needs("git", "git")
	u.needs("python3", "python3")
	u.behindProxy(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "reached") })
	u.write("notes.txt", "one\n")
	u.outside("git init -q && git add . && git commit -qm First")
	d := dashboard{newBrowser(t), u.hutchd()}
	for _, step := range []struct {
		name string
		do   func(dashboard)
	}{
		{"sign in", signsIn}, {"network", allowsBlockedHosts}, {"activity", showsActivity}, {"changes", mergesAndDiscards}, {"a run", mergesARun},
		{"code", runsCodeAndUploads}, {"looking wakes nothing", looksWithoutWaking}, {"settings", changesSettings},
		{"other origins", keepsOtherOriginsOut}, {"stop all", stopsAll}, {"sign out", signsOut},
	} {
		t.Log(step.name)
		step.do(d)
		equal(t, d.console(), "")
	}
}

func signsIn(d dashboard) {
	d.do(chromedp.Navigate(d.url))
	d.sees("hutchd link")
	d.expectsLog("401")
	status, _ := d.request("GET", strings.TrimPrefix(d.link, d.url), "")
	equal(d.t, status, http.StatusOK) // and a look ahead has not spent it

	// The link is followed from another site, as from a chat.
	chat := testkit.ServeHTTP(d.t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><link rel=icon href="data:,"><a href=%q>link</a> <a href=%q>home</a>`, d.link, d.url)
	})
	for _, label := range []string{"link", "home", "link"} {
		d.do(chromedp.Navigate("http://" + strings.Replace(chat, "127.0.0.1", "localhost", 1)))
		d.press(label)
		d.sees("No sandboxes yet")
		equal(d.t, d.eval("location.href + document.cookie"), d.url+"/")
	}
	status, _ = d.request("POST", strings.TrimPrefix(d.link, d.url), "")
	equal(d.t, status, http.StatusUnauthorized)

	contains(d.t, d.eval(`document.body.innerHTML = "<b>"`), "TrustedHTML")
	d.expectsLog("TrustedHTML")
}

func allowsBlockedHosts(d dashboard) {
	d.hutch("create", "dev", "-C", ".", "--copy", "--inspect", "--allow", "GET api.test/open")
	get := func(sandbox, url string) string { return d.hutch("exec", sandbox, "curl", "-s", url) }
	lacks(d.t, get("dev", "https://docs.test/"), "reached")
	d.press("dev")
	d.press("Network")
	d.sees("docs.test", "Blocked once")
	d.press("Allow for this sandbox")
	d.sees("allowed now")
	equal(d.t, get("dev", "https://docs.test/guide"), "reached")
	d.sees("GET docs.test/guide")

	lacks(d.t, get("dev", "https://always.test/"), "reached")
	d.press("Always allow")
	d.sees("this project’s sandboxes")
	equal(d.t, d.u.inside("curl -s https://always.test/"), "reached")
	lacks(d.t, d.u.inside("curl -s https://docs.test/"), "reached")

	d.hutch("exec", "dev", "python3", "-c", `import socket
def send(text):
    s = socket.create_connection(("api.test", 80)); s.sendall(text.encode()); s.recv(100)
send("GET /<svg/onload=alert(1)> HTTP/1.1\r\nHost: api.test\r\n\r\n")
send("GET / HTTP/1.1\r\nHost: <img.test\r\n\r\n")`)
	d.sees("<svg/onload=alert(1)>", "<img.test")
	equal(d.t, d.eval(`document.querySelectorAll("main svg, main img").length`), "0")

	// One with no project asks, and "always" then means config.toml.
	d.hutch("create", markup, "--net", "ask")
	d.hutch("exec", markup, "-d", "curl", "-s", "https://asked.test/")
	d.press("hutch")
	d.sees(markup, "needs you", "asks to reach asked.test")
	d.hasNoMarkup()
	d.press(markup)
	d.press("Always allow")
	d.press("Allow everywhere")
	d.sees("allowed for every sandbox")
	d.press("Activity")
	d.sees("reached")
	equal(d.t, d.u.read("~/.config/hutch/config.toml"), "allow = [\"asked.test\"]\n")
}

func showsActivity(d dashboard) {
	d.hutch("exec", "dev", "-d", "sh", "-c", `printf '\033[31mred\033[0m %s\n' "$0"; exec python3 -m http.server -b 127.0.0.1 8000`, markup)
	d.visit("dev", "")
	d.until(fmt.Sprintf(`document.querySelector(".log").innerText.startsWith(%q)`, "red "+markup))
	d.hasNoMarkup()
	d.eval(`window.open = url => window.opened = String(url)`)
	d.press("Port 8000 ↗")
	d.until(`window.opened.includes("8000-dev.localhost")`)
}

func mergesAndDiscards(d dashboard) {
	work := func(script string) { d.hutch("exec", "dev", "sh", "-ec", script, markup) }
	work(`echo "$0" >> notes.txt; printf 'a\342\200\256b\n' > "$0"; mkdir -p .github/workflows; echo 'on: push' > .github/workflows/ci.yml`)
	d.visit("dev", "changes")
	d.sees("+"+markup, "a‹U+202E›b", "Look closely")
	d.hasNoMarkup()

	work("echo unseen > late.txt")
	d.confirm("Merge")
	d.sees("has changed since you looked", "+unseen")
	equal(d.t, d.stats("dev").State, "running")
	equal(d.t, d.u.read("notes.txt"), "one\n")
	d.confirm("Merge")
	d.sees("Merged 4 files", "No changes yet")
	lacks(d.t, d.eval("document.body.innerText"), "the copy is kept")
	lacks(d.t, d.eval("document.body.innerText"), "has changed since")
	equal(d.t, d.u.read("notes.txt")+d.u.read(".github/workflows/ci.yml"), "one\n"+markup+"\non: push\n")

	work("echo unwanted > notes.txt")
	d.sees("+unwanted")
	d.confirm("Discard")
	d.sees("The work is discarded", "No changes yet")
	d.eval(`document.querySelectorAll(".toast:not(:last-child)").forEach(older => older.remove())`)
	d.press("Undo")
	d.sees("+unwanted")
	d.confirm("Discard")
	d.sees("No changes yet")
	lacks(d.t, d.u.read("notes.txt")+d.hutch("exec", "dev", "cat", "notes.txt"), "unwanted")

	work("echo kept > notes.txt")
	d.press("Refresh")
	d.sees("+kept")
	d.press("Live")
	d.press("Go live")
	d.sees("It edits your project in place")
	work("echo live >> notes.txt")
	equal(d.t, d.u.read("notes.txt"), "kept\nlive\n")
	d.press("Copy")
	d.press("Use a copy")
	d.sees("No changes yet")
	equal(d.t, d.stats("dev").Workspace, "copy")
	d.expectsLog("404 (Not Found) " + d.url + "/v1/sandboxes/dev/diff") // the API's word for a copy that is gone
}

func mergesARun(d dashboard) {
	run := d.u.start("--copy", "--name", "once")
	run.ask("echo once > once.txt; curl -s https://once.test/")
	d.visit("once", "")
	d.sees("Threads")
	d.visit("once", "network")
	d.press("Allow for this sandbox")
	d.sees("allowed now")
	equal(d.t, run.ask("curl -s https://once.test/"), "reached")
	d.visit("once", "changes")
	d.sees("+once")
	d.confirm("Merge")
	d.sees("Merged 1 file", "gone")
	equal(d.t, d.u.read("once.txt"), "once\n")
	d.expectsLog("404 (Not Found) " + d.url + "/v1/sandboxes/once/diff")
}

func runsCodeAndUploads(d dashboard) {
	d.visit(markup, "code")
	run := func(code string) {
		d.fill("code", code)
		d.until(`!document.querySelector("[aria-busy]")`)
		d.do(chromedp.KeyEvent("\r", chromedp.KeyModifiers(kb.ModifierCtrl)))
	}
	run(`class Page:
    def _repr_html_(self): return "` + markup + `".replace("x", "y", 1)
n = 6
Page()`)
	d.sees("<img src=y")
	d.hasNoMarkup()
	run(`import html, sys
class DataFrame: # as much of pandas as the kernel uses
    __module__, columns = "pandas", [2024, 2023]
    def head(self, n): return self
    def to_json(self, **how): return "[[1, 2]]"
    def _repr_html_(self): return f"<table><tr><th></th><th>2024</th><th>2023</th></tr><tr><th>{html.escape('` + markup + `')}</th><td>1</td><td>2</td></tr></table>"
sys.modules["pandas"] = pandas = type(sys)("pandas")
pandas.DataFrame = DataFrame
DataFrame()`)
	d.sees("2024\t2023\n" + markup + "\t1\t2")
	d.hasNoMarkup()
	run(`class Chart:
    def _repr_svg_(self): return f'<svg xmlns="http://www.w3.org/2000/svg" width="{n * 7}" height="9"><script>alert(1)</script></svg>'
Chart()`)
	d.until(`document.querySelector(".results img").naturalWidth === 42`)

	data := &input.DragData{Items: []*input.DragDataItem{}, Files: []string{d.u.write("~/data.csv", "dropped\n")}, DragOperationsMask: 1}
	y, err := strconv.ParseFloat(d.eval(`document.querySelector("textarea").getBoundingClientRect().y + 20`), 64)
	testkit.Check(d.t, err)
	for _, kind := range []input.DispatchDragEventType{"dragEnter", "dragOver", "drop"} {
		_, err := chromedp.Call(d.ctx, input.DispatchDragEvent, input.DispatchDragEventParams{Type: kind, X: 400, Y: y, Data: data})
		testkit.Check(d.t, err)
	}
	d.sees("_uploaded/data.csv")
	run(`print(open("_uploaded/data.csv").read().upper())`)
	d.sees("DROPPED")
	run(`import time; open("begun", "w").close(); time.sleep(600)`)
	testkit.Eventually(d.t, "the code runs", func() bool { return strings.Contains(d.hutch("exec", markup, "ls"), "begun") })
	d.press("Interrupt")
	run("n * 111")
	d.sees("Interrupted.", "666")
}

func looksWithoutWaking(d dashboard) {
	look := func() {
		for _, tab := range [][2]string{{"", "Threads"}, {"network", "docs.test/guide"}, {"changes", "No changes yet"}, {"code", "Run something"}} {
			d.visit("dev", tab[0])
			d.sees(tab[1])
			equal(d.t, d.eval("document.documentElement.scrollWidth <= innerWidth"), "true")
		}
	}
	d.do(chromedp.EmulateViewport(360, 740)) // and it fits a phone
	d.hutch("wake", "dev")
	d.hutch("set", "dev", "--idle", "1s")
	testkit.Eventually(d.t, "it falls asleep while it is looked at", func() bool {
		look()
		return d.stats("dev").State == "asleep"
	})
	asleep := d.stats("dev").Changed
	look()
	equal(d.t, d.stats("dev").Changed, asleep)
}

func changesSettings(d dashboard) {
	// The file is a link, as from a repository of dotfiles.
	const before = "# mine\nmemory = '2g' # enough\n\n[terminal]\ntitle = false\n"
	testkit.Check(d.t, os.Remove(d.u.abs("~/.config/hutch/config.toml")))
	testkit.Symlink(d.t, d.u.write("~/dotfiles/hutch.toml", before), d.u.abs("~/.config/hutch/config.toml"))
	d.press("Settings")
	d.until(`document.querySelector("[name=memory]").value === "2g"`)
	for _, bad := range [][3]string{{"memory", "plenty", "Save"}, {"host", "no/such host/", "Allow"}, {"host", "@nothing", "Allow"}} {
		d.fill(bad[0], bad[1])
		d.press(bad[2])
		d.expectsLog("400")
	}
	d.sees("nothing was saved")
	equal(d.t, d.u.read("~/dotfiles/hutch.toml"), before)
	d.fill("memory", "1g")
	d.press("Save")
	d.sees("Saved")
	d.fill("host", "mine.test")
	d.press("Allow")
	d.until(`document.querySelector(".chip")`)
	equal(d.t, d.u.inside("curl -s https://mine.test/"), "reached")
	d.press("Remove mine.test")
	d.until(`!document.querySelector(".chip")`)
	d.press("redis")
	d.until(`document.querySelector("[aria-checked=true]")`)
	equal(d.t, d.u.read("~/dotfiles/hutch.toml"), "# mine\nmemory = \"1g\" # enough\nallow = []\nservice = [\"redis\"]\n\n[terminal]\ntitle = false\n")
	d.press("redis")
	d.until(`!document.querySelector("[aria-checked=true]")`)

	d.fill("secret", "TOKEN")
	d.fill("value", realKey)
	d.fill("hosts", "api.test")
	d.press("Store")
	d.sees("user · only for api.test")
	equal(d.t, d.eval(`document.querySelector("[name=value]").value`), "")
	equal(d.t, d.u.inside(`test -n "$TOKEN" && echo has`, "--secret", "TOKEN"), "has")
	d.press("Check again")
	d.sees("a sandbox starts and runs a command")

	for _, method := range []string{"GET", "PATCH"} {
		status, _ := d.request(method, "/dashboard/settings", `{"add": {"allow": "key.test"}}`)
		equal(d.t, status, http.StatusForbidden)
	}
	patch := func(body string) string {
		return d.eval(fmt.Sprintf(`fetch("/dashboard/settings", {method: "PATCH", headers: {"Hutch-Session": localStorage["hutch-session"]}, body: %q}).then(r => r.status)`, body))
	}
	for body, want := range map[string]string{"{": "400", `{"set": {"backend": "host"}}`: "400", `{"add": {"service": "x={}"}}`: "400", strings.Repeat(" ", 9000): "413"} {
		equal(d.t, patch(body), want)
		d.expectsLog(want)
	}
	equal(d.t, patch("{}"), "200")
}

// keepsOtherOriginsOut uses another port of the same host, which is sent the cookie, as a published one would be.
func keepsOtherOriginsOut(d dashboard) {
	half, cookies := d.eval(`localStorage["hutch-session"]`), make(chan string, 100)
	other := testkit.ServeHTTP(d.t, func(w http.ResponseWriter, r *http.Request) {
		cookies <- r.Header.Get("Cookie")
		_, _ = io.WriteString(w, `<!doctype html><link rel=icon href="data:,">`)
	})
	d.do(chromedp.Navigate("http://" + other))
	cookie, stop := <-cookies, "/v1/sandboxes/dev/stop"
	equal(d.t, d.eval("localStorage.length"), "0")
	equal(d.t, d.eval(fmt.Sprintf(`fetch(%q, {method: "POST", mode: "no-cors", credentials: "include"}).then(r => r.type)`, d.url+stop)), "opaque")
	contains(d.t, d.eval(fmt.Sprintf(`fetch(%q, {method: "POST", credentials: "include", headers: {"Hutch-Session": %q}})`, d.url+stop, half)), "Failed to fetch")
	d.eval(fmt.Sprintf(`document.body.append(Object.assign(document.createElement("iframe"), {src: %q}))`, d.url))
	testkit.Eventually(d.t, "the frame is refused", func() bool { return strings.Contains(d.console(), "frame-ancestors") })
	for _, headers := range [][]string{{"Cookie", cookie}, {"Hutch-Session", half}, {"Cookie", cookie, "Hutch-Session", half, "Sec-Fetch-Site", "same-site"}} {
		status, _ := d.request("POST", stop, "", append(headers, "Authorization", "")...)
		equal(d.t, status, http.StatusUnauthorized)
	}
	equal(d.t, d.stats("dev").State, "asleep")
	d.ok("GET", "/dashboard/settings", "", "Authorization", "", "Cookie", cookie, "Hutch-Session", half)
	d.do(chromedp.Navigate(d.url))
	d.console()
}

func stopsAll(d dashboard) {
	d.press("hutch")
	d.press("New sandbox")
	d.sees("Run something")
	d.confirm("Delete")
	d.until(`location.hash === "#/"`)
	d.press("Settings")
	d.sees("2 sandboxes are running or asleep")
	d.confirm("Stop all")
	d.sees("Every sandbox is stopped", "Nothing is running")
	equal(d.t, d.stats("dev").State+" "+d.stats(markup).State, "stopped stopped")
}

func signsOut(d dashboard) {
	cookies := make(chan string, 100)
	other := testkit.ServeHTTP(d.t, func(w http.ResponseWriter, r *http.Request) {
		cookies <- r.Header.Get("Cookie")
		w.WriteHeader(http.StatusNoContent) // so the page stays
	})
	d.eval(fmt.Sprintf("location.href = %q", "http://"+other))
	session := []string{"Authorization", "", "Cookie", <-cookies, "Hutch-Session", d.eval(`localStorage["hutch-session"]`)}
	d.ok("GET", "/", "", session...)
	d.press("Sign out")
	d.sees("You are signed out")
	for _, path := range []string{"/", "/v1/sandboxes"} {
		status, _ := d.request("GET", path, "", session...)
		equal(d.t, status, http.StatusUnauthorized)
	}
	d.console() // a look that was under way may have been refused
}
