//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestTenTimesTheLimitsOfE2B(t *testing.T) {
	u := newOwner(t)
	d := u.hutchd()
	c := d.envdClient()
	box := "/sandboxes/" + c.SandboxID
	c.upload("notes", "first")
	post := func(path, format string, fill func(int) any) func(int) string {
		return func(n int) string { return unless2xx(d.answer("POST", path, fmt.Sprintf(format, fill(n)))) }
	}
	text, count := func(n int) any { return letters(n) }, func(n int) any { return n }
	network := func(body string) string { return unless2xx(d.answer("PUT", box+"/network", body)) }
	headers := func(list string) string {
		return network(`{"rules": {"a.test": [{"transform": {"headers": {` + list + `}}}]}}`)
	}
	start := func(tag, argument string) string {
		request, _ := json.Marshal(arguments{"tag": tag, "process": arguments{"cmd": "true", "args": strings.Fields(argument)}})
		if answer := c.stream("Start", connectFrame(string(request))); strings.Contains(answer, `"error"`) {
			return answer
		}
		return ""
	}
	offer := func(path, body string) func(int) string {
		return func(n int) string {
			return d.offer("POST", d.url+path, body, n, "Authorization", "", "E2b-Sandbox-Id", c.SandboxID, "X-Access-Token", c.EnvdAccessToken)
		}
	}
	tryTenfold(t, func() string { return c.send("GET", "/files?path=notes", "") }, []documentedLimit{
		{"a request", 1 << 20, 1 << 20, "the body is over 1 MiB", func(n int) string {
			return d.offer("POST", d.url+box+"/timeout", `{"timeout": 600, "unknown": "%s"}`, n)
		}},
		{"metadata", 100 << 10, 100 << 10, "128 KiB", post("/sandboxes", `{"metadata": {"a": %q}}`, text)},
		{"variables", 100 << 10, 100 << 10, "128 KiB", post("/sandboxes", `{"envVars": {"A": %q}}`, text)},
		{"a timeout", 24 * 3600, 24 * 3600, "0 to 86400 seconds", post(box+"/timeout", `{"timeout": %d}`, count)},
		{"an idempotency key", 255, 255, "255 bytes", func(n int) string {
			return unless2xx(d.answer("POST", "/sandboxes", "{}", "Idempotency-Key", letters(n)))
		}},
		{"a snapshot's name", 128, 128, "up to 128 letters", post(box+"/snapshots", `{"name": %q}`, text)},
		{"a snapshot's tag", 64, 64, "cannot name a snapshot", post(box+"/snapshots", `{"name": "a:%s"}`, text)},
		{"a page", 100, 100, "1 to 100", func(n int) string { return unless2xx(d.answer("GET", fmt.Sprint("/v2/sandboxes?limit=", n), "")) }},
		{"the forks", 1, 20, "1 to 20", post(box+"/fork", `{"count": %d}`, count)},
		{"the network's hosts", 4095, 4096, "over 4096 hosts", func(n int) string {
			return network(`{"denyOut": ["0.0.0.0/0"], "allowOut": [` + numbered(n, `"h%d.test"`, ",") + "]}")
		}},
		{"a host's headers", 32, 32, "over 32", func(n int) string { return headers(numbered(n, `"X-%d": "value"`, ",")) }},
		{"a header's value", 16 << 10, 6 << 10, "over 16 KiB", func(n int) string { return headers(`"X-Long": "` + letters(n) + `"`) }},
		{"a context's cwd", 100, 4096, "over 4096 bytes", func(n int) string {
			return unless2xx(c.send("POST", "/contexts", `{"language": "bash", "cwd": "/tmp`+strings.Repeat("/.", n/2)+`"}`))
		}},
		{"a tag", 128, 128, "128 bytes", func(n int) string { return start(letters(n), "") }},
		{"a command", 100 << 10, 800 << 10, "1 MiB", func(n int) string { return start("", strings.Repeat(letters(1023)+" ", n>>10)) }},
		{"an upload", 5, 16 << 30, "the body is over 16 GiB", offer("/files?path=notes", "%s")},
		{"a file's metadata", 1000, 4096, "4096 bytes", func(n int) string { return unless2xx(c.upload("notes", fmt.Sprint(n), "X-Metadata-A", letters(n))) }},
		{"the watches", 32, 32, "has 32 already", upTo(func(int) string { return unless2xx(c.filesystem("CreateWatcher", `{"path": "/tmp"}`)) })},
		{"the headers in all", 48 << 10, 64 << 10, "over 64 KiB of headers", func(n int) string {
			return network(`{"rules": {` + numbered(n>>13, `"h%d.test": [{"transform": {"headers": {"X-Long": "`+letters(8<<10)+`"}}}]`, ",") + "}}")
		}},
		{"a template's name", 0, 255, "over 255", post("/sandboxes", `{"templateID": %q}`, text)},
		{"code", 1 << 20, 8 << 20, "the body is over 8 MiB", offer("/execute", `{"language": "python", "code": "#%s"}`)},
		{"a message", 1 << 20, 8 << 20, "the body is over 8 MiB", offer("/filesystem.Filesystem/Stat", `{"path": "notes", "unknown": "%s"}`)},
		{"an upload's parts", 10000, 10000, "at most 10000 parts", func(n int) string {
			return unless2xx(c.send("POST", "/files", strings.Repeat("--cut\r\n\r\n\r\n", n-1)+"--cut\r\nContent-Disposition: form-data; name=file; filename=notes\r\n\r\n"+fmt.Sprint(n)+"\r\n--cut--",
				"Content-Type", "multipart/form-data; boundary=cut"))
		}},
		{"the contexts", 60, 64, "has 64 contexts", upTo(func(int) string { return unless2xx(c.send("POST", "/contexts", `{"language": "bash"}`)) })},
	})
	tryTenfold(t, func() string { return c.send("GET", "/files?path=notes", "") }, heavy(
		documentedLimit{"the folders in a watch", 1000, 16384, "the watch is over its limit", func(n int) string {
			fresh := d.envdClient()
			fresh.bash(manyEntries(n, "mkdir"))
			refusal := unless2xx(fresh.filesystem("CreateWatcher", fmt.Sprintf(`{"path": "/tmp/%d", "recursive": true}`, n)))
			return refusal + unless2xx(fresh.filesystem("CreateWatcher", `{"path": "/tmp"}`))
		}},
	))
}
