package toolchain

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hostpath"
)

// binFolders are the names of the folder in which an installation keeps its programs.
var binFolders = []string{"bin", "shims", "condabin", "scripts", "cmd"}

func systemBins() []string { return []string{filepath.Dir(hostpath.Nowhere())} }

// isSystemWide is true of a whole drive, and of the folders that hold many people's or many applications' files.
func isSystemWide(path string) bool {
	names := strings.Split(strings.Trim(hostpath.Fold(path[len(filepath.VolumeName(path)):]), "/"), "/")
	if i := slices.Index(names, "appdata"); i >= 0 {
		return len(names)-i <= 2
	}
	return len(names) == 1 && (names[0] == "" || names[0] == "programdata") || len(names) <= 2 && names[0] == "users"
}
