package gondolin

import "github.com/hutch/hutch/internal/vm"

func hypervisor() (accelerator string, err error) { return "kvm", vm.CheckKVM() }
