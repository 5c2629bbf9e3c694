//go:build linux || darwin

package share

import "slices"

const (
	mostDevices = 1 << 12
	deviceShift = 48
)

// devices are the host's file systems that the guest has met.
type devices struct {
	// order gives each its part of the guest's inode numbers.
	order  []uint64
	kernel map[uint64]bool
}

func newDevices() devices { return devices{kernel: map[uint64]bool{}} }

// inodeOf keeps files of two file systems apart in the guest's one. It leaves the low bits, which git's index has.
func (d *devices) inodeOf(id identity) uint64 {
	index := slices.Index(d.order, id.device)
	if index < 0 {
		if index = len(d.order); index < mostDevices {
			d.order = append(d.order, id.device)
		}
	}
	return id.inode ^ uint64(index)<<deviceShift
}

// isKernel reports whether p is in the like of /proc, where the server would read its own memory for the guest.
func (d *devices) isKernel(p *place) bool {
	if is, known := d.kernel[p.id.device]; known {
		return is
	}
	is, err := onKernelFS(p)
	if err == nil && len(d.kernel) < mostDevices {
		d.kernel[p.id.device] = is
	}
	return is || err != nil
}
