// Package kubernetes makes and deletes the pods and volumes of the backend kubernetes:IMAGE. Only hutchd links it.
//
// A sandbox is its volume's claim, found by a label. Its pod has the claim's name, so there is never more than one.
// Every change of hands is an update or a deletion that names the version it has seen.
package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/hutch/hutch/internal/backend/pod"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
)

// requestTimeout bounds each but an exec stream.
const requestTimeout = 20 * time.Second

// cluster is one namespace.
type cluster struct {
	pod.Settings
	config *rest.Config
	api    *core.CoreV1Client
	pods   core.PodInterface
	claims core.PersistentVolumeClaimInterface
}

// connect finds the cluster as kubectl does, and asks it nothing.
func connect(settings pod.Settings) (*cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("none is configured")
	}
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("find the cluster: %w", err), "set KUBECONFIG, or run hutchd in a pod with the account of deploy/")
	}
	config.UserAgent, config.QPS, config.Burst, config.WarningHandler = "hutchd", 50, 100, rest.NoWarnings{}
	timed := rest.CopyConfig(config)
	timed.Timeout = requestTimeout
	api, err := core.NewForConfig(timed)
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("find the cluster: %w", err), "`kubectl config view` shows what is configured")
	}
	return &cluster{settings, config, api, api.Pods(settings.Namespace), api.PersistentVolumeClaims(settings.Namespace)}, nil
}

type stdio struct {
	io.ReadCloser
	io.Writer
}

// Clerk is hutchd's command pod.ClerkEntry.
func Clerk() error {
	// A terminal's signals are for the sandbox's command.
	signal.Ignore(os.Interrupt, syscall.SIGHUP, syscall.SIGQUIT)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	return serve(ctx, stdio{os.Stdin, os.Stdout})
}

func serve(ctx context.Context, keeper io.ReadWriteCloser) error {
	var order pod.Order
	channel := link.NewChannel(keeper)
	if err := channel.ReceiveInto(&order); err != nil {
		return fmt.Errorf("read the order: %w", err)
	}
	ctx, callOff := context.WithCancel(ctx)
	defer callOff()
	if order.Verb != pod.Attach {
		go func() {
			_, _ = io.Copy(io.Discard, keeper)
			callOff()
		}()
	}
	c, err := connect(order.Settings)
	var answer pod.Answer
	if err == nil {
		answer, err = c.obey(ctx, order)
	}
	if err != nil {
		answer = pod.Failed(err)
	}
	if sendErr := pod.Send(channel, answer); sendErr != nil || err != nil || order.Verb != pod.Attach || answer.Superseded || answer.Ended != "" {
		return sendErr
	}
	return c.exec(ctx, order.Ticket.Pod, keeper)
}

func (c *cluster) obey(ctx context.Context, order pod.Order) (answer pod.Answer, err error) {
	switch {
	case order.Version != link.Version:
		err = hint.Wrap(errors.New("hutch and hutchd are of different versions"), "install the two from one build")
	case order.Verb == pod.Start:
		answer, err = c.start(ctx, order)
	case order.Verb == pod.Attach:
		answer, err = c.check(ctx, order.Ticket)
	case order.Verb == pod.Stop && order.Ticket.Pod != "":
		err = c.release(ctx, order.Ticket)
	case order.Verb == pod.Stop, order.Verb == pod.Remove:
		err = c.clear(ctx, order.Key, order.Verb == pod.Remove)
	default:
		err = fmt.Errorf("there is no order %.40q", order.Verb)
	}
	return answer, c.explain(err)
}

// ignoreAbsent is for a deletion, which another may have done.
func ignoreAbsent(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
