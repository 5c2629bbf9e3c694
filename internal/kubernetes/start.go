package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/hutch/hutch/internal/backend/pod"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
)

// starting is one Start, with what it would have to undo.
type starting struct {
	*cluster
	pod.Order
	// name is that of the claim and the pod.
	name string
	// ownsClaim and ownsPod are set before the request, whose answer may be lost.
	ownsClaim, ownsPod bool
	ticket             pod.Ticket
	// blocked means that an earlier pod has yet to go.
	blocked bool
}

func (c *cluster) start(ctx context.Context, order pod.Order) (pod.Answer, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.Patience, hint.Because(hint.Busy, fmt.Errorf("its pod did not start within %v", c.Patience),
		"`kubectl get events -n "+c.Namespace+"` says why; kubernetes.patience sets how long to wait"))
	defer cancel()
	s := &starting{cluster: c, Order: order, name: "hutch-" + order.Key}
	adopted, err := s.run(ctx)
	if err == nil {
		return pod.Answer{Ticket: s.ticket, Adopted: adopted}, nil
	}
	if err = c.explain(cmp.Or(context.Cause(ctx), err)); s.blocked && ctx.Err() != nil {
		err = hint.Because(hint.Busy, errors.New("its last pod is still being deleted"),
			fmt.Sprintf("try again; if that pod's node is down or stuck, run `kubectl delete pod --force -n %s %s`", c.Namespace, s.name))
	}
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	if undoErr := s.undo(ctx); undoErr != nil && s.ticket.Pod != "" {
		err = hint.Wrap(err, fmt.Sprintf("%s/%s could not be removed: %v", c.Namespace, s.name, undoErr))
	}
	return pod.Answer{}, err
}

func (s *starting) undo(ctx context.Context) (err error) {
	if s.ownsClaim {
		return s.clear(ctx, s.Key, true)
	}
	if s.ticket.Pod != "" && s.ownsPod {
		return s.release(ctx, s.ticket)
	}
	if s.ownsPod {
		return ignoreAbsent(s.pods.Delete(ctx, s.name, meta.DeleteOptions{}))
	}
	return nil
}

func (s *starting) run(ctx context.Context) (adopted bool, err error) {
	if !s.Lasting {
		s.sweepRuns(ctx, time.Now())
	} else if err := s.findClaim(ctx); err != nil {
		return false, err
	}
	if err := retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		adopted, err = s.takePod(ctx)
		return err
	}); err != nil || adopted {
		return adopted, err
	}
	return false, s.await(ctx)
}

// findClaim takes one from the pool, or makes one, only for a sandbox that has never started.
func (s *starting) findClaim(ctx context.Context) error {
	found, err := s.claimsWith(ctx, labelKey+"="+s.Key)
	if err != nil {
		return err
	}
	if found = slices.DeleteFunc(found, isLeaving); len(found) > 0 {
		s.name = found[0].Name
		return s.grow(ctx, &found[0])
	}
	if s.Known {
		return hint.Wrap(fmt.Errorf("its volume is not in the namespace %s of the cluster at %s", s.Namespace, s.config.Host),
			"check that KUBECONFIG names the cluster that it was made in; if the volume is lost, `hutch rm "+hint.ShellWord(s.Name)+"` frees the name")
	}
	s.ownsClaim = true
	if name, err := s.takeWarm(ctx, s.Order); name != "" || err != nil {
		s.name = name
		return err
	}
	claim := s.newClaim(named(s.name, labelKey, s.Key), s.Shape)
	assign(&claim.ObjectMeta, s.Order)
	_, err = s.claims.Create(ctx, claim, meta.CreateOptions{})
	s.ownsClaim = !apierrors.IsAlreadyExists(err)
	return err
}

func (s *starting) grow(ctx context.Context, claim *v1.PersistentVolumeClaim) error {
	if max(claim.Spec.Resources.Requests.Storage().Value(), claim.Status.Capacity.Storage().Value()) >= s.Shape.Disk {
		return nil
	}
	claim.Spec.Resources.Requests[v1.ResourceStorage] = *size(s.Shape.Disk)
	_, err := s.claims.Update(ctx, claim, meta.UpdateOptions{})
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return hint.Wrap(fmt.Errorf("grow its volume: %w", err), "that takes a storage class with allowVolumeExpansion; otherwise keep --disk as it was")
	}
	return err
}

