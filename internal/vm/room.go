package vm

import (
	"fmt"

	"github.com/hutch/hutch/internal/hint"
)

const (
	// leastMemory holds a kernel as it unpacks itself, and the initramfs.
	leastMemory = 128 << 20
	// monitorMemory is about what a monitor takes to start.
	monitorMemory = 64 << 20
)

// CheckRoom refuses a machine of this size that could not start on a host with that much memory. saved is nil if it boots.
func CheckRoom(size int64, saved *Saved, total int64, percentInUse float64) error {
	// A kernel's table of pages takes a 64th.
	needed := monitorMemory + leastMemory + size/64
	if saved != nil {
		needed = monitorMemory + saved.touched
	}
	switch free := int64(float64(total) * (100 - percentInUse) / 100); {
	case size < leastMemory:
		return hint.Wrap(fmt.Errorf("a VM cannot boot in %d MiB of memory", size>>20), fmt.Sprintf("give it at least %d MiB with --memory", leastMemory>>20))
	case total <= 0:
	case size > total:
		return hint.Wrap(fmt.Errorf("the VM is to have %d MiB of memory, and this machine has %d", size>>20, total>>20), "ask for less with --memory")
	case needed > free:
		return hint.Wrap(fmt.Errorf("the VM needs %d MiB of memory to start, and %d are free", needed>>20, free>>20), "stop another sandbox or program, then try again")
	}
	return nil
}
