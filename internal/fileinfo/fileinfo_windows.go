package fileinfo

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Stat follows links.
func Stat(path string) (Info, error) { return stat(path, 0) }

// Lstat describes a link itself.
func Lstat(path string) (Info, error) { return stat(path, windows.FILE_FLAG_OPEN_REPARSE_POINT) }

// LstatIn is Lstat beneath a root.
func LstatIn(root *os.Root, name string) (Info, error) {
	seen, err := root.Lstat(name)
	if err != nil {
		return Info{}, err
	}
	// A Root keeps the rest to itself. So the path is opened, and must lead to the same file.
	file, err := open(filepath.Join(root.Name(), name), windows.FILE_FLAG_OPEN_REPARSE_POINT)
	if err != nil {
		return Info{}, err
	}
	defer file.Close()
	if now, err := file.Stat(); err != nil || !os.SameFile(seen, now) {
		return Info{}, &fs.PathError{Op: "lstat", Path: name, Err: fs.ErrNotExist}
	}
	return Of(file)
}

func stat(path string, flags uint32) (Info, error) {
	file, err := open(path, flags)
	if err != nil {
		return Info{}, err
	}
	defer file.Close()
	return Of(file)
}

// open asks for attributes only, so that it is in nobody's way.
func open(path string, flags uint32) (*os.File, error) {
	name, err := windows.UTF16PtrFromString(long(path))
	if err != nil {
		return nil, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	const shareAll = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	handle, err := windows.CreateFile(name, windows.FILE_READ_ATTRIBUTES, shareAll, nil, windows.OPEN_EXISTING, flags|windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return os.NewFile(uintptr(handle), path), nil
}

// long lifts the limit of MAX_PATH, as package os does for its own calls.
func long(path string) string {
	if len(path) < 248 || !filepath.IsAbs(path) || strings.HasPrefix(path, `\\`) {
		return path
	}
	return `\\?\` + filepath.Clean(path)
}

// basicInfo and standardInfo are FILE_BASIC_INFO and FILE_STANDARD_INFO.
type (
	basicInfo struct {
		_, _, written, changed windows.Filetime
		_, _                   uint32
	}
	standardInfo struct {
		allocated, _ int64
		_            [2]uint32
	}
)

func query[T any](handle windows.Handle, class uint32, into *T) error {
	return windows.GetFileInformationByHandleEx(handle, class, (*byte)(unsafe.Pointer(into)), uint32(unsafe.Sizeof(*into)))
}

// Of describes an open file.
func Of(file *os.File) (Info, error) {
	info, err := file.Stat()
	if err != nil {
		return Info{}, err
	}
	var (
		handle   = windows.Handle(file.Fd())
		identity windows.ByHandleFileInformation
		basic    basicInfo
		standard standardInfo
	)
	err = cmp.Or(windows.GetFileInformationByHandle(handle, &identity), query(handle, windows.FileBasicInfo, &basic), query(handle, windows.FileStandardInfo, &standard))
	if err != nil {
		return Info{}, &fs.PathError{Op: "stat", Path: file.Name(), Err: err}
	}
	mode := info.Mode()
	if IsLink(info) {
		mode = mode.Perm() | fs.ModeSymlink
	}
	if basic.changed == (windows.Filetime{}) { // FAT keeps none
		basic.changed = basic.written
	}
	return Info{
		ID:   ID{uint64(identity.VolumeSerialNumber), uint64(identity.FileIndexHigh)<<32 | uint64(identity.FileIndexLow)},
		Mode: mode, Size: info.Size(), Used: standard.allocated, Links: uint64(identity.NumberOfLinks),
		UID: -1, GID: -1, Modified: info.ModTime(), Changed: time.Unix(0, basic.changed.Nanoseconds()),
	}, nil
}

// IsLink reports whether what os.Lstat or a folder's listing described is a symbolic link or, on Windows, a junction.
func IsLink(info fs.FileInfo) bool {
	// Package os calls a junction irregular, and withholds fs.ModeDir from a folder only if it stands for another.
	data, known := info.Sys().(*syscall.Win32FileAttributeData)
	return info.Mode()&fs.ModeSymlink != 0 || known && data.FileAttributes&windows.FILE_ATTRIBUTE_DIRECTORY != 0 && !info.IsDir()
}

// Born returns when a file, or a link itself, was made. It is the zero time if that is not known.
func Born(path string) time.Time {
	info, err := os.Lstat(path)
	if err != nil {
		return time.Time{}
	}
	return time.Unix(0, info.Sys().(*syscall.Win32FileAttributeData).CreationTime.Nanoseconds())
}

// IsMine reports whether this process's user owns what path leads to.
func IsMine(path string) bool {
	security, err := windows.GetNamedSecurityInfo(long(path), windows.SE_FILE_OBJECT, windows.OWNER_SECURITY_INFORMATION)
	if err != nil {
		return false
	}
	owner, _, err := security.Owner()
	if err != nil || owner == nil {
		return false
	}
	if user, err := windows.GetCurrentProcessToken().GetTokenUser(); err == nil && owner.Equals(user.User.Sid) {
		return true
	}
	// What an administrator makes belongs to the group.
	member, _ := windows.Token(0).IsMember(owner)
	return member && owner.IsWellKnown(windows.WinBuiltinAdministratorsSid)
}
