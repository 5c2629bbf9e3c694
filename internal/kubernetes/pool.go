package kubernetes

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hutch/hutch/internal/backend/pod"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
)

const (
	// The pool is looked at less often while it fails, or is not wanted.
	tendEvery, tendSeldom = 5 * time.Second, time.Minute
	// staleAfter spares those of another stamp for a while: during an upgrade, another replica still wants them.
	staleAfter = 10 * time.Minute
	// podGrace is how long another replica has to give a new claim its pod.
	podGrace = time.Minute
)

// KeepWarm keeps kubernetes.warm pods ready for sandboxes that have just this policy's image and limits, until ctx ends.
// Any number of replicas may call it. The pool outlasts them.
func KeepWarm(ctx context.Context, host keeper.Host, usual policy.Policy, log *slog.Logger) {
	var c *cluster
	for wait := time.Duration(0); pause(ctx, wait); {
		settings, shape, err := host.UsualPod(usual)
		if wait = tendSeldom; err == nil && shape.Image == "" {
			continue
		}
		if err == nil && (c == nil || c.Settings != settings) {
			c, err = connect(settings)
		}
		if err == nil {
			err = c.explain(c.tend(ctx, shape))
		}
		if err == nil && settings.Warm > 0 {
			wait = tendEvery
		} else if err != nil && settings.Warm > 0 && ctx.Err() == nil {
			log.Warn("the warm pool is not full", "error", err, "hints", hint.Of(err))
		}
	}
}

// pool returns its claims, the oldest first, and its pods by name.
func (c *cluster) pool(ctx context.Context) ([]v1.PersistentVolumeClaim, map[string]*v1.Pod, error) {
	list, err := c.pods.List(ctx, meta.ListOptions{LabelSelector: labelWarm})
	if err != nil {
		return nil, nil, err
	}
	pods := map[string]*v1.Pod{}
	for _, p := range list.Items {
		pods[p.Name] = &p
	}
	claims, err := c.claimsWith(ctx, labelWarm)
	slices.SortFunc(claims, func(a, b v1.PersistentVolumeClaim) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return claims, pods, err
}

// takeWarm returns the name of a claim that is now the sandbox's, or "". Of two that want the same one, only one's update succeeds.
func (c *cluster) takeWarm(ctx context.Context, order pod.Order) (string, error) {
	if c.Warm == 0 {
		return "", nil
	}
	claims, pods, err := c.pool(ctx)
	stamp := c.stamp(order.Shape)
	for _, claim := range claims {
		if p := pods[claim.Name]; claim.Labels[labelWarm] != stamp || isLeaving(claim) || p == nil || !runs(p) {
			continue
		}
		assign(&claim.ObjectMeta, order)
		if _, err := c.claims.Update(ctx, &claim, meta.UpdateOptions{}); !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return claim.Name, err
		}
	}
	return "", err
}

// tend may overfill the pool together with another replica. Both then choose the same ones to delete.
func (c *cluster) tend(ctx context.Context, shape pod.Shape) error {
	claims, pods, err := c.pool(ctx)
	if err != nil {
		return err
	}
	stamp, kept := c.stamp(shape), 0
	var trouble error
	for _, claim := range claims {
		p, age := pods[claim.Name], time.Since(claim.CreationTimestamp.Time)
		delete(pods, claim.Name)
		fits := claim.Labels[labelWarm] == stamp
		switch {
		case !fits && age < staleAfter && c.Warm > 0:
			continue
		case !fits, isLeaving(claim), kept >= c.Warm, p == nil && age > podGrace:
		case p != nil && !runs(p) && (ended(p) != "" || age > c.Patience):
			trouble = cmp.Or(hopeless(p), unschedulable(p))
		default:
			kept++
			continue
		}
		err = errors.Join(err, c.discard(ctx, claim))
	}
	for _, p := range pods {
		err = errors.Join(err, c.dropOrphan(ctx, p))
	}
	for ; kept < c.Warm && err == nil; kept++ {
		err = c.addWarm(ctx, shape, stamp)
	}
	return errors.Join(err, trouble)
}

// discard deletes the claim first, which fails if a sandbox has taken it meanwhile.
func (c *cluster) discard(ctx context.Context, claim v1.PersistentVolumeClaim) error {
	err := c.claims.Delete(ctx, claim.Name, ifUnchanged(claim.ObjectMeta))
	if err == nil {
		err = c.pods.Delete(ctx, claim.Name, meta.DeleteOptions{})
	}
	if apierrors.IsConflict(err) {
		return nil
	}
	return ignoreAbsent(err)
}

// dropOrphan is for a warm pod whose claim is not in the pool: either a sandbox is taking it, or a discard was cut short.
func (c *cluster) dropOrphan(ctx context.Context, p *v1.Pod) error {
	_, err := c.claims.Get(ctx, p.Name, meta.GetOptions{})
	if apierrors.IsNotFound(err) && p.DeletionTimestamp == nil {
		err = c.pods.Delete(ctx, p.Name, meta.DeleteOptions{Preconditions: &meta.Preconditions{UID: &p.UID}})
	}
	return ignoreAbsent(err)
}

func (c *cluster) addWarm(ctx context.Context, shape pod.Shape, stamp string) error {
	name := "hutch-warm-" + strings.ToLower(rand.Text()[:16])
	claim, err := c.claims.Create(ctx, c.newClaim(named(name, labelWarm, stamp), shape), meta.CreateOptions{})
	if err != nil {
		return err
	}
	if _, err = c.pods.Create(ctx, c.newPod(named(name, labelWarm, stamp), shape, true), meta.CreateOptions{}); err != nil {
		_ = c.discard(ctx, *claim) // or else a later look will
	}
	return err
}
