package qemu

import (
	"runtime"

	"github.com/hutch/hutch/internal/vm"
)

const hypervisor, hypervisorName = "kvm", "KVM"

func processor() string { return vm.Processor() }

func installHint() string {
	if runtime.GOARCH == "arm64" {
		return "install QEMU: the package is qemu-system-arm on Debian and Ubuntu, and qemu-system-aarch64 on Fedora"
	}
	return "install QEMU: the package is qemu-system-x86 on Debian, Ubuntu and Fedora"
}

func checkHypervisor() error { return vm.CheckKVMBehindWall() }
