package keeper

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/pressure"
	"github.com/hutch/hutch/internal/store"
)

// The names of the limits, as results and events give them.
const (
	limitMemory   = "memory"
	limitPids     = "pids"
	limitDisk     = "disk"
	limitCPUTime  = "cpu-time"
	limitFileSize = "file-size"
)

func (p *plan) machineLimits() policy.Limits {
	cpus, memory := p.machineSize()
	limits := policy.DefaultLimits(cpus, memory, disk.Free(p.host.Store.Dir))
	if p.interior != nil && p.interior.UsualMemory > 0 {
		limits.Memory = min(limits.Memory, p.interior.UsualMemory)
	}
	return limits
}

// machineSize is that of an engine's machine, if the wall is on one.
func (p *plan) machineSize() (cpus int, memory int64) {
	if p.interior != nil && p.interior.CPUs > 0 {
		return p.interior.CPUs, p.interior.Memory
	}
	return runtime.NumCPU(), pressure.Total()
}

func (p *plan) chooseLimits() (err error) {
	var defaults policy.Limits
	if p.inPod() {
		defaults = podLimits
	} else if p.backend.Enforces().Limits {
		defaults = p.machineLimits()
		defaults.Disk = cmp.Or(p.defaultDisk, defaults.Disk)
	}
	if p.limits, err = p.policy.Limits(defaults); err != nil {
		return err
	}
	p.ports, p.autoPorts = nil, slices.Contains(p.policy.Publish, policy.AutoPorts)
	for _, text := range p.policy.Publish {
		if text == policy.AutoPorts {
			continue
		}
		port, err := policy.ParsePort(text)
		if err != nil {
			return err
		}
		if !slices.Contains(p.ports, port) {
			p.ports = append(p.ports, port)
		}
	}
	return nil
}

// boosted returns the limits under a boost. By default that doubles hutch's own, as far as the machine goes.
func (p *plan) boosted(settings config.Config) (policy.Limits, error) {
	usual := p.machineLimits()
	cpus, memory := p.machineSize()
	ceiling, err := settings.Ceiling(policy.Limits{
		CPUs: min(2*usual.CPUs, float64(cpus)), Memory: min(2*usual.Memory, memory/4*3),
		Disk: min(2*usual.Disk, disk.Free(p.host.Store.Dir)/10*9), Pids: 2 * usual.Pids,
	})
	return p.limits.Raised(ceiling), err
}

func (p *plan) wallLimits(l policy.Limits) backend.Limits {
	return backend.Limits{CPUs: l.CPUs, NeedCPUs: p.policy.CPUs != "", Memory: l.Memory, Pids: l.Pids, Disk: l.Disk}
}

func (p *plan) hasImage() bool { return p.lasting && p.folder().Has(store.Image) }

func (p *plan) explainLimits(e *Explanation) {
	l, size := p.limits, policy.FormatSize
	for _, limit := range []struct {
		flag, value string
		set         bool
	}{
		{"cpus", fmt.Sprint(l.CPUs), true}, {limitMemory, size(l.Memory), true}, {limitDisk, size(l.Disk), true}, {limitPids, fmt.Sprint(l.Pids), true},
		{limitCPUTime, fmt.Sprint(l.CPUSeconds, "s for each process"), l.CPUSeconds > 0},
		{"address-space", size(l.AddressSpace) + " for each process", l.AddressSpace > 0},
		{"open-files", fmt.Sprint(l.OpenFiles, " for each process"), l.OpenFiles > 0},
		{limitFileSize, size(l.FileSize) + " for each file", l.FileSize > 0},
	} {
		if limit.set {
			e.Limits = append(e.Limits, Grant{limit.flag, limit.value})
		}
	}
	if !p.hasImage() || p.project != "" || len(p.policy.ReadWrite) > 0 {
		e.NotEnforced = append(e.NotEnforced, "disk has no hard cap, so a watcher enforces that limit: a burst can pass it, and then the sandbox's processes are killed")
	}
}

// strike says that a limit has struck.
func strike(limit string, l policy.Limits) string {
	what := map[string]string{
		limitMemory:   "a process was killed at the memory limit of " + policy.FormatSize(l.Memory),
		limitPids:     fmt.Sprintf("the sandbox reached its pids limit of %d processes and threads", l.Pids),
		limitDisk:     "the sandbox reached its disk limit of " + policy.FormatSize(l.Disk),
		limitCPUTime:  fmt.Sprintf("the command was killed at its cpu-time limit of %ds", l.CPUSeconds),
		limitFileSize: "the command was killed at its file-size limit of " + policy.FormatSize(l.FileSize),
	}[limit]
	return what + "; --" + limit + " raises it"
}
