//go:build linux || darwin

package qemu

// counterKHz is not needed here: the guest reads the speed from a register.
func counterKHz() int64 { return 0 }
