package hostpath

import "io/fs"

// FoldsCase says whether this system's usual file system takes several spellings for one name.
const FoldsCase = false

// Fold returns the same text, with slashes, for all spellings of a path or a name. It is for comparing only.
func Fold(path string) string { return path }

func onDisk(path string, _ fs.FileMode) string { return path }
