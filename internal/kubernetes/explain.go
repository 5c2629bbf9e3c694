package kubernetes

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hutch/hutch/internal/hint"
)

// explain adds a next step to what the API has answered. Admission tells its refusals apart only by their text.
func (c *cluster) explain(err error) error {
	if err == nil || len(hint.Of(err)) > 0 {
		return err
	}
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	refusal := fmt.Errorf("the cluster refused: %w", err)
	switch {
	case errors.As(err, new(*url.Error)), apierrors.IsServiceUnavailable(err), apierrors.IsTooManyRequests(err), apierrors.IsTimeout(err), apierrors.IsServerTimeout(err):
		return hint.Because(hint.Unavailable, fmt.Errorf("the cluster does not answer: %w", err), "try again; `kubectl version` checks the connection")
	case apierrors.IsUnauthorized(err):
		return hint.Wrap(refusal, "renew the credentials that KUBECONFIG names")
	case says("RuntimeClass"):
		return hint.Wrap(refusal, "`kubectl get runtimeclass` lists those that kubernetes.runtime-class can name")
	case says("exceeded quota"):
		return hint.Because(hint.Busy, refusal, "remove a sandbox, ask for lower limits, or raise the ResourceQuota of "+c.Namespace)
	case says("PodSecurity"):
		return hint.Wrap(refusal, "cutting a pod off takes NET_ADMIN: run `kubectl label --overwrite namespace "+c.Namespace+" pod-security.kubernetes.io/enforce=privileged`")
	case apierrors.IsNotFound(err) && says("namespaces"):
		return hint.Wrap(refusal, "apply deploy/, or set kubernetes.namespace")
	case apierrors.IsForbidden(err) && says(" cannot "):
		return hint.Wrap(refusal, "bind hutchd's account to the Role of deploy/ in the namespace "+c.Namespace)
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err):
		return hint.Wrap(refusal, "check the sandbox's limits, and the table [kubernetes] of config.toml")
	}
	return err
}

func containers(p *v1.Pod) []v1.ContainerStatus {
	return slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses)
}

// ended says why a pod will never run again, or "". The sandbox can write that text.
func ended(p *v1.Pod) string {
	if p.Status.Reason != "" && p.Status.Phase == v1.PodFailed {
		return fmt.Sprintf("its pod has ended (%s): %.500s", p.Status.Reason, p.Status.Message)
	}
	var reasons []string
	for _, status := range containers(p) {
		switch end := status.State.Terminated; {
		case end != nil && end.ExitCode != 0:
			reasons = append(reasons, fmt.Sprintf("its container %s has ended (%s, status %d) %.400s", status.Name, end.Reason, end.ExitCode, strings.TrimSpace(end.Message)))
		case end != nil && status.Name != installContainer:
			reasons = append(reasons, "")
		}
	}
	if p.DeletionTimestamp != nil {
		return "its pod was deleted"
	}
	if len(reasons) == 0 && p.Status.Phase != v1.PodFailed && p.Status.Phase != v1.PodSucceeded {
		return ""
	}
	return cmp.Or(strings.TrimSpace(strings.Join(slices.DeleteFunc(reasons, func(why string) bool { return why == "" }), "; ")), "its pod has ended")
}

func runs(p *v1.Pod) bool {
	statuses := p.Status.ContainerStatuses
	return ended(p) == "" && len(statuses) == len(p.Spec.Containers) && !slices.ContainsFunc(statuses, func(s v1.ContainerStatus) bool { return s.State.Running == nil })
}

// hopeless says why a pod that does not run yet is not worth waiting for.
func hopeless(p *v1.Pod) error {
	if why := ended(p); why != "" {
		return hint.Wrap(errors.New(why), "kubernetes.guest-image needs this hutch on its PATH, and both images must be for the node's processor")
	}
	for _, status := range containers(p) {
		switch waiting := cmp.Or(status.State.Waiting, &v1.ContainerStateWaiting{}); waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName":
			err := fmt.Errorf("the cluster cannot pull %s: %.500s", status.Image, cmp.Or(waiting.Message, waiting.Reason))
			if status.Name != sandboxContainer {
				return hint.Wrap(err, "check kubernetes.guest-image, and kubernetes.pull-secret")
			}
			return hint.Because(hint.NotFound, err, "check the image's name; a private one needs kubernetes.pull-secret")
		case "CreateContainerError", "CreateContainerConfigError", "RunContainerError":
			return hint.Wrap(fmt.Errorf("the node cannot start the container %s: %.500s", status.Name, waiting.Message), "`kubectl get events -n "+p.Namespace+"` says more")
		}
	}
	return nil
}

// unschedulable returns the scheduler's complaint, or nil.
func unschedulable(p *v1.Pod) error {
	for _, condition := range p.Status.Conditions {
		if condition.Type == v1.PodScheduled && condition.Status == v1.ConditionFalse {
			return hint.Because(hint.Busy, fmt.Errorf("its pod cannot be scheduled: %.500s", cmp.Or(condition.Message, condition.Reason)),
				"ask for less --memory, --cpus or --disk, or give the cluster room; kubernetes.queue sets how long to wait")
		}
	}
	return nil
}
