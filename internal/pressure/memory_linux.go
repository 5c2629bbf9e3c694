package pressure

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/cgroup"
)

// Total returns the bytes of memory that the machine has.
func Total() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info)
	return int64(info.Totalram) * int64(info.Unit)
}

// InUse returns the percentage of memory in use, on the machine or in a cgroup, whichever is fuller.
func InUse() float64 {
	share := cgroup.FullestMemory()
	var total, free, available float64
	text, _ := os.ReadFile("/proc/meminfo")
	if _, err := fmt.Sscanf(string(text), "MemTotal: %f kB\nMemFree: %f kB\nMemAvailable: %f kB", &total, &free, &available); err == nil {
		share = max(share, 1-available/total)
	}
	return 100 * share
}
