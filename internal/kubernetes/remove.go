package kubernetes

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/hutch/hutch/internal/backend/pod"
)

// ifUnchanged makes a deletion fail if another has touched the object since it was read.
func ifUnchanged(object meta.ObjectMeta) meta.DeleteOptions {
	return meta.DeleteOptions{Preconditions: &meta.Preconditions{UID: &object.UID, ResourceVersion: &object.ResourceVersion}}
}

func isLeaving(claim v1.PersistentVolumeClaim) bool { return claim.DeletionTimestamp != nil }

func (c *cluster) claimsWith(ctx context.Context, selector string) ([]v1.PersistentVolumeClaim, error) {
	list, err := c.claims.List(ctx, meta.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

func holds(ticket pod.Ticket, p *v1.Pod) bool {
	return string(p.UID) == ticket.UID && turnOf(p) == ticket.Turn
}

// release deletes a pod, unless it has passed to another keeper.
func (c *cluster) release(ctx context.Context, ticket pod.Ticket) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		p, err := c.pods.Get(ctx, ticket.Pod, meta.GetOptions{})
		if err == nil && holds(ticket, p) {
			err = c.pods.Delete(ctx, p.Name, ifUnchanged(p.ObjectMeta))
		}
		return ignoreAbsent(err)
	})
}

// clear deletes a lasting sandbox's pod, and perhaps its volume. It can be repeated.
func (c *cluster) clear(ctx context.Context, key string, volumeToo bool) error {
	if key == "" {
		return errors.New("no sandbox is named")
	}
	claims, err := c.claimsWith(ctx, labelKey+"="+key)
	for _, claim := range claims {
		// The pod first, since only the claim leads to it.
		if err := ignoreAbsent(c.pods.Delete(ctx, claim.Name, meta.DeleteOptions{})); err != nil {
			return err
		}
		if volumeToo {
			err = errors.Join(err, ignoreAbsent(c.claims.Delete(ctx, claim.Name, meta.DeleteOptions{})))
		}
	}
	return err
}

// keepEnded is how long a run's keeper has to read why its pod ended.
const keepEnded = time.Minute

// sweepRuns deletes the pods of runs that have ended by themselves, as they do when their keeper is killed.
// Nothing is lost with them. Whatever fails is left to the next run.
func (c *cluster) sweepRuns(ctx context.Context, now time.Time) {
	list, err := c.pods.List(ctx, meta.ListOptions{LabelSelector: labelRun, FieldSelector: "status.phase!=Running,status.phase!=Pending", Limit: 20})
	if err != nil {
		return
	}
	for _, p := range list.Items {
		last := p.CreationTimestamp.Time
		for _, status := range containers(&p) {
			if end := status.State.Terminated; end != nil && end.FinishedAt.After(last) {
				last = end.FinishedAt.Time
			}
		}
		if ended(&p) != "" && now.Sub(last) > keepEnded {
			_ = c.pods.Delete(ctx, p.Name, ifUnchanged(p.ObjectMeta))
		}
	}
}
