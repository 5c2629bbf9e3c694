// Package fileinfo tells what fs.FileInfo leaves to each system: a file's identity, owner, times, links and space.
package fileinfo

import (
	"io/fs"
	"time"
)

// ID tells a file from every other that exists now. A rename keeps it.
type ID struct{ Device, Inode uint64 }

// Info describes a file.
type Info struct {
	ID ID
	// Mode has fs.ModeSymlink for a junction too.
	Mode fs.FileMode
	// Used is the bytes that it takes on disk.
	Size, Used int64
	Links      uint64
	// UID and GID are -1 on Windows, as os.Getuid is. IsMine works everywhere.
	UID, GID int
	// Changed is when its content or its attributes last changed. Only on Windows can a program set it back.
	Modified, Changed time.Time
}
