package keeper

import (
	"os"
	"strings"
)

// IsWSL reports whether this Linux runs under Windows. Its programs are started through a socket in /run/WSL and a vsock, and no wall lets either be reached.
func IsWSL() bool {
	_, err := os.Lstat("/proc/sys/fs/binfmt_misc/WSLInterop")
	return os.Getenv("WSL_DISTRO_NAME") != "" || err == nil
}

// onWindowsDrive is true of a path like /mnt/c/Windows.
func onWindowsDrive(path string) bool {
	rest, mounted := strings.CutPrefix(path, "/mnt/")
	return mounted && strings.IndexByte(rest+"/", '/') == 1
}
