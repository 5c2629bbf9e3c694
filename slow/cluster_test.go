//go:build slow && linux

package slow

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

// These are as in deploy/ and .ci/cluster.
const (
	podNamespace   = "hutch-sandboxes"
	serviceAccount = "system:serviceaccount:hutch:hutchd"
	apiServer      = "127.0.0.1:6443"
	hutchLabel     = "app.kubernetes.io/managed-by=hutch"
)

// podPatience is for a command that may have to wait for an emulated node.
const podPatience = 6 * time.Minute

// cluster is that of .ci/cluster, with the manifests of deploy/ but for hutchd itself.
type cluster struct {
	dir, kubectlPath string
	// bin has hutch and hutchd. image is busybox with the conformance suite's probe.
	bin, guestImage, image string
	// token is that of hutchd's service account.
	token string
}

func joinCluster(t *testing.T) *cluster {
	c := &cluster{dir: os.Getenv("HUTCH_SLOW_CLUSTER")}
	if c.dir == "" {
		testkit.Missing(t, "a cluster; run .ci/slow kubernetes")
	}
	c.kubectlPath = testkit.Require(t, "kubectl", "run .ci/slow kubernetes")
	c.bin = filepath.Dir(testkit.Hutch(t))
	testkit.Build(t, "cmd/hutchd", false)

	root := testkit.TempDir(t)
	c.guestImage = c.pushPrograms(t, "hutch")
	must(t, try(t, "cp", "-a", c.dir+"/busybox", root+"/probe"))
	must(t, try(t, "cp", testkit.Build(t, "internal/backendtest/probe", false), root+"/probe/probe"))
	c.image = pushImage(t, "probe", root+"/probe", "{}")

	for _, manifest := range []string{"namespaces", "rbac", "networkpolicy", "admission"} {
		c.kubectl(t, "apply", "--namespace=", "-f", "../deploy/"+manifest+".yaml")
	}
	c.token = c.kubectl(t, "create", "token", "hutchd", "--namespace=hutch", "--duration=8h")
	return c
}

// pushPrograms makes an image as deploy/Dockerfile does. An emulator takes long over hutchd, so it is left out where it can be.
func (c *cluster) pushPrograms(t *testing.T, programs ...string) string {
	root := testkit.TempDir(t)
	testkit.Check(t, os.Chmod(root, 0o755))
	testkit.Write(t, root+"/etc/passwd", "hutch:x:65532:65532::/home/hutch:/sbin/nologin\n")
	for _, program := range programs {
		must(t, try(t, "install", "-D", "--strip", "-t", root+"/usr/local/bin", c.bin+"/"+program))
	}
	return pushImage(t, "hutch", root, `{"Env": ["PATH=/usr/local/bin", "HOME=/home/hutch"], "User": "65532:65532", "Entrypoint": ["hutchd"]}`)
}

// pushImage gives it a new tag, so that a node that outlasts a build pulls it again.
func pushImage(t *testing.T, name, root, config string) string {
	name += ":" + rand.Text()[:8]
	must(t, try(t, "push-image", name, root, config))
	return "registry.test/" + name
}

// try runs kubectl as the administrator, in the sandboxes' namespace unless args name another.
func (c *cluster) try(t *testing.T, args ...string) result {
	t.Helper()
	return tryFor(t, podPatience, c.kubectlPath, append([]string{"--kubeconfig", c.dir + "/kubeconfig", "--namespace", podNamespace}, args...)...)
}

func (c *cluster) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return must(t, c.try(t, args...))
}

// object is what the tests look at, in a pod or a claim.
type object struct {
	Metadata struct {
		Name, UID   string
		Annotations map[string]string
	}
	Status struct{ Phase, PodIP string }
}

func (c *cluster) list(t *testing.T, kind string, flags ...string) []object {
	t.Helper()
	var list struct{ Items []object }
	testkit.Check(t, json.Unmarshal([]byte(c.kubectl(t, append([]string{"get", kind, "-o", "json"}, flags...)...)), &list))
	return list.Items
}

// owned lists a sandbox's pods or claims.
func (c *cluster) owned(t *testing.T, kind, sandbox string) (found []object) {
	t.Helper()
	for _, o := range c.list(t, kind, "-l", hutchLabel) {
		if o.Metadata.Annotations["hutch.sandbox"] == sandbox {
			found = append(found, o)
		}
	}
	return found
}

// only returns a sandbox's one pod or claim.
func (c *cluster) only(t *testing.T, kind, sandbox string) object {
	t.Helper()
	found := c.owned(t, kind, sandbox)
	if len(found) != 1 {
		t.Fatalf("%s should have one %s, but has %+v", sandbox, kind, found)
	}
	return found[0]
}

// await is patiently for a question to the cluster, which is too costly to ask so often.
func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(podPatience); !holds(); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

// clearAfter removes what a test leaves, so that its failure is not that of the next.
func (c *cluster) clearAfter(t *testing.T) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("in the cluster:\n" + c.kubectl(t, "get", "pods,pvc", "--show-labels"))
		}
		// By force: a starved containerd may miss the end of a container, and its pod then stays for ever.
		c.kubectl(t, "delete", "pods,pvc", "--all", "--force")
	})
}

// kubeconfig returns a file with which hutchd has the rights of deploy/rbac.yaml, and no others.
func (c *cluster) kubeconfig(t *testing.T, address string) string {
	return testkit.Write(t, testkit.TempDir(t)+"/kubeconfig", fmt.Sprintf(`
apiVersion: v1
kind: Config
current-context: slow
contexts: [{name: slow, context: {cluster: slow, user: hutchd}}]
clusters: [{name: slow, cluster: {server: "https://%s", certificate-authority: %s/api.crt}}]
users: [{name: hutchd, user: {token: %s}}]
`, address, c.dir, c.token))
}

// settings is a config.toml that waits for an emulator. more goes in its last table.
func (c *cluster) settings(more ...string) string {
	return fmt.Sprintf("[kubernetes]\nguest-image = %q\n%s\n", c.guestImage, strings.Join(more, "\n"))
}

// cable carries connections to a server, and can be pulled out.
type cable struct {
	address string
	mu      sync.Mutex
	out     bool
	carried []net.Conn
}

func layCable(t *testing.T, from, to string) *cable {
	c := &cable{}
	c.address = testkit.Serve(t, "tcp", from, func(near net.Conn) {
		far, err := net.Dial("tcp", to)
		if err != nil {
			return
		}
		defer far.Close()
		c.mu.Lock()
		out := c.out
		c.carried = append(c.carried, near, far)
		c.mu.Unlock()
		if out {
			return
		}
		go func() {
			_, _ = io.Copy(far, near)
			far.Close()
		}()
		_, _ = io.Copy(near, far)
	})
	return c
}

// pull breaks every connection, and for a while each new one.
func (c *cable) pull(d time.Duration) {
	c.mu.Lock()
	c.out = true
	for _, conn := range c.carried {
		conn.Close()
	}
	c.mu.Unlock()
	time.Sleep(d)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.out = false
}
