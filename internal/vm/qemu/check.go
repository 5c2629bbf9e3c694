//go:build linux || darwin

package qemu

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/vm"
)

const emulator = "tcg"

// setup is how QEMU runs on this host.
type setup struct {
	// program has no link in it.
	program     string
	accelerator string
	// whyEmulated is set if the accelerator is the emulator.
	whyEmulated string
}

func findSetup(host vm.Host) (s setup, err error) {
	name := vm.QEMUProgram()
	if s.program = host.Find(name); s.program == "" {
		return s, hint.Wrap(fmt.Errorf("%s is not installed", name), installHint())
	}
	if s.program, err = filepath.EvalSymlinks(s.program); err != nil {
		return s, hint.Wrap(err, installHint())
	}
	s.accelerator = emulator
	if host.Accelerator == "emulated" {
		s.whyEmulated = `vm.accelerator is "emulated"`
		return s, nil
	}
	switch err := checkHypervisor(); {
	case err == nil:
		s.accelerator = hypervisor
	case host.Accelerator == "hardware":
		return s, hint.Wrap(err, `or accept a slow, emulated VM: set vm.accelerator to "auto"`)
	default:
		s.whyEmulated = strings.Join(append([]string{err.Error()}, hint.Of(err)...), "; ")
	}
	return s, nil
}

// Check implements vm.Monitor.
func (Monitor) Check(ctx context.Context, host vm.Host) (vm.Fitness, error) {
	s, err := findSetup(host)
	if err != nil {
		return vm.Fitness{}, err
	}
	build, err := describe(ctx, s.program, host.Cache)
	if err != nil {
		return vm.Fitness{}, err
	}
	caveats, err := vm.CheckWall("QEMU", s.program)
	if err != nil {
		return vm.Fitness{}, err
	}
	detail := "QEMU " + build.Version + " with " + hypervisorName
	if s.accelerator == emulator {
		detail = "QEMU " + build.Version + ", emulated"
	}
	// The processor counts under emulation too: the guest's clock is its counter.
	identity := sha256.Sum256([]byte(build.Banner + processor()))
	// Before 8.1, one emulated processor may go on running the trap that another has written for a moment, as the kernel patches itself.
	var major, minor, mostCPUs int
	if _, _ = fmt.Sscanf(build.Version, "%d.%d", &major, &minor); s.accelerator == emulator && major*100+minor < 801 {
		mostCPUs, caveats = 1, append(caveats, "it has one processor, since QEMU before 8.1 can hang when it emulates more")
	}
	return vm.Fitness{
		MostCPUs: mostCPUs,
		Detail:   detail, Emulated: s.whyEmulated, Virtiofs: build.Virtiofs, Caveats: caveats,
		Build: fmt.Sprintf("qemu-%s-%s-%d-%x", build.Version, s.accelerator, hardwareRevision, identity[:6]),
	}, nil
}
