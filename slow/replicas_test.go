//go:build slow && linux

package slow

import (
	"bufio"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

var vaultKey = strings.Repeat("5a", 32)

// holder returns the URL of the replica that has the lease.
func holder(t *testing.T, database string) string {
	t.Helper()
	return must(t, try(t, "psql", database, "-Atc", "SELECT url FROM leases JOIN replicas ON id = replica"))
}

// working is a sandbox with what only a pod that lives on can keep.
type working struct{ name, pod, server string }

func (c *cluster) startWork(through caller, name string, flags ...string) working {
	through.Helper()
	through.do(append([]string{"create", name}, flags...)...)
	through.sh(name, "echo work >notes; echo memory >/tmp/notes; mkfifo /tmp/ask")
	through.do("exec", name, "-d", "--", "sh", "-c", "while :; do echo $$ >/tmp/ask; sleep 1; done")
	return working{name, c.only(through.T, "pod", name).Metadata.UID, through.sh(name, "head -n 1 /tmp/ask")}
}

// goesOn waits for the takeover that follows a kill just now.
func (c *cluster) goesOn(through caller, w working) {
	t, began := through.T, time.Now()
	t.Helper()
	await(t, "another replica has "+w.name, func() bool {
		r := through.try("exec", w.name, "--", "true")
		if r.status != 0 && !strings.Contains(r.stderr, "no sandbox is lost") {
			t.Errorf("meanwhile, a caller was told: %s", r.stderr)
		}
		return r.status == 0 || t.Failed()
	})
	t.Logf("%s ran a command %.1f s after the kill", w.name, time.Since(began).Seconds())
	equal(t, "its files, and its process's id", through.sh(w.name, "cat notes /tmp/notes; timeout 60 head -n 1 /tmp/ask"), "work\nmemory\n"+w.server)
	equal(t, "its pod", c.only(t, "pod", w.name).Metadata.UID, w.pod)
}

func killedReplicaLosesNoSandbox(t *testing.T, c *cluster) {
	database := testkit.Postgres(t)
	site := testkit.ServeHTTP(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host) })
	shared := setUp{
		policy:  `route = ["site.test:80=` + site + `"]`,
		replica: []string{"--database", database, "--key-file", testkit.Write(t, testkit.TempDir(t)+"/keys", vaultKey)},
	}
	first := c.startDaemon(t, shared)
	first.do("create", "dozy")
	first.sh("dozy", "echo dream >notes")
	first.do("sleep", "dozy")
	second := c.startDaemon(t, shared)
	busy := c.startWork(second.caller, "busy", "-e", "COLOUR=green")
	second.do("create", "fresh") // with no time for anything but what the answer waited for
	equal(t, "the replica to kill", holder(t, database), first.url)
	first.kill()

	c.goesOn(second.caller, busy)
	equal(t, "its policy and its gate", second.sh("busy", "echo $COLOUR; wget -qO- http://site.test"), "green\nsite.test")
	second.sh("fresh", "echo later >notes")
	equal(t, "the sleeper's pods", len(c.owned(t, "pod", "dozy")), 0)
	equal(t, "the sleeper's file", second.sh("dozy", "cat notes"), "dream")

	// What the survivor knows must not be on its disk alone either.
	third := c.startDaemon(t, shared)
	equal(t, "the replica to kill", holder(t, database), second.url)
	second.kill()
	c.goesOn(third.caller, busy)
	equal(t, "the file from between the kills", third.sh("fresh", "cat notes"), "later")
	third.do("rm", "busy", "dozy", "fresh")
	await(t, "nothing is left", func() bool { return len(c.list(t, "pods,pvc")) == 0 })
}

// deploymentOutlivesAPod runs deploy/hutchd.yaml with only its images changed.
func deploymentOutlivesAPod(t *testing.T, c *cluster) {
	database := testkit.Postgres(t)
	inPods, err := url.Parse(database)
	testkit.Check(t, err)
	layCable(t, "127.0.0.1:5432", inPods.Host)
	inPods.Host = "10.0.2.100:5432"
	manifest := testkit.Write(t, testkit.TempDir(t)+"/hutchd.yaml", strings.NewReplacer(
		"registry.example.com/hutch:1", c.pushPrograms(t, "hutch", "hutchd"), "debian:12", c.image).Replace(testkit.Read(t, "../deploy/hutchd.yaml")))
	const own = "--namespace=hutch"
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.try(t, own, "get", "pods,events").stdout + "\n" + c.try(t, own, "logs", "--prefix", "--tail=40", "-l", "app.kubernetes.io/name=hutchd").stdout)
		}
		c.kubectl(t, own, "delete", "secret/hutchd")
		c.kubectl(t, own, "delete", "--cascade=foreground", "-f", manifest)
	})
	c.kubectl(t, own, "create", "secret", "generic", "hutchd",
		"--from-literal=database="+inPods.String(), "--from-literal=keys="+vaultKey, "--from-literal=api-key="+apiKey)
	c.kubectl(t, own, "apply", "-f", manifest)
	c.kubectl(t, own, "rollout", "status", "--timeout=5m", "deployment/hutchd")

	pods := c.list(t, "pod", own, "-l", c.kubectl(t, own, "get", "service/hutchd", "-o", `go-template={{range $k, $v := .spec.selector}}{{$k}}={{$v}}{{end}}`))
	if len(pods) != 2 {
		t.Fatalf("the Service should select two pods, but has %+v", pods)
	}
	doomed, spared := pods[0], pods[1]
	c.forward(t, doomed).do("ls") // so that one of them has the lease
	if holder(t, database) != "http://"+doomed.Status.PodIP+":8790" {
		doomed, spared = spared, doomed
	}
	through := c.forward(t, spared)
	busy := c.startWork(through, "busy")
	equal(t, "the replica to delete", holder(t, database), "http://"+doomed.Status.PodIP+":8790")
	c.kubectl(t, own, "delete", "pod", doomed.Metadata.Name)
	c.goesOn(through, busy)
	through.do("rm", "busy")
}

// forward reaches a replica in the cluster.
func (c *cluster) forward(t *testing.T, replica object) caller {
	port := freePort(t)
	command := exec.CommandContext(t.Context(), c.kubectlPath, "port-forward", "--namespace=hutch", replica.Metadata.Name, port+":http")
	out, err := command.StdoutPipe()
	testkit.Check(t, err)
	testkit.Check(t, command.Start())
	_, err = bufio.NewReader(out).ReadString('\n')
	testkit.Check(t, err)
	go func() {
		_, _ = io.Copy(io.Discard, out)
		_ = command.Wait()
	}()
	return caller{t, c.bin + "/hutch", "http://127.0.0.1:" + port}
}
