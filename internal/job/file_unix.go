//go:build unix

package job

import (
	"errors"
	"os"
	"syscall"
)

func isBrokenPipe(err error) bool { return errors.Is(err, syscall.EPIPE) }

func sameFile(a, b *os.File) bool {
	infoA, _ := a.Stat()
	infoB, _ := b.Stat()
	return os.SameFile(infoA, infoB)
}
