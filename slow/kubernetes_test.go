//go:build slow && linux

package slow

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/backendtest"
	"github.com/hutch/hutch/internal/testkit"
)

func TestKubernetes(t *testing.T) {
	if thisHost != "" {
		return // this is a guest itself
	}
	c := joinCluster(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *cluster)
	}{
		{"rights", hutchdHasOnlyItsRights},
		{"sleep", sleepIsScaleToZero},
		{"network", podIsCutOff},
		{"broken", brokenStreamLosesNothing},
		{"warm", warmPodIsUsed},
		{"replicas", killedReplicaLosesNoSandbox},
		{"deployment", deploymentOutlivesAPod},
		{"costs", podCostsLittle},
		{"conformance", podsConform},
	} {
		t.Run(test.name, func(t *testing.T) {
			c.clearAfter(t)
			test.run(t, c)
		})
	}
}

func podsConform(t *testing.T, c *cluster) {
	t.Setenv("KUBECONFIG", c.kubeconfig(t, apiServer))
	pods := backendtest.Pods{Image: c.image, GuestImage: c.guestImage, Namespace: podNamespace}
	t.Run("lasting", pods.RunLasting)
	pods.Run(t)
	await(t, "nothing is left", func() bool { return len(c.list(t, "pods,pvc")) == 0 })
}

func sleepIsScaleToZero(t *testing.T, c *cluster) {
	d := c.startDaemon(t, setUp{})
	d.do("create", "dozy")
	d.sh("dozy", "echo work >notes; echo home >~/notes; echo scratch >/tmp/notes")
	d.do("exec", "dozy", "-d", "--restart", "--", "sh", "-c", "echo up >>starts; exec sleep 1d")
	await(t, "the service has started", func() bool { return d.sh("dozy", "cat starts || true") == "up" })
	pod, claim := c.only(t, "pod", "dozy"), c.only(t, "pvc", "dozy")

	d.do("sleep", "dozy")
	await(t, "the pod is gone", func() bool { return len(c.list(t, "pod")) == 0 })
	equal(t, "the claim of the sleeper", c.only(t, "pvc", "dozy").Status.Phase, "Bound")

	equal(t, "what woke", d.sh("dozy", "cat notes ~/notes; test ! -e /tmp/notes"), "work\nhome")
	await(t, "the service has started again", func() bool { return d.sh("dozy", "cat starts") == "up\nup" })
	equal(t, "whether the pod is the old one", c.only(t, "pod", "dozy").Metadata.UID == pod.Metadata.UID, false)
	equal(t, "the claim", c.only(t, "pvc", "dozy").Metadata.UID, claim.Metadata.UID)

	d.do("rm", "dozy")
	await(t, "nothing is left", func() bool { return len(c.list(t, "pods,pvc")) == 0 })
}

// plainPod starts one beside the sandboxes, so under their NetworkPolicy, and returns its address. It serves "hello".
func (c *cluster) plainPod(t *testing.T, name string) string {
	c.kubectl(t, "run", name, "--image", c.image, "--overrides", `{"spec": {`+admitted+`}}`, "--", "sh", "-c", serveHello+" -f -vv")
	c.kubectl(t, "wait", "--for=condition=Ready", "--timeout=5m", "pod/"+name)
	return c.kubectl(t, "get", "pod", name, "-o", "jsonpath={.status.podIP}")
}

const serveHello = "mkdir /tmp/www; echo hello >/tmp/www/index.html; exec httpd -p 8080 -h /tmp/www"

