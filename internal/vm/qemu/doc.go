// Package qemu runs machines with QEMU: on KVM or Apple's hypervisor where they work, and otherwise emulated.
package qemu

// Monitor implements vm.Monitor. Its machines implement vm.Saver.
type Monitor struct{}
