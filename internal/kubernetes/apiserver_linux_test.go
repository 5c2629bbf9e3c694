package kubernetes

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	authentication "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/hutch/hutch/internal/backend/pod"
	"github.com/hutch/hutch/internal/testkit"
)

func TestMain(m *testing.M) { os.Exit(testkit.Main(m)) }

const namespace = "hutch-sandboxes"

// apiServer is a real one, with what deploy/ has. It has no scheduler, controller or node: a test plays those.
type apiServer struct {
	// admin may do anything. KUBECONFIG is that of hutchd's account.
	admin *cluster
	dir   string
}

func startAPIServer(t *testing.T) apiServer {
	const install = "run .ci/install"
	etcd, server := testkit.Require(t, "etcd", install), testkit.Require(t, "kube-apiserver", install)
	testkit.Hutch(t) // which needs the tests to have a network of their own, where these ports are free
	a := apiServer{dir: testkit.TempDir(t)}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Check(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	testkit.Check(t, err)
	signer := testkit.Write(t, filepath.Join(a.dir, "signer"), string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))
	tokens := testkit.Write(t, filepath.Join(a.dir, "tokens"), "admin,admin,admin,system:masters\nnobody,nobody,nobody\n")
	a.run(t, etcd, "--data-dir=etcd")
	a.run(t, server, "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--cert-dir=.", "--token-auth-file="+tokens, "--authorization-mode=RBAC", "--service-cluster-ip-range=10.96.0.0/24", "--enable-priority-and-fairness=false",
		"--service-account-issuer=https://api.test", "--service-account-key-file="+signer, "--service-account-signing-key-file="+signer,
		"--disable-admission-plugins=StorageObjectInUseProtection")
	a.signIn(t, "admin")
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		if a.admin, err = connect(pod.Settings{Namespace: namespace}); err == nil {
			err = a.admin.api.RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error()
		}
		if err == nil {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("%v: %s", err, testkit.Read(t, filepath.Join(a.dir, "kube-apiserver.log")))
		}
	}
	for _, name := range []string{"namespaces", "rbac", "networkpolicy", "admission"} {
		for document := range strings.SplitSeq(testkit.Read(t, "../../deploy/"+name+".yaml"), "\n---\n") {
			a.create(t, document)
		}
	}
	a.create(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: "+namespace+"}}")
	token, err := a.admin.api.ServiceAccounts("hutch").CreateToken(t.Context(), "hutchd", &authentication.TokenRequest{}, meta.CreateOptions{})
	testkit.Check(t, err)
	a.signIn(t, token.Status.Token)
	return a
}

func (a apiServer) run(t *testing.T, program string, args ...string) {
	log, err := os.Create(filepath.Join(a.dir, filepath.Base(program)+".log"))
	testkit.Check(t, err)
	defer log.Close()
	command := exec.Command(program, args...)
	command.Dir, command.Stderr, command.SysProcAttr = a.dir, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	command.Env = []string{"ETCD_UNSUPPORTED_ARCH=arm64"}
	testkit.Check(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
}

// signIn sets KUBECONFIG until the test ends.
func (a apiServer) signIn(t *testing.T, token string) { a.pointAt(t, "127.0.0.1:6443", token) }

func (a apiServer) pointAt(t *testing.T, address, token string) {
	t.Setenv("KUBECONFIG", testkit.Write(t, filepath.Join(a.dir, rand.Text()), fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: apiserver.crt}}]
users: [{name: test, user: {token: %q}}]
`, address, token)))
}

func (a apiServer) create(t *testing.T, document string) {
	t.Helper()
	var object meta.PartialObjectMetadata
	testkit.Check(t, yaml.Unmarshal([]byte(document), &object))
	path, plural := "/apis/"+object.APIVersion, strings.ToLower(object.Kind)+"s"
	if object.APIVersion == "v1" {
		path = "/api/v1"
	}
	if object.Namespace != "" {
		path += "/namespaces/" + object.Namespace
	}
	plural = strings.NewReplacer("policys", "policies", "classs", "classes").Replace(plural)
	testkit.Check(t, a.admin.api.RESTClient().Post().AbsPath(path, plural).SetHeader("Content-Type", "application/yaml").Body([]byte(document)).Do(t.Context()).Error())
}

func (a apiServer) list(t *testing.T) ([]v1.Pod, []v1.PersistentVolumeClaim) {
	t.Helper()
	pods, err := a.admin.pods.List(context.Background(), meta.ListOptions{})
	testkit.Check(t, err)
	claims, err := a.admin.claimsWith(context.Background(), "")
	testkit.Check(t, err)
	return pods.Items, claims
}

// has requires this many pods and claims.
func (a apiServer) has(t *testing.T, pods, claims int) {
	t.Helper()
	if p, c := a.list(t); len(p) != pods || len(c) != claims {
		t.Fatalf("there are %d pods and %d claims, not %d and %d", len(p), len(c), pods, claims)
	}
}

func (a apiServer) empty(t *testing.T) {
	now := meta.DeleteOptions{GracePeriodSeconds: new(int64(0))}
	testkit.Check(t, a.admin.pods.DeleteCollection(context.Background(), now, meta.ListOptions{}))
	testkit.Check(t, a.admin.claims.DeleteCollection(context.Background(), now, meta.ListOptions{}))
}

// eachPod calls do for every pod, again and again, until the test ends.
func (a apiServer) eachPod(t *testing.T, do func(*v1.Pod)) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for pause(t.Context(), 50*time.Millisecond) {
			if list, err := a.admin.pods.List(t.Context(), meta.ListOptions{}); err == nil {
				for _, p := range list.Items {
					do(&p)
				}
			}
		}
	}()
	t.Cleanup(func() { <-done })
}

// report gives each new pod a status, until the test ends.
func (a apiServer) report(t *testing.T, status v1.PodStatus) {
	a.eachPod(t, func(p *v1.Pod) {
		if len(p.Status.Conditions)+len(p.Status.ContainerStatuses) == 0 {
			a.setStatus(p, status)
		}
	})
}

// setStatus may lose a race, and is then tried again.
func (a apiServer) setStatus(p *v1.Pod, status v1.PodStatus) {
	status.QOSClass = p.Status.QOSClass
	p.Status = status
	_, _ = a.admin.pods.UpdateStatus(context.Background(), p, meta.UpdateOptions{})
}

// sandboxIs returns the status of a pod whose door runs.
func sandboxIs(phase v1.PodPhase, state v1.ContainerState) v1.PodStatus {
	return v1.PodStatus{Phase: phase, ContainerStatuses: []v1.ContainerStatus{
		{Name: doorContainer, State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}}, {Name: sandboxContainer, Image: shape.Image, State: state},
	}}
}

var running = sandboxIs(v1.PodRunning, v1.ContainerState{Running: &v1.ContainerStateRunning{}})
