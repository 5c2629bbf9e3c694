//go:build slow && linux

package slow

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

// requests counts, by kind, those that hutchd has begun since a time.
func (c *cluster) requests(t *testing.T, since time.Time) map[string]int {
	counts, seen := map[string]int{}, map[string]bool{}
	for line := range strings.Lines(testkit.Read(t, c.dir+"/audit.jsonl")) {
		var event struct {
			AuditID, Verb            string
			User                     struct{ Username string }
			ObjectRef                struct{ Resource, Subresource string }
			RequestReceivedTimestamp time.Time
		}
		// The last line may be half written, and a stream is logged at both of its ends.
		if json.Unmarshal([]byte(line), &event) == nil && event.User.Username == serviceAccount && event.RequestReceivedTimestamp.After(since) && !seen[event.AuditID] {
			seen[event.AuditID] = true
			counts[strings.TrimSuffix(event.Verb+" "+event.ObjectRef.Resource+"/"+event.ObjectRef.Subresource, "/")]++
		}
	}
	return counts
}

// logMemory tells of a process and of all beneath it.
func logMemory(t *testing.T, pid int) {
	for _, child := range children(pid) {
		command, memory := strings.Split(testkit.Read(t, "/proc/"+child+"/cmdline"), "\x00"), testkit.Read(t, "/proc/"+child+"/smaps_rollup")
		t.Logf("%s %s: %s of its own, %s resident", command[0][strings.LastIndex(command[0], "/")+1:], command[1], field(t, memory, "Anonymous:"), field(t, memory, "Rss:"))
		logMemory(t, number(t, child))
	}
}

// podCostsLittle also logs the figures of the docs.
func podCostsLittle(t *testing.T, c *cluster) {
	d := c.startDaemon(t, setUp{})
	step := func(name string, do func()) map[string]int {
		began := time.Now()
		do()
		counts := c.requests(t, began)
		t.Logf("%s: %.1f s, requests %v", name, time.Since(began).Seconds(), counts)
		return counts
	}
	created := step("create", func() { d.do("create", "lean") })
	equal(t, "the count of pods made", created["create pods"], 1)
	equal(t, "the count of claims made", created["create persistentvolumeclaims"], 1)
	equal(t, "the count of objects", len(c.list(t, "pods,pvc,configmaps,secrets,services", "-l", hutchLabel)), 2)

	used := step("ten commands, and 20 s of rest", func() {
		for range 10 {
			d.sh("lean", "true")
		}
		time.Sleep(20 * time.Second)
	})
	delete(used, "list pods") // the server's looks at its pool
	delete(used, "list persistentvolumeclaims")
	equal(t, "what an awake sandbox asks of the API server", fmt.Sprint(used), "map[]")
	logMemory(t, d.pid)
	t.Log("the guest: " + d.sh("lean", "echo $(grep Rss /proc/1/status); echo its container: $(cat /sys/fs/cgroup/memory.current) bytes"))

	step("sleep", func() { d.do("sleep", "lean") })
	step("wake", func() { d.do("wake", "lean") })
	step("remove", func() { d.do("rm", "lean") })
}
