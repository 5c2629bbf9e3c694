//go:build !linux

package spawn

import "os"

// Self is this program's path, or "" if that cannot be found. These systems have no other way to name it.
var Self, _ = os.Executable()
