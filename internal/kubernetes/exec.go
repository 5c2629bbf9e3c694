package kubernetes

import (
	"context"
	"io"
	"net/http"
	"os"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/hutch/hutch/internal/backend/pod"
)

// check says whether a keeper still has its pod.
func (c *cluster) check(ctx context.Context, ticket pod.Ticket) (pod.Answer, error) {
	p, err := c.pods.Get(ctx, ticket.Pod, meta.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return pod.Answer{Ended: "its pod was deleted"}, nil
	case err != nil:
		return pod.Answer{}, err
	case !holds(ticket, p):
		return pod.Answer{Superseded: true}, nil
	}
	return pod.Answer{Ended: ended(p)}, nil
}

// exec joins a keeper to a pod's door, until either hangs up.
func (c *cluster) exec(ctx context.Context, name string, keeper io.ReadWriter) error {
	address := c.api.RESTClient().Post().Namespace(c.Namespace).Resource("pods").Name(name).SubResource("exec").VersionedParams(&v1.PodExecOptions{
		Container: doorContainer, Command: []string{pod.Program, pod.Entry, pod.RoleAttach}, Stdin: true, Stdout: true, Stderr: true,
	}, scheme.ParameterCodec).URL()
	// The client's own limit on a request is no limit on a stream.
	query := address.Query()
	query.Del("timeout")
	address.RawQuery = query.Encode()
	newer, err := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, address.String())
	if err != nil {
		return err
	}
	older, err := remotecommand.NewSPDYExecutor(c.config, http.MethodPost, address)
	if err != nil {
		return err
	}
	either, err := remotecommand.NewFallbackExecutor(newer, older, func(err error) bool { return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err) })
	if err != nil {
		return err
	}
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	return either.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: lastRead{keeper, hangUp}, Stdout: keeper, Stderr: os.Stderr})
}

// lastRead ends the stream with its keeper, even if the node does not answer.
type lastRead struct {
	io.Reader
	then func()
}

func (r lastRead) Read(into []byte) (int, error) {
	n, err := r.Reader.Read(into)
	if err != nil {
		r.then()
	}
	return n, err
}
