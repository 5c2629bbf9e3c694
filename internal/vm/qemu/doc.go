// Package qemu runs machines with QEMU: on KVM or Apple's hypervisor where they work, and otherwise emulated.
//
// QEMU is not trusted either, since a guest may break into it. It is handed its files and sockets open,
// behind a wall that lets it reach nothing else. TestWall checks that on Linux.
package qemu

// Monitor implements vm.Monitor. Its machines implement vm.Saver.
type Monitor struct{}
