package pressure

import "golang.org/x/sys/unix"

// Total returns the bytes of memory that the machine has.
func Total() int64 {
	size, _ := unix.SysctlUint64("hw.memsize")
	return int64(size)
}

// InUse returns the percentage of memory in use, as memory_pressure(1) counts it. Free pages would say little: macOS keeps few.
func InUse() float64 {
	available, err := unix.SysctlUint32("kern.memorystatus_level")
	if err != nil {
		return 0
	}
	return float64(100 - min(available, 100))
}
