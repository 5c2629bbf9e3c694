package boot

import (
	"debug/elf"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
)

const typeDevice, typeFolder, typeFile = 0o020000, 0o040000, 0o100000

// member is one entry of an initramfs.
type member struct {
	name string
	mode int
	data []byte
}

// initramfs is the same for the same content. It is not compressed, since an emulated machine is slow to undo that.
func initramfs(init *os.File, modules []member) ([]byte, error) {
	info, err := init.Stat()
	if err != nil {
		return nil, err
	}
	program := make([]byte, min(info.Size(), loadedSize(init)))
	if _, err := io.ReadFull(io.NewSectionReader(init, 0, info.Size()), program); err != nil {
		return nil, err
	}
	var members []member
	for _, name := range []string{"dev", "proc", "sys", "tmp", "mnt"} {
		members = append(members, member{name: name, mode: typeFolder | 0o755})
	}
	members = append(members, member{name: "dev/console", mode: typeDevice | 0o600}, member{"init", typeFile | 0o755, program})
	return cpio(append(members, modules...)), nil
}

// loadedSize leaves out the symbols at a program's end, which are a third of it, and which the kernel would copy at each boot.
func loadedSize(program io.ReaderAt) (size int64) {
	parsed, err := elf.NewFile(program)
	if err != nil {
		return math.MaxInt64
	}
	for _, segment := range parsed.Progs {
		size = max(size, int64(segment.Off+segment.Filesz))
	}
	return size
}

// cpio writes the format of Linux's Documentation/driver-api/early-userspace/buffer-format. Any device is the console.
func cpio(members []member) (archive []byte) {
	pad := func() { archive = append(archive, make([]byte, -len(archive)&3)...) }
	for i, m := range slices.Concat(members, []member{{name: "TRAILER!!!"}}) {
		var major, minor int
		if m.mode&^0o7777 == typeDevice {
			major, minor = 5, 1
		}
		archive = append(archive, "070701"...)
		// Inode, mode, user, group, links, time, size, the device that it is on, the one that it is, the name's size, and no sum.
		for _, field := range []int{i + 1, m.mode, 0, 0, 1, 0, len(m.data), 0, 0, major, minor, len(m.name) + 1, 0} {
			archive = fmt.Appendf(archive, "%08x", field)
		}
		archive = append(append(archive, m.name...), 0)
		pad()
		archive = append(archive, m.data...)
		pad()
	}
	return archive
}
