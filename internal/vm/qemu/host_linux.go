package qemu

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hint"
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

func checkHypervisor() error {
	if err := vm.CheckKVM(); err != nil {
		return err
	}
	var device unix.Stat_t
	if id, _ := strangerID(); id != 0 && unix.Stat(vm.KVMDevice, &device) == nil && device.Mode&0o060 != 0o060 {
		return hint.Wrap(fmt.Errorf("only root may open %s, and QEMU does not run as root", vm.KVMDevice),
			"give it to a group: `chgrp kvm /dev/kvm && chmod g+rw /dev/kvm`")
	}
	return nil
}
