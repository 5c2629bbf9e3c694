package disk

import (
	"cmp"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf16"

	"golang.org/x/sys/windows"
)

// cloneWhole declines: NTFS cannot share blocks.
func cloneWhole(*os.File, string) bool { return false }

func copyData(to, from *os.File, _ int64) error {
	_, err := io.Copy(to, from)
	return err
}

// copyLink makes a junction of a link to a folder where symbolic links need a privilege, as package managers do.
func copyLink(from *os.Root, name, text, to string) error {
	info, err := from.Lstat(name)
	if err != nil {
		return err
	}
	if info.Sys().(*syscall.Win32FileAttributeData).FileAttributes&syscall.FILE_ATTRIBUTE_DIRECTORY == 0 {
		return os.Symlink(text, to)
	}
	// os.Symlink would make a link to a file, if the folder has yet to be copied.
	const allowUnprivileged = 0x2
	link, err := windows.UTF16PtrFromString(to)
	target, badText := windows.UTF16PtrFromString(text)
	if err = cmp.Or(err, badText); err != nil {
		return err
	}
	if windows.CreateSymbolicLink(link, target, windows.SYMBOLIC_LINK_FLAG_DIRECTORY|allowUnprivileged) == nil {
		return nil
	}
	if !filepath.IsAbs(text) {
		text = filepath.Join(filepath.Dir(to), text)
	}
	if err := makeJunction(to, text); err != nil {
		return &os.LinkError{Op: "link", Old: text, New: to, Err: err}
	}
	return nil
}

func makeJunction(path, target string) error {
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	name, _ := windows.UTF16PtrFromString(path)
	dir, err := windows.CreateFile(name, windows.GENERIC_WRITE, 0, nil, windows.OPEN_EXISTING, windows.FILE_FLAG_OPEN_REPARSE_POINT|windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err != nil {
		return err
	}
	defer windows.CloseHandle(dir) //nolint:errcheck // nothing is buffered
	// A REPARSE_DATA_BUFFER: its length, the offset and length of the name and of an empty one to print, and both names.
	text := utf16.Encode([]rune(`\??\` + strings.TrimPrefix(target, `\\?\`)))
	size := uint16(2 * len(text))
	data := binary.LittleEndian.AppendUint32(nil, windows.IO_REPARSE_TAG_MOUNT_POINT)
	data, _ = binary.Append(data, binary.LittleEndian, slices.Concat([]uint16{size + 12, 0, 0, size, size + 2, 0}, text, []uint16{0, 0}))
	return windows.DeviceIoControl(dir, windows.FSCTL_SET_REPARSE_POINT, &data[0], uint32(len(data)), nil, 0, new(uint32), nil)
}

// copyMarks has none to copy, with no overlays.
func copyMarks(*os.File, string) error { return nil }

func copySpecial(*os.Root, string, string) error { return errLeftOut }
