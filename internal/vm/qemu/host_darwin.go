package qemu

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hint"
)

const hypervisor, hypervisorName = "hvf", "Apple's hypervisor"

func processor() string {
	name, _ := unix.Sysctl("machdep.cpu.brand_string")
	return name
}

func installHint() string { return "install QEMU: `brew install qemu`" }

func checkHypervisor() error {
	if supported, err := unix.SysctlUint32("kern.hv_support"); err != nil || supported == 0 {
		return hint.Wrap(errors.New("this Mac offers no hypervisor"), "if it is a VM, turn on nested virtualisation")
	}
	return nil
}
