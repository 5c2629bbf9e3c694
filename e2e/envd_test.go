//go:build linux

package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func TestE2BsClientRunsCommandsAndMovesFiles(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.needs("nodejs", "node")
	u.hutchd().drive("envd/drive.ts", 11)
}

// envdClient speaks to one sandbox as E2B's SDK for Python does.
type envdClient struct {
	d                          *daemon
	SandboxID, EnvdAccessToken string
}

func (d *daemon) envdClient() *envdClient {
	c := &envdClient{d: d}
	testkit.Check(d.u.t, json.Unmarshal([]byte(d.ok("POST", "/v2/sandboxes", `{"templateID": "base"}`, "X-API-Key", d.key)), c))
	return c
}

// send returns the status, a space and the body.
func (c *envdClient) send(method, path, body string, headers ...string) string {
	status, reply := c.d.request(method, path, body, append([]string{"Authorization", "", "E2b-Sandbox-Id", c.SandboxID, "X-Access-Token", c.EnvdAccessToken}, headers...)...)
	return fmt.Sprint(status, " ", reply)
}

func (c *envdClient) process(method, body string, headers ...string) string {
	return c.send("POST", "/process.Process/"+method, body, headers...)
}

func (c *envdClient) filesystem(method, body string, headers ...string) string {
	return c.send("POST", "/filesystem.Filesystem/"+method, body, headers...)
}

func (c *envdClient) stream(method, frames string, headers ...string) string {
	return c.process(method, frames, append([]string{"Content-Type", "application/connect+json"}, headers...)...)
}

func (c *envdClient) upload(path, content string, headers ...string) string {
	return c.send("POST", "/files?path="+path, content, append([]string{"Content-Type", "application/octet-stream"}, headers...)...)
}

func connectFrame(message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
}

func TestE2BsCommandsOutliveTheServer(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	c := u.hutchd().envdClient()
	start, cut := connectFrame(`{"process": {"cmd": "sh", "args": ["-c", "read a; read b; echo $a $b > /tmp/heard; sleep 600"]}, "tag": "mine"}`), make(chan string)
	go func() { cut <- c.stream("Start", start) }()
	testkit.Eventually(t, "it runs", func() bool { return strings.Contains(c.process("List", "{}"), `"tag":"mine"`) })
	const mine = `{"process": {"tag": "mine"}`
	say := func(line string) {
		equal(t, c.process("SendInput", mine+`, "input": {"stdin": "`+base64.StdEncoding.EncodeToString([]byte(line+"\n"))+`"}}`), "200 {}\n")
	}
	say("before")
	c.d.end(syscall.SIGTERM)
	contains(t, <-cut, `"start":{"pid":`, `"code":"unavailable"`)

	c.d = u.hutchd()
	say("after")
	testkit.Eventually(t, "it has heard both", func() bool { return c.send("GET", "/files?path=/tmp/heard", "") == "200 before after\n" })
	contains(t, c.stream("Connect", connectFrame(mine+"}"), "Keepalive-Ping-Interval", "1", "Connect-Timeout-Ms", "4000"), `"keepalive":{}`, `"code":"deadline_exceeded"`)
	contains(t, c.process("SendSignal", mine+`, "signal": 2}`), "400 ", "invalid_argument")
	equal(t, c.process("SendSignal", mine+`, "signal": 15}`), "200 {}\n")
	testkit.Eventually(t, "it has ended", func() bool { return c.process("List", "{}") == "200 {\"processes\":[]}\n" })
}

func TestE2BsMovesCrossMounts(t *testing.T) {
	c := newUser(t).hutchd().envdClient()
	move := func(from, to string) string {
		return c.filesystem("Move", fmt.Sprintf(`{"source": %q, "destination": %q}`, from, to))
	}
	contains(t, c.upload("/tmp/folder/file", "text"), "200 ")
	contains(t, move("/tmp/folder", "-new/folder"), "200 ", `/-new/folder"`, "FILE_TYPE_DIRECTORY")
	contains(t, c.filesystem("Stat", `{"path": "/tmp/folder"}`), "404 ")
	contains(t, c.upload("/tmp/old", "replaced"), "200 ")
	contains(t, move("-new/folder/file", "/tmp/old"), "200 ", `"path":"/tmp/old"`)
	contains(t, move("/tmp/old", "/usr/old"), "412 ", "another mount")
	equal(t, c.send("GET", "/files?path=/tmp/old", ""), "200 text")
}

