//go:build linux

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/hutch/hutch/internal/testkit"
)

// Diffs and the list are made up in the page, and events in their file, since real ones would take minutes.
func TestTenTimesTheLimitsOfTheDashboard(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box")
	d := dashboard{newBrowser(t), u.hutchd()}
	d.do(chromedp.Navigate(d.link))
	d.sees("New sandbox")
	// shown takes a script that gives the number of things on the page, and the page's remark on the rest.
	shown := func(script string) func(int) string {
		return func(n int) string {
			return d.eval(fmt.Sprintf(`(async (n) => { const [count, remark] = await (async () => { %s })(); return count === n ? "" : count + " shown. " + remark })(%d)`, script, n))
		}
	}
	diff := func(content, selector string) func(int) string {
		return shown(`const { diffView } = await import("/static/patch.js"), { h } = await import("/static/dom.js"), view = h("div", "", diffView(` + content + `));
			return [view.querySelectorAll("` + selector + `").length, view.querySelector(".note")?.textContent]`)
	}
	kept := func() string { return fmt.Sprint(d.sandboxNames()) }
	tryTenfold(t, kept, []documentedLimit{
		{"a diff's files", 500, 500, "500 shown. Not shown: 4,500 files", diff(`{files: Array(n).fill({path: "a", status: "added", added: 1, removed: 0})}`, "li")},
		{"a diff's lines", 20000, 20000, "20000 shown. Not shown: 180,000 lines", diff(`{patch: "+a\n".repeat(n)}`, ".patch span")},
		{"the sandboxes", 200, 200, "200 shown. 1800 more: use the filter", func(n int) string {
			d.eval(fmt.Sprintf(`(window.real ??= fetch, location.hash = "#/", window.fetch = async (path, how) => {
				if (!path.startsWith("/v1/sandboxes?")) return real(path, how);
				const [first] = (await (await real(path, how)).json()).items;
				return Response.json({items: Array.from({length: %d}, (_, i) => ({...first, name: "of%[1]d-" + i}))});
			})`, n))
			defer d.eval("window.fetch = real")
			d.sees(fmt.Sprintf("of%d-0", n))
			return shown(`return [document.querySelectorAll("a.sandbox").length, document.querySelector(".more")?.innerText]`)(n)
		}},
		{"the MiB of an upload", 1, 1024, "is over 1 GiB", func(n int) string {
			d.visit("box", "code")
			d.until(`document.querySelector("textarea")`)
			d.eval(fmt.Sprintf(`(dataTransfer => {
				dataTransfer.items.add(new File(Array(%d).fill(new Blob([new Uint8Array(1 << 20)])), "of%[1]d."));
				document.querySelector("textarea").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
			})(new DataTransfer())`, n))
			d.sees(fmt.Sprintf("of%d.", n))
			return d.eval(`document.body.innerText.match(/.* is over .*/) ?? ""`)
		}},
	})
	folders, _ := filepath.Glob(u.abs("~/.local/state/hutch/sandboxes/*/keeper.sock"))
	refused := func(count int) {
		d.visit("box", "code")
		var lines strings.Builder
		for i := range count {
			fmt.Fprintf(&lines, `{"time": "2030-01-01T00:00:00Z", "sandbox": "box", "kind": "connect", "host": "h%d.of%d.test", "port": 443, "remedy": "--allow h%[1]d.of%[2]d.test"}`+"\n", i, count)
		}
		testkit.Write(t, filepath.Join(filepath.Dir(folders[0]), "events.jsonl"), lines.String())
		d.visit("box", "network")
		d.sees(fmt.Sprintf("h%d.of%d.test", count-1, count))
	}
	tryTenfold(t, kept, heavy(
		documentedLimit{"a log", 100_000, 200_000, "200000 shown", func(n int) string {
			id := u.must("exec", "box", "-d", "sh", "-c", fmt.Sprintf(`yes %s | tr '\n' ' ' | head -c %d; printf %%8d %d`, letters(99), n-8, n))
			d.visit("box", "")
			d.press("Log of #" + id)
			d.until(fmt.Sprintf(`document.querySelector(".log").textContent.endsWith(" %d")`, n))
			return shown(`return [document.querySelector(".log").textContent.length]`)(n)
		}},
		documentedLimit{"the blocked rules", 50, 50, "50 shown", func(n int) string {
			refused(n)
			return shown(`return [[...document.querySelectorAll("button")].filter(b => b.innerText === "Allow for this sandbox").length]`)(n)
		}},
		documentedLimit{"the events", 9999, 10000, "These are the last 10,000 events", func(n int) string {
			refused(n)
			return d.eval(`document.body.innerText.match(/These are the last.*/) ?? ""`)
		}},
	))
	equal(t, d.console(), "")
}
