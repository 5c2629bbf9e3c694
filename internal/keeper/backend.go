package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/backend/appcontainer"
	"github.com/hutch/hutch/internal/backend/container"
	"github.com/hutch/hutch/internal/backend/pod"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

// The kinds of backend that have a container: one that hutch manages, and one of the user's own.
const (
	managedKind = "image"
	visitedKind = "container"
)

// UsesEngine reports whether a backend's wall is built by a process that cannot see the keeper's own mounts.
func UsesEngine(name string) bool { return strings.HasPrefix(name, managedKind+":") || Visits(name) }

// Visits reports whether a backend is a container of the user's own.
func Visits(name string) bool { return strings.HasPrefix(name, visitedKind+":") }

func (p *plan) chooseBackend() error {
	name, notice, err := p.host.backendFor(p.policy)
	if err != nil {
		return err
	} else if notice != "" {
		p.notices = append(p.notices, notice)
	}
	known := "the backends are " + strings.Join(p.host.Local, ", ") + ", image:IMAGE, container:NAME, qemu:IMAGE, firecracker:IMAGE, " +
		"firecracker:VM-ID:HOST-PATH, microsandbox:IMAGE, gondolin:default, kubernetes:IMAGE and host"
	if p.host.Backends["native"] != nil {
		known = strings.Replace(known, "native", "native, native:IMAGE", 1)
	}
	kind, argument, hasArgument := strings.Cut(name, ":")
	if kind == "docker" || kind == "podman" {
		return hint.Wrap(fmt.Errorf("%.200q could mean a container or an image", name), "container:NAME is for a container that is running, and image:IMAGE for a new one")
	}
	p.backendName, p.backend = name, p.host.Backends[kind]
	if _, opens := p.backend.(backend.Opener); p.backend == nil || hasArgument && !opens {
		return hint.Wrap(fmt.Errorf("there is no backend %.200q", name), known)
	}
	if p.argument = argument; argument == "" && (hasArgument || kind == managedKind || kind == visitedKind || kind == podKind || p.inMachine()) {
		return hint.Wrap(fmt.Errorf("the backend %s needs a name after a colon", kind), known)
	}
	p.traits = p.host.Traits(name)
	promises, asked := p.backend.Enforces(), p.policy
	if p.walled, p.gated = promises.Files, promises.Secrets; asked.Isolation == "max" && !promises.OwnKernel {
		return p.refuseSharedKernel()
	}
	mounts := promises.Files && !p.inPod()
	for _, ask := range []struct {
		flag       string
		made, kept bool
	}{
		{"--workspace " + asked.Workspace, asked.Workspace != "" && asked.Workspace != string(policy.Live), promises.Files},
		{"--workspace " + asked.Workspace, asked.Workspace != "" && asked.Workspace != string(policy.Private), !p.inPod()},
		{"--checkpoint", asked.Checkpoint, mounts},
		{"--ro", len(asked.ReadOnly) > 0, mounts},
		{"--rw", len(asked.ReadWrite) > 0, mounts},
		{"--hide", len(asked.Hide) > 0, promises.Files},
		{"--net " + asked.Net, asked.Net != "" && asked.Net != string(policy.NetOpen), promises.Network},
		{"--allow", len(asked.Allow) > 0, promises.Network},
		{"--deny", len(asked.Deny) > 0, promises.Network},
		{"--no-presets", asked.NoPresets, promises.Network},
		{"--route", len(asked.Routes) > 0, promises.Secrets},
		{"--ca", len(asked.CAs) > 0, promises.Secrets},
		{"-p", len(asked.Publish) > 0, promises.Network && (p.traits == nil || !p.traits.NoServers)},
		{"--secret", len(asked.Secrets) > 0, promises.Secrets},
		{"--reveal", len(asked.Reveal) > 0, promises.Secrets},
		{"--push", len(asked.Push) > 0, promises.Network},
		{"--github", asked.GitHub != "", promises.Network},
		{"--inspect", asked.Inspect, promises.Network},
		{"--trace", asked.Trace, mounts && p.traits == nil},
		{"--login", asked.Login == "host", promises.Network},
		{"--service", len(asked.Services) > 0, promises.Network && p.traits == nil && !p.inPod()},
		{"--user", asked.User != "", promises.Secrets && p.traits == nil},
		{"a limit on each process", asked.CPUTime+asked.AddressSpace+asked.OpenFiles+asked.FileSize != "", runtime.GOOS != "windows"},
		{"a limit", asked.CPUs+asked.Memory+asked.Disk+asked.Pids != "", promises.Limits},
	} {
		if ask.made && !ask.kept {
			return hint.Wrap(fmt.Errorf("the %s backend cannot enforce %s", name, ask.flag), "drop that flag or its key in the policy's file, or use another --backend")
		}
	}
	if asked.Runtime != "" && kind != managedKind {
		return hint.Wrap(fmt.Errorf("the %s backend has no --runtime", name), "drop that flag, or use --backend image:IMAGE")
	}
	return nil
}

