//go:build unix

package disk

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

func copyLink(_ *os.Root, _, text, to string) error { return os.Symlink(text, to) }

// copyAroundHoles leaves the holes of a sparse file as holes.
func copyAroundHoles(to, from *os.File, size int64) error {
	for end := int64(0); ; {
		start, err := from.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return to.Truncate(size)
		}
		if err == nil {
			end, err = from.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = io.Copy(io.NewOffsetWriter(to, start), io.NewSectionReader(from, start, end-start))
		}
		if err != nil {
			return err
		}
	}
}
