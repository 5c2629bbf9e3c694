//go:build unix

package fileinfo

import (
	"io/fs"
	"os"
	"syscall"
	"time"
)

// Stat follows links.
func Stat(path string) (Info, error) { return convert(os.Stat(path)) }

// Lstat describes a link itself.
func Lstat(path string) (Info, error) { return convert(os.Lstat(path)) }

// LstatIn is Lstat beneath a root.
func LstatIn(root *os.Root, name string) (Info, error) { return convert(root.Lstat(name)) }

// Of describes an open file.
func Of(file *os.File) (Info, error) { return convert(file.Stat()) }

// IsLink reports whether what os.Lstat or a folder's listing described is a symbolic link or, on Windows, a junction.
func IsLink(info fs.FileInfo) bool { return info.Mode()&fs.ModeSymlink != 0 }

// IsMine reports whether this process's user owns what path leads to.
func IsMine(path string) bool {
	info, err := Stat(path)
	return err == nil && info.UID == os.Geteuid()
}

func convert(info fs.FileInfo, err error) (Info, error) {
	if err != nil {
		return Info{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	return Info{
		ID:   ID{widen(stat.Dev), stat.Ino},
		Mode: info.Mode(), Size: stat.Size, Used: stat.Blocks * 512, Links: widen(stat.Nlink),
		UID: int(stat.Uid), GID: int(stat.Gid), Modified: info.ModTime(), Changed: time.Unix(changed(stat).Unix()),
	}, nil
}

// widen takes the fields whose type differs between systems.
func widen[T int32 | uint16 | uint32 | uint64](n T) uint64 { return uint64(n) }
