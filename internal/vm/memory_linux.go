package vm

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// NewMemory returns a file with no name, to be a machine's memory. It takes up only what is touched.
// Systems that have no such files make it in dir.
func NewMemory(_ string, size int64) (*os.File, error) {
	fd, err := unix.MemfdCreate("hutch-vm", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("make the VM's memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), "memory")
	if err = file.Truncate(size); err == nil {
		// A monitor that has been taken over gets no more through it.
		_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("make the VM's memory: %w", err)
	}
	return file, nil
}

// nextData returns the first stretch from an offset on that is no hole. It is empty if there is none.
func nextData(file *os.File, from, size int64) (start, end int64, err error) {
	if start, err = file.Seek(from, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
		return size, size, nil
	}
	if err == nil {
		end, err = file.Seek(start, unix.SEEK_HOLE)
	}
	return start, min(end, size), err
}
