package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

// liveFlags are those that can change without a new start.
var liveFlags = strings.Fields("net allow deny inspect secret reveal env publish cpus memory disk pids cpu-time address-space open-files file-size timeout idle stop-after")

// revise applies a changed policy, or reports that it takes a new start. With nil it works the same one out again.
func (r *resident) revise(change *policy.Policy, notify func(string)) (applied bool, err error) {
	r.turn.Lock()
	defer r.turn.Unlock()
	if r.life == nil || r.ctx.Err() != nil {
		return false, control.ErrNoKeeper
	}
	asked := *cmp.Or(change, &r.spec.Policy)
	changed := r.spec.Policy.Differences(asked)
	if slices.ContainsFunc(changed, func(flag string) bool { return !slices.Contains(liveFlags, flag) }) {
		return false, nil
	}
	next, err := r.plan.revised(r.ctx, asked)
	if err != nil {
		return false, err
	}
	if wasOff := r.current.network.mode == policy.NetOff && !asked.NoPresets; wasOff && next.network.mode != policy.NetOff || !next.hasSameFiles(r.current) {
		return false, nil // it lacks the registries' settings, or a mount
	}
	if image, err := os.Stat(r.folder.Path(store.Image)); err == nil && slices.Contains(changed, "disk") && next.limits.Disk > image.Size() {
		return false, nil // it grows only while it is not mounted
	}
	before, limits := r.inForce(), next.limits
	if r.boosted {
		limits = keepBoost(limits, before, changed)
	}
	if limits.Disk < before.Disk && r.diskInUse() > limits.Disk {
		return false, hint.Wrap(errors.New("the sandbox has more on disk than that"), "`hutch stats` shows how much")
	}
	spec := r.spec
	spec.Policy = asked
	notices, err := r.publish(next.ports)
	if err == nil {
		err = r.resize(next, limits)
	}
	if err == nil {
		err = r.folder.WriteSpec(spec)
	}
	if err != nil {
		if _, _ = r.publish(r.current.ports); errors.Is(err, backend.ErrFixedSize) {
			return false, nil
		}
		return false, cmp.Or(err, r.resize(r.current, before))
	}
	r.state.Lock()
	r.mu.Lock()
	r.spec, r.current, r.boosted = spec, next, limits != next.limits
	r.mu.Unlock()
	r.state.Unlock()
	for _, notice := range notices {
		notify(notice)
	}
	nudge(r.rethink)
	_, err = r.regate()
	r.tendDoors()
	return true, err
}

// keepBoost leaves the limits that have not been changed as they are.
func keepBoost(limits, boosted policy.Limits, changed []string) policy.Limits {
	for _, flag := range changed {
		switch flag {
		case "cpus":
			boosted.CPUs = 0
		case limitMemory:
			boosted.Memory = 0
		case limitDisk:
			boosted.Disk = 0
		case limitPids:
			boosted.Pids = 0
		}
	}
	return limits.Raised(boosted)
}

// regate gives the gate the current policy and the lent secrets, and returns that plan. It needs r.turn.
func (r *resident) regate() (*plan, error) {
	asked := r.spec.Policy
	asked.Secrets = slices.Concat(asked.Secrets, r.lent)
	p, err := r.plan.revised(r.ctx, asked)
	if err != nil {
		return nil, cmp.Or(err, r.enforce(r.current))
	}
	if r.noteStandIns() {
		_ = r.save("") // or else a later save will
	}
	return p, r.enforce(p)
}

// enforce puts a plan's rules and secrets in force.
func (l *life) enforce(p *plan) error {
	l.mask(p.revealed)
	l.gate.Follow(p.gateRules())
	if l.isSaved() {
		return nil // its guest is told when it wakes
	}
	if UsesEngine(p.backendName) || p.inMachine() || p.inPod() {
		if err := l.askGuest(link.TypeGated, p.gatedNames()); err != nil {
			return err
		}
	}
	if !p.hasSameFiles(l.plan) {
		return nil
	}
	for _, entry := range p.secretFiles() {
		if err := l.askGuest(link.TypeFile, secretFile(entry)); err != nil {
			return err
		}
	}
	return nil
}

func (r *resident) boost(notify func(string)) error {
	r.turn.Lock()
	defer r.turn.Unlock()
	settings, err := config.Load(r.host.ConfigFile())
	if err != nil {
		return err
	}
	if !r.plan.backend.Enforces().Limits {
		return hint.Wrap(fmt.Errorf("the %s backend has no limits to raise", r.plan.backendName), "they are the container's own")
	}
	if r.plan.inPod() {
		return hint.Because(hint.Unsupported, errors.New("a pod's limits are fixed while it runs"), "`hutch set` starts it again with others")
	}
	limits, err := r.current.boosted(settings)
	if r.mostDisk > 0 {
		limits.Disk = min(limits.Disk, r.mostDisk) // the ceiling follows the free space
	}
	if r.plan.hasImage() {
		limits.Disk = r.current.limits.Disk
		notify("its disk is a file system of a fixed size; `hutch set --disk` grows it")
	}
	if err = cmp.Or(err, r.resize(r.current, limits)); err == nil {
		r.state.Lock()
		defer r.state.Unlock()
		r.boosted = true
	}
	return err
}