// takePod adopts the one that the Order names, or takes one that has had no keeper. Any other is replaced.
func (s *starting) takePod(ctx context.Context) (adopted bool, err error) {
	for wait := firstLook; ; wait = min(2*wait, lastLook) {
		p, err := s.pods.Get(ctx, s.name, meta.GetOptions{})
		if apierrors.IsNotFound(err) {
			s.blocked = false
			return false, s.makePod(ctx)
		} else if err != nil {
			return false, err
		}
		usable := ended(p) == "" && p.Annotations[noteVersion] == strconv.Itoa(link.Version)
		adopted = usable && string(p.UID) == s.Ticket.UID
		if adopted || usable && turnOf(p) == 0 && p.Labels[labelWarm] == s.stamp(s.Shape) {
			s.ownsPod = !adopted
			return adopted, s.takeTurn(p, func() (*v1.Pod, error) { return s.pods.Update(ctx, p, meta.UpdateOptions{}) })
		}
		if s.blocked = true; p.DeletionTimestamp == nil {
			if err := ignoreAbsent(s.pods.Delete(ctx, s.name, ifUnchanged(p.ObjectMeta))); err != nil {
				return false, err
			}
		}
		if !pause(ctx, wait) {
			return false, ctx.Err()
		}
	}
}

func (s *starting) makePod(ctx context.Context) error {
	p := s.newPod(named(s.name, labelKey, s.Key), s.Shape, s.Lasting)
	if s.ownsPod = true; !s.Lasting {
		p.Labels[labelRun] = "true"
	}
	err := s.takeTurn(p, func() (*v1.Pod, error) { return s.pods.Create(ctx, p, meta.CreateOptions{}) })
	if apierrors.IsAlreadyExists(err) {
		s.ownsPod = false
		return hint.Because(hint.Running, errors.New("another keeper is starting it"), "try again in a moment")
	}
	return err
}

// takeTurn makes this keeper the pod's latest, if store succeeds.
func (s *starting) takeTurn(p *v1.Pod, store func() (*v1.Pod, error)) error {
	turn := turnOf(p) + 1
	assign(&p.ObjectMeta, s.Order)
	p.Annotations[noteTurn] = strconv.FormatInt(turn, 10)
	stored, err := store()
	if err == nil {
		s.ticket = pod.Ticket{Pod: stored.Name, UID: string(stored.UID), Turn: turn}
	}
	return err
}

func turnOf(p *v1.Pod) int64 {
	turn, _ := strconv.ParseInt(p.Annotations[noteTurn], 10, 64)
	return turn
}

// The wait between two looks at a pod doubles from firstLook.
const firstLook, lastLook = 50 * time.Millisecond, 500 * time.Millisecond

// await gives the cluster some time to find room, since it may be binding a volume or adding a node.
func (s *starting) await(ctx context.Context) error {
	for began, wait := time.Now(), firstLook; ; wait = min(2*wait, lastLook) {
		p, err := s.pods.Get(ctx, s.name, meta.GetOptions{})
		switch {
		case apierrors.IsNotFound(err) || err == nil && string(p.UID) != s.ticket.UID:
			return hint.Wrap(errors.New("its pod was deleted as it started"), "try again")
		case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
			return err
		case err != nil: // the API may be back in time
		case runs(p):
			return nil
		case s.Known && hint.Is(hopeless(p), hint.NotFound):
			// Its image has been pulled before, and the sandbox is not gone.
			if time.Since(began) >= min(s.Queue, s.Patience*9/10) {
				return hint.Because(hint.Unavailable, errors.New(hopeless(p).Error()), "try again when the registry has the image; the sandbox's files are kept")
			}
		case hopeless(p) != nil:
			return hopeless(p)
		case unschedulable(p) != nil && time.Since(began) >= min(s.Queue, s.Patience*9/10):
			return unschedulable(p)
		}
		if !pause(ctx, wait) {
			return ctx.Err()
		}
	}
}

// pause reports whether ctx is still going after a while.
func pause(ctx context.Context, span time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(span):
		return true
	}
}
