package hostpath

import (
	"io/fs"
	"strings"

	"golang.org/x/sys/windows"
)

// FoldsCase says whether this system's usual file system takes several spellings for one name.
const FoldsCase = true

// Fold returns the same text, with slashes, for all spellings of a path or a name. It is for comparing only.
func Fold(path string) string { return foldWindows(path) }

// onDisk spells a path that crosses no link. That also undoes 8.3 names, and drives made by subst.
func onDisk(path string, _ fs.FileMode) string {
	long := path
	if len(path) >= 248 && !strings.HasPrefix(path, `\\`) {
		long = `\\?\` + path
	}
	name, err := windows.UTF16PtrFromString(long)
	if err != nil {
		return path
	}
	text, size := make([]uint16, windows.MAX_LONG_PATH), uint32(0)
	file, err := windows.CreateFile(name, 0, shareAll, nil, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS|windows.FILE_FLAG_OPEN_REPARSE_POINT, 0)
	if err == nil {
		size, err = windows.GetFinalPathNameByHandle(file, &text[0], uint32(len(text)), 0)
		_ = windows.CloseHandle(file)
	}
	if err != nil { // some RAM disks and network drives cannot say
		size, err = windows.GetLongPathName(name, &text[0], uint32(len(text)))
	}
	if err != nil || int(size) >= len(text) {
		return path
	}
	path = windows.UTF16ToString(text[:size])
	if share, found := strings.CutPrefix(path, `\\?\UNC\`); found {
		return `\\` + share
	}
	if rest, found := strings.CutPrefix(path, `\\?\`); found && len(rest) > 1 && rest[1] == ':' {
		return rest
	}
	return path
}