func podIsCutOff(t *testing.T, c *cluster) {
	allowed := testkit.ServeHTTP(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "allowed") })
	d := c.startDaemon(t, setUp{policy: fmt.Sprintf("net = \"open\"\nroute = [\"site.test:80=%s\"]", allowed)})
	neighbour := c.plainPod(t, "neighbour")
	c.plainPod(t, "control")
	d.do("create", "walled")
	d.do("exec", "walled", "-d", "--", "sh", "-c", serveHello+" -f")
	fetch := func(address string) string { return "timeout 20 wget -S -O- http://" + address + " 2>&1 || true" }
	fromControl := func(script string) string { return c.kubectl(t, "exec", "control", "--", "sh", "-c", script) }

	equal(t, "what comes through the gate", d.sh("walled", "wget -qO- http://site.test"), "allowed")
	for _, target := range []struct{ what, address, answer string }{
		{"another pod", neighbour + ":8080/", "hello"},
		{"the API server's service", "10.96.0.1:443/", "HTTP/1.0 400"},
		{"the API server", "10.0.2.100:6443/", "HTTP/1.0 400"},
		{"the kubelet", "10.0.2.15:10250/", "HTTP/1.0 400"},
	} {
		if got := fromControl(fetch(target.address)); !strings.Contains(got, target.answer) {
			t.Errorf("a plain pod should reach %s, but got %q", target.what, got)
		}
		if got := d.sh("walled", fetch(target.address)); strings.Contains(got, target.answer) {
			t.Errorf("the sandbox reached %s: %q", target.what, got)
		}
	}
	equal(t, "the count of requests that the neighbour saw", strings.Count(c.kubectl(t, "logs", "neighbour"), "url:"), 1)

	equal(t, "its server, from inside", d.sh("walled", "wget -qO- http://127.0.0.1:8080"), "hello")
	if got := fromControl(fetch(c.only(t, "pod", "walled").Status.PodIP + ":8080/")); strings.Contains(got, "hello") {
		t.Errorf("a plain pod reached the sandbox: %q", got)
	}
	equal(t, "who root is", d.do("exec", "walled", "--user", "root", "--", "sh", "-ec", "ip link show eth0 >/dev/null; id -u"), "0")
	if r := d.try("exec", "walled", "--user", "root", "--", "ip", "link", "set", "eth0", "up"); !strings.Contains(r.stderr, "not permitted") {
		t.Errorf("root should not bring the network back, but got status %d: %s", r.status, r.stderr)
	}
	d.sh("walled", "test ! -e /var/run/secrets/kubernetes.io")
}

func brokenStreamLosesNothing(t *testing.T, c *cluster) {
	api := layCable(t, "127.0.0.1:0", apiServer)
	d := c.startDaemon(t, setUp{api: api.address})
	d.do("create", "steady")
	pod := c.only(t, "pod", "steady")

	// Each line goes in and comes out again, so both directions have bytes under way at each break.
	const lines = 300
	args := d.command("exec", "steady", "--", "sh", "-c", "tee copy; exit 7")
	command := exec.CommandContext(t.Context(), args[0], args[1:]...)
	in, err := command.StdinPipe()
	testkit.Check(t, err)
	out, err := command.StdoutPipe()
	testkit.Check(t, err)
	var sent, got, stderr strings.Builder
	command.Stderr = &stderr
	testkit.Check(t, command.Start())
	defer time.AfterFunc(podPatience, func() { _ = command.Process.Kill() }).Stop()
	for n := range lines {
		fmt.Fprintln(&sent, n)
	}
	echoed := make(chan struct{}, lines)
	go func() {
		defer in.Close()
		for n, line := range slices.Collect(strings.Lines(sent.String())) {
			if n >= 50 { // no further ahead than this, or all might be through before the last break
				<-echoed
			}
			_, _ = io.WriteString(in, line)
			time.Sleep(20 * time.Millisecond)
		}
	}()
	defer close(echoed)
	for n, scanner := 0, bufio.NewScanner(out); scanner.Scan() && n < lines; n++ {
		fmt.Fprintln(&got, scanner.Text())
		echoed <- struct{}{}
		if outage, due := map[int]time.Duration{20: 0, 160: 5 * time.Second}[n]; due {
			api.pull(outage)
		}
	}
	_ = command.Wait()
	equal(t, "the status, after "+stderr.String(), command.ProcessState.ExitCode(), 7)
	equal(t, "what came out", got.String(), sent.String())
	equal(t, "what went in", d.sh("steady", "cat copy")+"\n", sent.String())
	equal(t, "the pod", c.only(t, "pod", "steady").Metadata.UID, pod.Metadata.UID)
}

func warmPodIsUsed(t *testing.T, c *cluster) {
	d := c.startDaemon(t, setUp{settings: "warm = 1"})
	ready := func() (uid string) {
		await(t, "the pool has a pod", func() bool {
			pool := c.list(t, "pod", "-l", "hutch.warm")
			if len(pool) == 1 && pool[0].Status.Phase == "Running" {
				uid = pool[0].Metadata.UID
			}
			return uid != ""
		})
		return uid
	}
	create := func(name string, flags ...string) (uid string) {
		began := time.Now()
		d.do(append([]string{"create", name}, flags...)...)
		t.Logf("creating %s took %.1f s", name, time.Since(began).Seconds())
		return c.only(t, "pod", name).Metadata.UID
	}
	first := ready()
	equal(t, "whether one with other limits took the warm pod", create("cold", "--memory", "300m") == first, false)
	equal(t, "the pod of one that fits", create("warm"), first)
	d.sh("warm", "echo mine >notes")

	second := ready()
	equal(t, "the pod of the next", create("next"), second)
	d.sh("next", "test ! -e notes")
	d.do("sleep", "warm")
	equal(t, "a file, after a sleep", d.sh("warm", "cat notes"), "mine")
}
