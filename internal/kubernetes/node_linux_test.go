package kubernetes

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/hutch/hutch/internal/testkit"
)

// node stands in for a kubelet, which needs a machine of its own. It runs a pod's containers in Docker, and serves exec.
type node struct {
	apiServer
	t      *testing.T
	docker testkit.Engine
	// image stands for every image. programs are the flags that put hutch and the probe in it.
	image    string
	programs []string
	// started has the pods' names, by UID.
	started map[string]string
	volumes []string
}

func (a apiServer) startNode(t *testing.T) {
	t.Setenv("SANDBOX_CLI", "docker")
	n := &node{apiServer: a, t: t, docker: testkit.RequireEngine(t), started: map[string]string{}}
	n.image = n.docker.Load()
	n.programs = []string{"--volume=" + testkit.Hutch(t) + ":/bin/hutch:ro", "--volume=" + testkit.Build(t, "internal/backendtest/probe", false) + ":/probe:ro"}
	kubelet := httptest.NewTLSServer(http.HandlerFunc(n.serveExec))
	t.Cleanup(kubelet.Close)
	_, err := a.admin.api.Nodes().Create(t.Context(), &v1.Node{ObjectMeta: meta.ObjectMeta{Name: "node"}, Status: v1.NodeStatus{
		Addresses:       []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "127.0.0.1"}},
		DaemonEndpoints: v1.NodeDaemonEndpoints{KubeletEndpoint: v1.DaemonEndpoint{Port: int32(kubelet.Listener.Addr().(*net.TCPAddr).Port)}},
	}}, meta.CreateOptions{})
	testkit.Check(t, err)
	t.Cleanup(func() {
		for _, name := range n.started {
			n.stop(name)
		}
		_ = n.command(append([]string{"volume", "rm", "--force"}, n.volumes...)...).Run()
	})
	a.eachPod(t, n.sync)
}

func (n *node) command(args ...string) *exec.Cmd {
	command := exec.Command(n.docker.Program, args...)
	command.Env = n.docker.Env
	return command
}

func (n *node) stop(name string) {
	_ = n.command("rm", "--force", name+"-"+sandboxContainer, name+"-"+doorContainer).Run()
}

func (n *node) sync(p *v1.Pod) {
	switch ctx := context.Background(); {
	case p.Spec.NodeName == "":
		_ = n.admin.pods.Bind(ctx, &v1.Binding{ObjectMeta: meta.ObjectMeta{Name: p.Name}, Target: v1.ObjectReference{Name: "node"}}, meta.CreateOptions{})
	case p.DeletionTimestamp != nil:
		n.stop(p.Name)
		_ = n.admin.pods.Delete(ctx, p.Name, meta.DeleteOptions{GracePeriodSeconds: new(int64(0))})
	case n.started[string(p.UID)] == "":
		n.started[string(p.UID)] = p.Name
		for _, c := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
			if out, err := n.command(n.arguments(p, c)...).CombinedOutput(); err != nil {
				n.t.Errorf("start %s: %v: %s", c.Name, err, out)
			}
		}
	case !runs(p):
		n.setStatus(p, running)
	}
}

func (n *node) arguments(p *v1.Pod, c v1.Container) []string {
	args := append([]string{"run", "--name=" + p.Name + "-" + c.Name, "--cap-drop=ALL", "--security-opt=no-new-privileges", fmt.Sprint("--read-only=", c.SecurityContext.ReadOnlyRootFilesystem != nil)}, n.programs...)
	switch sysctl := p.Spec.SecurityContext.Sysctls[0]; c.Name {
	case installContainer:
		args = append(args, "--rm", "--network=none")
	case doorContainer:
		args = append(args, "--detach", "--network=none", "--sysctl="+sysctl.Name+"="+sysctl.Value)
	default:
		args = append(args, "--detach", "--network=container:"+p.Name+"-"+doorContainer)
	}
	for _, capability := range c.SecurityContext.Capabilities.Add {
		args = append(args, "--cap-add="+string(capability))
	}
	for _, m := range c.VolumeMounts {
		source := p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v v1.Volume) bool { return v.Name == m.Name })]
		name := string(p.UID) + m.Name + m.SubPath
		if source.PersistentVolumeClaim != nil {
			name = source.PersistentVolumeClaim.ClaimName + m.SubPath
		} else if source.EmptyDir.Medium == v1.StorageMediumMemory {
			args = append(args, "--tmpfs="+m.MountPath+":exec,mode=777")
			continue
		}
		n.volumes = append(n.volumes, name)
		args = append(args, "--volume="+name+":"+m.MountPath+map[bool]string{true: ":ro"}[m.ReadOnly])
	}
	args = append(args, n.image)
	for _, word := range c.Command {
		args = append(args, strings.ReplaceAll(word, "$(POD_UID)", string(p.UID)))
	}
	return args
}

// serveExec answers /exec/NAMESPACE/POD/CONTAINER.
func (n *node) serveExec(w http.ResponseWriter, r *http.Request) {
	if _, err := httpstream.Handshake(r, w, []string{"v4.channel.k8s.io"}); err != nil {
		return
	}
	arrived, streams := make(chan httpstream.Stream, 4), map[string]httpstream.Stream{}
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			arrived <- stream
		}()
		return nil
	})
	defer conn.Close()
	for range cap(arrived) {
		stream := <-arrived
		streams[stream.Headers().Get(v1.StreamType)] = stream
	}
	parts := strings.Split(r.URL.Path, "/")
	command := n.command(append([]string{"exec", "--interactive", parts[3] + "-" + parts[4]}, r.URL.Query()["command"]...)...)
	command.Stdout, command.Stderr = streams[v1.StreamTypeStdout], streams[v1.StreamTypeStderr]
	stdin, _ := command.StdinPipe()
	go func() {
		defer stdin.Close()
		_, _ = io.Copy(stdin, streams[v1.StreamTypeStdin])
	}()
	_ = command.Run() // the keeper sees only that the stream ends
}
