// Package pod builds a wall in a Kubernetes cluster: a pod with no network, and a volume for the home and the workspace.
//
// The pod has two containers. The guest is the first process of the image's. The other, the door, cuts the network off
// and holds the link, where no process of the sandbox can see it. hutchd does all that needs the cluster's API.
package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
)

// Backend is kubernetes:IMAGE. It can be opened once it has its Cluster.
type Backend struct {
	// Cluster fails if hutchd cannot be found.
	Cluster func() (Cluster, error)
}

// Enforces all but a kernel of its own: hutch cannot tell what a RuntimeClass stands for.
func (Backend) Enforces() backend.Promises {
	return backend.Promises{Files: true, Network: true, Secrets: true, Limits: true}
}

// Caveats are known only to an opened one.
func (Backend) Caveats(backend.Plan) []string { return nil }

// Start fails: only an opened one can.
func (Backend) Start(context.Context, backend.Plan) (backend.Wall, error) {
	return nil, errors.New("this backend needs an image after a colon")
}

// pinPrefix begins a Pin, which here names where the volume is, so that it is found even if the settings change.
const pinPrefix = "namespace/"

// At returns the Cluster that a sandbox with this Pin is in.
func (c Cluster) At(pin string) Cluster {
	c.Namespace = cmp.Or(strings.TrimPrefix(pin, pinPrefix), c.Namespace)
	return c
}

// imageName only keeps out what no registry could have. The node's runtime parses the rest.
// imageName is compiled when it is needed, since every start of hutch would pay for it.
var imageName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-zA-Z0-9\[][\w.:/@\[\]-]{0,499}$`) })

// Check refuses what no pod could be made from.
func (s Settings) Check(image string) error {
	if !imageName().MatchString(image) {
		return hint.Wrap(fmt.Errorf("%.200q cannot name an image", image), "write it as the cluster would pull it, like kubernetes:docker.io/library/debian:12")
	}
	if s.GuestImage == "" {
		return hint.Wrap(errors.New("kubernetes.guest-image is not set, so a pod would have no hutch"),
			"build deploy/Dockerfile, push it where the cluster can pull, and name it in the table [kubernetes] of config.toml")
	}
	return nil
}

type opened struct {
	Backend
	cluster Cluster
	request backend.Request
}

// Open implements backend.Opener. It asks the cluster nothing.
func (b Backend) Open(_ context.Context, request backend.Request) (backend.Opened, error) {
	cluster, err := b.Cluster()
	if err = cmp.Or(err, cluster.Check(request.Name)); err != nil {
		return nil, err
	}
	return opened{b, cluster.At(request.Pin), request}, nil
}

func (opened) Close() error { return nil }

// Interior has none of the image's settings, which only its node knows. The guest adds its variables.
func (o opened) Interior() backend.Interior {
	return backend.Interior{Pin: pinPrefix + o.cluster.Namespace, RunAs: o.request.User}
}

func (o opened) Caveats(backend.Plan) []string {
	kernel := "the kernel is the node's: the wall does not stop a kernel exploit"
	if o.cluster.RuntimeClass != "" {
		kernel = "the wall is that of the RuntimeClass " + o.cluster.RuntimeClass
	}
	return []string{
		kernel, "sleep and stop delete the pod: only the home and the workspace are kept, and only processes with --restart come back",
		"a pod has no pids limit of its own, so a watcher enforces that one; only the node's podPidsLimit stops a burst",
		"a burst past the memory limit ends the whole pod, unless the node has singleProcessOOMKill",
		"sandboxes cannot start inside this one: turn off an agent's own, and give browsers --no-sandbox",
	}
}

// furnish refuses any mount that a pod does not have by itself.
func furnish(plan backend.Plan) (furnishing, error) {
	f := furnishing{User: plan.User, Hostname: plan.Hostname, Folders: []string{plan.User.Home, Workspace}}
	for _, m := range plan.Mounts {
		switch {
		case m.Kind == backend.Private && slices.Contains(f.Folders, m.Target), m.Kind == backend.Memory && slices.Contains(Temporary, m.Target):
		case m.Kind == backend.GuestFile && slices.Contains(nodeFiles, m.Target):
		case m.Kind == backend.GuestFile:
			f.Links = append(f.Links, link.Symlink{Text: link.GuestDir + "/" + m.Source, At: m.Target})
		case m.Kind == backend.Symlink:
			f.Links = append(f.Links, link.Symlink{Text: m.Source, At: m.Target})
		default:
			return f, hint.Because(hint.Unsupported, fmt.Errorf("put %s in the sandbox: a pod can mount nothing of this machine's", m.Target), "carry files in with `hutch cp`")
		}
	}
	return f, nil
}

const hostsFile, resolverFile = "/etc/hosts", "/etc/resolv.conf"

// nodeFiles are those that the node mounts.
var nodeFiles = []string{hostsFile, resolverFile, "/etc/hostname"}
