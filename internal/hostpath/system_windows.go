package hostpath

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/windows"
)

// OpenFolder is the flag with which os.OpenFile opens only a folder, and so never waits at a FIFO. Windows has no FIFOs.
const OpenFolder = 0

const shareAll = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE

func programEndings() []string {
	endings := strings.Split(strings.ToLower(cmp.Or(os.Getenv("PATHEXT"), ".com;.exe;.bat;.cmd")), ";")
	return slices.DeleteFunc(endings, func(ending string) bool { return !strings.HasPrefix(ending, ".") })
}

// IsProgram reports whether a file of this name and mode can be run.
func IsProgram(name string, mode fs.FileMode) bool {
	// The alias of an app from the Store is an irregular file.
	return mode.Type()&^fs.ModeIrregular == 0 && slices.Contains(programEndings(), strings.ToLower(filepath.Ext(name)))
}

func programNames(name string) []string {
	names := []string{name}
	for _, ending := range programEndings() {
		names = append(names, name+ending)
	}
	return names
}

func checkName(name string) error {
	if strings.Contains(name, ":") {
		return errors.New("it names a data stream, not a file")
	}
	return nil
}

// Rename is os.Rename. On Windows it waits a moment for whoever has the file open.
func Rename(from, to string) error {
	return patiently(func() error {
		err := os.Rename(from, to)
		if errors.Is(err, windows.ERROR_ACCESS_DENIED) {
			if info, _ := os.Lstat(to); info != nil && info.IsDir() { // as elsewhere
				return &os.LinkError{Op: "rename", Old: from, New: to, Err: windows.ERROR_ALREADY_EXISTS}
			}
		}
		return err
	})
}

func openToRead(path string) (file *os.File, err error) {
	err = patiently(func() error {
		file, err = os.Open(path)
		return err
	})
	return file, err
}

// patiently outwaits a reader, a rename or a virus scanner, which all keep others out for a moment.
func patiently(try func() error) error {
	for pause := time.Millisecond; ; pause *= 2 {
		err := try()
		if pause > time.Second || !errors.Is(err, windows.ERROR_SHARING_VIOLATION) && !errors.Is(err, windows.ERROR_ACCESS_DENIED) {
			return err
		}
		time.Sleep(pause)
	}
}

// Nowhere is a working directory that no sandbox can write, for a program that reads settings from there.
func Nowhere() string {
	dir, _ := windows.GetSystemDirectory()
	return cmp.Or(dir, `\`)
}

// Writable reports whether this process may make files in dir.
func Writable(dir string) bool {
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return false
	}
	const addFile = windows.FILE_WRITE_DATA
	folder, err := windows.CreateFile(name, addFile, shareAll, nil, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	return err == nil && windows.CloseHandle(folder) == nil
}

// Plain reports whether a name, or a relative path with slashes, means on this system just what it says.
// On Windows one may instead be a device, a data stream or another spelling of something else.
func Plain(path string) bool {
	return !slices.ContainsFunc(strings.Split(path, "/"), func(name string) bool {
		return name != "." && (!filepath.IsLocal(name) || strings.TrimRight(name, ". ") != name ||
			strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || strings.ContainsRune(`\:*?"<>|`, r) }))
	})
}

// IsAlias reports whether the last name of a path beneath root is the 8.3 name of a file that is called otherwise.
func IsAlias(root *os.Root, name string) bool {
	base := filepath.Base(name)
	if !strings.Contains(base, "~") {
		return false
	}
	if _, err := root.Lstat(name); err != nil {
		return false
	}
	entries, _ := fs.ReadDir(root.FS(), filepath.ToSlash(filepath.Dir(name)))
	return !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return Same(entry.Name(), base) })
}
