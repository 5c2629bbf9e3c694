package pressure

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

var globalMemoryStatusEx = windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalMemoryStatusEx")

// memoryStatus is MEMORYSTATUSEX.
type memoryStatus struct {
	length, _        uint32
	total, available uint64
	_                [5]uint64
}

func memory() memoryStatus {
	status := memoryStatus{length: uint32(unsafe.Sizeof(memoryStatus{}))}
	_, _, _ = globalMemoryStatusEx.Call(uintptr(unsafe.Pointer(&status)))
	return status
}

// Total returns the bytes of memory that the machine has.
func Total() int64 { return int64(memory().total) }

// InUse returns the percentage of memory in use.
func InUse() float64 {
	status := memory()
	return 100 * float64(status.total-status.available) / float64(max(status.total, 1))
}
