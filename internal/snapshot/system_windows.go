package snapshot

import (
	"os"
	"time"
)

const (
	// permissions drops the write bits for others, which package os makes up.
	permissions = 0o755
	clockLag    = 16 * time.Millisecond
	linkAdvice  = "turn on Developer Mode in the Windows settings, which lets you make symbolic links"
)

// clone declines: NTFS cannot share blocks.
func clone(*os.File, *os.Root, string) bool { return false }
