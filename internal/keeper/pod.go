package keeper

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/archive"
	"github.com/hutch/hutch/internal/backend/pod"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

const podKind = "kubernetes"

// Nothing of a pod follows from the keeper's machine, which the next keeper may not share.
const podAccount = "user"

var podLimits = policy.Limits{CPUs: 2, Memory: 2 << 30, Disk: 10 << 30, Pids: 4096}

// podKey is Store.OwnerKey without the state folder.
func podKey(name string, created time.Time) string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Append(nil, name, "\x00", created.UnixNano())))
}

// OutlivesMachine reports whether a backend's sandboxes are elsewhere, so that a keeper on any machine can take one over.
func OutlivesMachine(backend string) bool { return strings.HasPrefix(backend, podKind+":") }

func (p *plan) inPod() bool { return OutlivesMachine(p.backendName) }

func (h Host) podSettings() (pod.Settings, error) {
	settings, err := config.Load(h.ConfigFile())
	set := settings.Kubernetes
	return pod.Settings{
		Namespace: set.Namespace, GuestImage: set.GuestImage, StorageClass: set.StorageClass, RuntimeClass: set.RuntimeClass, PullSecret: set.PullSecret,
		Warm: set.Warm, Reserve: set.Reserve, Queue: set.Queue.Duration, Patience: set.Patience.Duration,
	}, err
}

func (h Host) cluster() (c pod.Cluster, err error) {
	written, writtenErr := h.Store.Written()
	if c.Settings, err = h.podSettings(); err != nil || writtenErr != nil {
		return c, cmp.Or(err, writtenErr)
	}
	for _, path := range filepath.SplitList(os.Getenv("KUBECONFIG")) {
		// It can name a program to run.
		if found, _ := hostpath.Real(path); path != "" && (!filepath.IsAbs(path) || hostpath.WithinAny(found, written)) {
			return c, hint.Wrap(fmt.Errorf("KUBECONFIG names %.200s, which is relative, or where a sandbox could write", path), "move it out of the project, and give its whole path")
		}
	}
	self, _ := filepath.EvalSymlinks(h.Program)
	for _, path := range []string{os.Getenv(pod.ClerkVariable), filepath.Join(filepath.Dir(self), "hutchd"), h.FindProgram("hutchd")} {
		if c.Clerk, err = exec.LookPath(path); err == nil && filepath.IsAbs(c.Clerk) {
			return c, nil
		}
	}
	return c, hint.Because(hint.Unsupported, errors.New("the kubernetes backend needs hutchd, which is not beside hutch or on PATH"), "install it from the same build, or set "+pod.ClerkVariable)
}

// UsualPod returns what a lasting sandbox with this policy would ask for. Its Image is "" on any other backend.
func (h Host) UsualPod(asked policy.Policy) (settings pod.Settings, shape pod.Shape, err error) {
	under, err := h.readLayers(policy.Policy{Workspace: string(policy.Private)})
	merged := config.Merge(under.with(asked))
	if settings, _ = h.podSettings(); err != nil || !OutlivesMachine(merged.Backend) {
		return settings, shape, err
	}
	limits, err := merged.Limits(podLimits)
	shape = pod.Shape{
		Image: strings.TrimPrefix(merged.Backend, podKind+":"), Hostname: hostname, Home: madeHome(cmp.Or(merged.Account, podAccount)),
		CPUs: limits.CPUs, Memory: limits.Memory, Disk: limits.Disk,
	}
	return settings, shape, cmp.Or(err, settings.Check(shape.Image))
}

// StopPod deletes a lasting sandbox's pod, if it has one, and with remove its volume too. No keeper may be running.
func (h Host) StopPod(ctx context.Context, spec store.Spec, remove bool) error {
	if !OutlivesMachine(spec.Policy.Backend) {
		return nil
	}
	c, err := h.cluster()
	if c = c.At(spec.Pins[podKind]); err != nil {
		return err
	}
	if remove {
		return c.Remove(ctx, podKey(spec.Name, spec.Created))
	}
	return c.Stop(ctx, podKey(spec.Name, spec.Created))
}

// carrySeeds moves what has been planted in the private home to the pod's, where the keeper cannot write.
func (s *sandbox) carrySeeds() error {
	home := filepath.Join(s.plan.ownDir, "home")
	if entries, err := os.ReadDir(home); len(entries) == 0 {
		return err
	}
	channel, err := s.link.Open(link.TypeUnpack, link.Unpack{To: s.plan.user.insideHome(), Name: "."})
	if err != nil {
		return err
	}
	defer channel.Close()
	_ = channel.Conn().SetDeadline(time.Now().Add(startTimeout))
	_ = channel.Reply(archive.Pack(channel.Writer(link.TypeInput), home)) // the guest's answer says what went wrong
	if err := channel.AwaitReply(); err != nil {
		return err
	}
	return cmp.Or(os.RemoveAll(home), os.Mkdir(home, 0o700))
}
