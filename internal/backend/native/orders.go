//go:build linux

package native

import (
	"errors"
	"fmt"
	"os"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/cgroup"
	"github.com/hutch/hutch/internal/link"
)

// orders are what Start tells Enter.
type orders struct {
	Identity identity
	UID, GID int
	// Image means that a Mount is one, and Lasting that its changes must reach the disk.
	Image, Lasting bool `json:",omitempty"`
	Hostname       string
	Mounts         []orderedMount
	Trace          bool `json:",omitempty"`
	// Cgroup is the Dir of a cgroup.Door. Tasks counts its files, which follow the trees.
	Cgroup string
	Tasks  int
	tasks  []*os.File
}

// orderedMount spells paths as bytes, since they need not be UTF-8.
type orderedMount struct {
	Kind           backend.MountKind
	Source, Target []byte
	Writable       bool
	Size           int64  `json:",omitempty"`
	Lower          string `json:",omitempty"`
	// Attached means that the tree follows as a descriptor.
	Attached bool
}

// entry is a mount on its way into the new root.
type entry struct {
	backend.Mount
	tree *os.File
}

// withLayers puts each overlay's Layer before it, as a mount with no Target, so
// that the two are opened and mapped like any other.
func withLayers(mounts []backend.Mount) []backend.Mount {
	var all []backend.Mount
	for _, m := range mounts {
		if m.Kind == backend.Overlay || m.Kind == backend.Image {
			all = append(all, backend.Mount{Kind: backend.Private, Source: m.Layer, Writable: true})
		}
		all = append(all, m)
	}
	return all
}

func sendOrders(to link.Transport, plan backend.Plan, who identity, trees map[int]*os.File, door cgroup.Door) error {
	o := orders{
		Identity: who, UID: plan.User.UID, GID: plan.User.GID, Lasting: plan.Owner.Lasting, Hostname: plan.Hostname,
		Cgroup: door.Dir, Tasks: len(door.Tasks), Trace: plan.Trace != nil,
	}
	var files []*os.File
	for i, m := range plan.Mounts {
		o.Mounts = append(o.Mounts, orderedMount{m.Kind, []byte(m.Source), []byte(m.Target), m.Writable, m.Size, m.Lower, trees[i] != nil})
		if o.Image = o.Image || m.Kind == backend.Image; trees[i] != nil {
			files = append(files, trees[i])
		}
	}
	if err := link.NewChannel(to.Stream).Send(link.TypePlan, o); err != nil {
		return err
	}
	for _, file := range append(files, door.Tasks...) {
		if err := link.SendDescriptor(to.Descriptors, []byte{0}, file); err != nil {
			return err
		}
	}
	return nil
}

func receiveOrders(from link.Transport) (orders, []entry, error) {
	var o orders
	frame, err := link.NewChannel(from.Stream).Receive()
	if err == nil {
		err = frame.Decode(&o)
	}
	if err != nil {
		return o, nil, fmt.Errorf("read the plan: %w", err)
	}
	entries := make([]entry, len(o.Mounts))
	for i, m := range o.Mounts {
		entries[i].Mount = backend.Mount{Kind: m.Kind, Source: string(m.Source), Target: string(m.Target), Writable: m.Writable, Size: m.Size, Lower: m.Lower}
		if !m.Attached {
			continue
		}
		if _, entries[i].tree, err = link.ReceiveDescriptor(from.Descriptors, 1); entries[i].tree == nil {
			return o, nil, errors.Join(fmt.Errorf("%s did not arrive", m.Source), err)
		}
	}
	for range o.Tasks {
		_, file, err := link.ReceiveDescriptor(from.Descriptors, 1)
		if o.tasks = append(o.tasks, file); file == nil {
			return o, nil, errors.Join(errors.New("the cgroup did not arrive"), err)
		}
	}
	return o, entries, nil
}
