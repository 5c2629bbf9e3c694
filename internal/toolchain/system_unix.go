//go:build unix

package toolchain

import (
	"path/filepath"
	"runtime"
	"slices"

	"github.com/hutch/hutch/internal/hostpath"
)

// binFolders are the names of the folder in which an installation keeps its programs.
var binFolders = []string{"bin", "sbin", "shims", "condabin"}

func systemBins() []string { return []string{"/usr/bin", "/usr/sbin", "/bin", "/sbin", "/nix/store"} }

// isSystemWide is true of what holds many people's files, of the kernel's own trees, and of Windows drives under WSL.
func isSystemWide(path string) bool {
	if runtime.GOOS == "darwin" {
		wide := []string{"/private", "/private/tmp", "/private/var", "/private/var/tmp", "/private/var/root", "/private/etc", "/Users", "/Volumes", "/Library", "/System/Volumes", "/System/Volumes/Data"}
		return hostpath.Within(path, "/dev") || slices.Contains(wide, path) || filepath.Dir(path) == "/Users" || filepath.Dir(path) == "/Volumes"
	}
	return hostpath.WithinAny(path, []string{"/proc", "/sys", "/dev", "/mnt/c"}) ||
		slices.Contains([]string{"/tmp", "/var", "/var/tmp", "/run", "/home", "/root"}, path) || filepath.Dir(path) == "/home"
}