func TestE2BsPollingWatchersAndBadRequests(t *testing.T) {
	d := newUser(t).hutchd()
	c, other := d.envdClient(), d.envdClient()

	watcher := strings.TrimPrefix(c.filesystem("CreateWatcher", `{"path": "", "includeEntry": true}`), "200 ")
	contains(t, c.upload("file", "0123456789", "X-Metadata-Kind", "digits"), "200 ", `"metadata":{"kind":"digits"}`)
	contains(t, other.filesystem("GetWatcherEvents", watcher), "404 ")
	events := ""
	testkit.Eventually(t, "it tells of the write", func() bool {
		events += c.filesystem("GetWatcherEvents", watcher)
		return strings.Contains(events, `"name":"file","type":"EVENT_TYPE_WRITE"`) && strings.Contains(events, `"size":"10"`)
	})
	equal(t, c.filesystem("RemoveWatcher", watcher), "200 {}\n")
	contains(t, c.filesystem("GetWatcherEvents", watcher), "404 ", "not_found")
	contains(t, c.filesystem("CreateWatcher", `{"path": "missing"}`), "404 ")

	watcher = strings.TrimPrefix(c.filesystem("CreateWatcher", `{"path": "/tmp"}`), "200 ")
	// A poll takes what has arrived, and a busy machine may be behind. So each look has a flood of its own, and more time.
	polled := ""
	for pause := 0; pause < 5 && !strings.HasPrefix(polled, "429 "); pause++ {
		flood := fmt.Sprintf("for i in $(seq 9000); do : > %s$i-%d; done; sleep %d", strings.Repeat("n", 245), pause, 2*pause)
		contains(t, c.stream("Start", connectFrame(`{"process": {"cmd": "sh", "args": ["-c", "`+flood+`"], "cwd": "/tmp"}}`)), `"exitCode":0`)
		polled = c.filesystem("GetWatcherEvents", watcher)
	}
	equal(t, polled[:4], "429 ")

	for span, want := range map[string]string{"2-4": "206 234", "7-": "206 789", "-2": "206 89", "8-99": "206 89", "10-": "416 ", "1-2,4-5": "200 0123456789", "5-2": "200 0123456789"} {
		reply, _, _ := strings.Cut(c.send("GET", "/files?path=file", "", "Range", "bytes="+span), "{")
		equal(t, span+": "+reply, span+": "+want)
	}

	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	fmt.Fprint(zipper, "unzipped")
	testkit.Check(t, zipper.Close())
	const part = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"part\"\r\n\r\ntext\r\n"
	form := []string{"Content-Type", "multipart/form-data; boundary=b"}
	run := connectFrame(`{"process": {"cmd": "true"}}`)
	for i, try := range [][2]string{
		{c.send("GET", "/health", ""), "204 "},
		{c.send("GET", "/health", "", "X-Access-Token", ""), "401 "},
		{c.send("GET", "/health", "", "X-Access-Token", other.EnvdAccessToken), "401 "},
		{c.send("GET", "/health", "", "X-Access-Token", d.key), "401 "},
		{c.send("GET", "/health", "", "E2b-Sandbox-Id", "gone"), "was not found"},
		{c.send("GET", "/envs", ""), "501 "},
		{c.stream("Start", run), `"exitCode":0`},
		{c.stream("Start", run, "X-Access-Token", other.EnvdAccessToken), "401 "},
		{c.stream("Start", run, "Content-Type", "application/connect+proto"), "415 "},
		{c.stream("Start", run, "Connect-Timeout-Ms", "-1"), "400 "},
		{c.stream("Start", ""), "no message"},
		{c.stream("Start", run[:9]), "invalid_argument"},
		{c.stream("Start", run+run), "one message"},
		{c.stream("Start", "\x00\xff\xff\xff\xff"), "over 8 MiB"},
		{c.stream("Start", connectFrame(`{}`)), "needs a cmd"},
		{c.stream("Start", connectFrame(`{"process": {"cmd": "no-such"}}`)), "invalid_argument"},
		{c.stream("Start", connectFrame(`{"process": {"cmd": "true", "cwd": "/bin/sh"}}`)), "invalid_argument"},
		{c.stream("Start", connectFrame(`{"process": {"cmd": "true", "envs": {"A=B": "c"}}}`)), "invalid_argument"},
		{c.stream("Start", connectFrame(`{"process": {"cmd": "true", "args": ["`+strings.Repeat("a", 1<<20)+`"]}}`)), "over 1 MiB"},
		{c.stream("StreamInput", connectFrame(`{"keepalive": {}}`)), "begins with a start"},
		{c.process("SendSignal", `{"signal": "SIGNAL_SIGKILL"}`), "404 "},
		{c.filesystem("Stat", `{"path": `), "400 "},
		{c.filesystem("Stat", `{"path": "a\u0000"}`), "400 "},
		{c.filesystem("ListDir", `{"depth": -1}`), "400 "},
		{c.filesystem("Remove", `{}`), "400 "},
		{c.upload("zipped", zipped.String(), "Content-Encoding", "gzip"), "200 "},
		{c.upload("file", zipped.String()[:20], "Content-Encoding", "gzip"), "400 "},
		{c.upload("file", "plain", "Content-Encoding", "gzip"), "400 "},
		{c.upload("file", "x", "X-Metadata-Long", strings.Repeat("x", 4096)), "400 "},
		{c.upload("", "x"), "400 "},
		{c.upload("", part+"--b--", form...), "200 "},
		{c.upload("one", part+part+"--b--", form...), "400 "},
		{c.upload("file", part, form...), "400 "},
		{c.send("GET", "/files?path=file", ""), "200 0123456789"},
	} {
		if !strings.Contains(try[0], try[1]) {
			t.Errorf("request %d gave %.300q, without %q", i, try[0], try[1])
		}
	}
}