// openBackend finds the image or the container, if the backend names one, and makes the user who they are there.
func (p *plan) openBackend(ctx context.Context, notify func(string)) error {
	if p.argument == "" {
		return p.user.become(p.policy.User)
	}
	if p.inPod() {
		p.backend = pod.Backend{Cluster: p.host.cluster}
	}
	catalog, err := p.host.Catalog(notify)
	machines, machinesErr := p.host.Machines()
	if err = cmp.Or(err, machinesErr); err != nil {
		return err
	}
	opened, err := p.backend.(backend.Opener).Open(ctx, backend.Request{
		Wanted: backend.Wanted{Name: p.argument, Pin: p.pins[p.pinName()], Fetch: !p.explains}, Images: catalog, Engine: catalog.Engine, Machines: machines,
		User: p.policy.User, Runtime: p.policy.Runtime, Service: p.serves != nil, Trace: p.policy.Trace,
	})
	if errors.Is(err, backend.ErrNotFetched) {
		p.interior, p.notices = &backend.Interior{}, append(p.notices, p.argument+" has yet to be fetched or copied into the engine, so its own user and variables are not shown")
		return nil
	}
	if err != nil {
		return p.adviseOnMax(err)
	}
	p.backend, p.interior = opened, new(opened.Interior())
	if p.user.shell = "/bin/bash"; p.walled { // the guest knows whether there is one
		p.user.takeIDs(p.interior.Account)
	}
	return nil
}

// warm has the backend begin, if it can without a plan. release must follow.
func (p *plan) warm() {
	if cold, warms := p.backend.(backend.Warmer); warms && p.argument == "" && p.policy.Account == "" {
		p.backend, p.cool = cold.Warm(p.host.Program)
	}
}

// release lets go of the images that planning has opened.
func (p *plan) release() {
	if p.cool != nil {
		p.cool()
	}
	if opened, is := p.backend.(backend.Opened); is {
		opened.Close()
	}
	for _, s := range p.services {
		s.plan.release()
	}
}

// owner describes the sandbox to its backend.
func (p *plan) owner(notify func(string)) backend.Owner {
	if p.traits != nil {
		return backend.Owner{Name: p.name, Key: p.host.Store.OwnerKey(p.name, p.created), Lasting: p.lasting, Dir: p.guestDir(), Ledger: p.host.Store.LedgerDir(), Notify: notify}
	}
	if p.interior == nil {
		return backend.Owner{}
	}
	if p.inPod() && p.lasting {
		return backend.Owner{Name: p.name, Key: podKey(p.name, p.created), Lasting: true, Notify: notify}
	}
	var saved string
	if p.lasting && p.serves == nil {
		saved = p.folder().Path(store.Memory)
	}
	return backend.Owner{
		Saved: saved,
		Name:  p.name, Key: p.host.Store.OwnerKey(p.name, p.created) + p.serviceSuffix(), Lasting: p.lasting, Dir: p.wallDir, Ledger: p.host.Store.LedgerDir(), Notify: notify,
	}
}

// SweepContainers ends those that killed keepers have left. thorough also removes those of sandboxes that are gone, or going.
func (h Host) SweepContainers(ctx context.Context, thorough bool, going ...string) (removed, left []string) {
	appcontainer.Sweep(h.Store.LedgerDir())
	if !thorough {
		return container.Sweep(ctx, h.Store.LedgerDir(), nil)
	}
	return container.Sweep(ctx, h.Store.LedgerDir(), func(name, key string) bool {
		if slices.Contains(going, name) {
			return false
		}
		spec, err := h.Store.Folder(name).AnySpec()
		return err != nil && !errors.Is(err, fs.ErrNotExist) || err == nil && strings.HasPrefix(key, h.Store.OwnerKey(name, spec.Created))
	})
}
