//go:build !linux

package vm

import (
	"cmp"
	"fmt"
	"os"
)

// NewMemory returns a file with no name, to be a machine's memory. It takes up only what is touched, in dir.
func NewMemory(dir string, size int64) (*os.File, error) {
	file, err := os.CreateTemp(dir, "memory-")
	if err != nil {
		return nil, fmt.Errorf("make the VM's memory: %w", err)
	}
	if err := cmp.Or(os.Remove(file.Name()), file.Truncate(size)); err != nil {
		file.Close()
		return nil, fmt.Errorf("make the VM's memory: %w", err)
	}
	return file, nil
}

// nextData takes everything for data. A page that was written through a mapping may still count as a hole here.
func nextData(_ *os.File, from, size int64) (start, end int64, err error) { return from, size, nil }
