package job

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

var compareObjectHandles = windows.NewLazySystemDLL("kernelbase.dll").NewProc("CompareObjectHandles")

func isBrokenPipe(err error) bool {
	return errors.Is(err, windows.ERROR_BROKEN_PIPE) || errors.Is(err, windows.ERROR_NO_DATA) || errors.Is(err, windows.ERROR_PIPE_NOT_CONNECTED)
}

// sameFile asks the kernel, since os.SameFile takes any two pipes for one.
func sameFile(a, b *os.File) bool {
	if compareObjectHandles.Find() != nil {
		return a == b
	}
	same, _, _ := compareObjectHandles.Call(a.Fd(), b.Fd())
	return int32(same) != 0
}
