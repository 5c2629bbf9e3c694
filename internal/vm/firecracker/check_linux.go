package firecracker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/vm"
)

const (
	// Before 1.17 it could boot no compressed kernel.
	leastMinor = 17
	// hardwareRevision must rise with each change here that a saved machine would notice.
	hardwareRevision = 1

	installHint = "put firecracker and jailer from one of Firecracker's releases on your PATH, or use --backend qemu:IMAGE"
)

// setup is how Firecracker runs on this host. The paths have no links in them, and jailer may be "".
type setup struct{ program, jailer string }

func findSetup(host vm.Host) (s setup, err error) {
	if s.program = host.Find("firecracker"); s.program == "" {
		return s, hint.Wrap(errors.New("firecracker is not installed"), installHint)
	}
	if vm.CanJail() {
		s.jailer = host.Find("jailer")
	}
	s.program, err = filepath.EvalSymlinks(s.program)
	return s, hint.Wrap(err, installHint)
}

// findWorkingSetup is findSetup for a host that can run a machine.
func findWorkingSetup(host vm.Host) (setup, error) {
	s, err := findSetup(host)
	switch {
	case err != nil:
		return s, err
	case host.Accelerator == "emulated":
		err = hint.Wrap(errors.New(`vm.accelerator is "emulated", and Firecracker cannot emulate`), `set it to "auto"`)
	case s.jailer != "":
		err = vm.CheckKVM()
	default:
		err = vm.CheckKVMBehindWall()
	}
	return s, hint.Wrap(err, "or use --backend qemu:IMAGE, which can emulate")
}

// Check implements vm.Monitor.
func (Monitor) Check(ctx context.Context, host vm.Host) (vm.Fitness, error) {
	s, err := findWorkingSetup(host)
	if err != nil {
		return vm.Fitness{}, err
	}
	return s.describe(ctx)
}

func (s setup) describe(ctx context.Context) (vm.Fitness, error) {
	version, err := s.checkVersions(ctx)
	if err != nil {
		return vm.Fitness{}, hint.Wrap(err, installHint)
	}
	// Firecracker promises to load a machine only on the kernel and the processor that it was saved on.
	var system unix.Utsname
	_ = unix.Uname(&system)
	identity := sha256.Sum256([]byte(unix.ByteSliceToString(system.Release[:]) + vm.Processor()))
	fitness := vm.Fitness{
		Detail: fmt.Sprintf("Firecracker %s with KVM, behind %s (not yet run for real)", version, s.wall()),
		Build:  fmt.Sprintf("firecracker-%s-%d-%t-%x", version, hardwareRevision, s.jailer != "", identity[:6]),
	}
	if s.jailer == "" {
		fitness.Caveats, err = vm.CheckWall("Firecracker", s.program)
	}
	return fitness, err
}

func (s setup) wall() string {
	if s.jailer != "" {
		return "its jailer"
	}
	return "hutch's wall"
}

func (s setup) checkVersions(ctx context.Context) (string, error) {
	version, err := askVersion(ctx, s.program, "Firecracker")
	if err != nil {
		return "", err
	}
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil || major < 1 || major == 1 && minor < leastMinor {
		return "", fmt.Errorf("hutch needs Firecracker 1.%d or later, and this is %.40s", leastMinor, version)
	}
	if s.jailer == "" {
		return version, nil
	}
	other, err := askVersion(ctx, s.jailer, "Jailer")
	if err == nil && other != version {
		err = fmt.Errorf("the jailer is of version %.40s, and Firecracker of %s", other, version)
	}
	return version, err
}

func askVersion(ctx context.Context, program, name string) (string, error) {
	answer, err := vm.Ask(ctx, program, "--version")
	banner, _, _ := strings.Cut(answer, "\n")
	version, found := strings.CutPrefix(banner, name+" v")
	if err == nil && !found {
		err = fmt.Errorf("%s is not %s: it calls itself %.80q", program, name, banner)
	}
	return version, err
}
