package guest

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
)

// metadataKeys takes a listxattr, and returns nothing where there are no attributes.
func metadataKeys(list func([]byte) (int, error)) (keys []string) {
	size, _ := list(nil)
	if size <= 0 {
		return nil
	}
	names := make([]byte, size) // Linux allows 64 KiB
	size, _ = list(names)
	for name := range strings.SplitSeq(string(names[:max(size, 0)]), "\x00") {
		if key, is := strings.CutPrefix(name, link.MetadataPrefix); is {
			keys = append(keys, key)
		}
	}
	return keys
}

// metadataOf leaves out what does not fit.
func metadataOf(path string) map[string]string {
	keys := metadataKeys(func(into []byte) (int, error) { return unix.Llistxattr(path, into) })
	if len(keys) == 0 {
		return remembered.of(path)
	}
	metadata, value, left := map[string]string{}, make([]byte, link.MaxMetadata), link.MaxMetadata
	for _, key := range keys {
		name := link.MetadataPrefix + key
		if size, err := unix.Lgetxattr(path, name, value); err == nil && len(name)+size <= left {
			metadata[key], left = string(value[:size]), left-len(name)-size
		}
	}
	return metadata
}

func setMetadata(file *os.File, metadata map[string]string) error {
	fd := int(file.Fd())
	_ = remembered.set(fd, nil) // it fails only where none can be there
	for _, key := range metadataKeys(func(into []byte) (int, error) { return unix.Flistxattr(fd, into) }) {
		if err := unix.Fremovexattr(fd, link.MetadataPrefix+key); err != nil {
			return fmt.Errorf("remove the metadata of %s: %w", file.Name(), err)
		}
	}
	for key, value := range metadata {
		if err := unix.Fsetxattr(fd, link.MetadataPrefix+key, []byte(value), 0); errors.Is(err, unix.EOPNOTSUPP) {
			return remembered.set(fd, metadata)
		} else if err != nil {
			return fmt.Errorf("set the metadata of %s: %w", file.Name(), err)
		}
	}
	return nil
}

// maxRemembered bounds the files in remembered, which never learns that one has gone.
const maxRemembered = 10_000

// remembered has the metadata of files that can have no attributes, as behind a wall that root has built.
var remembered = metadataMemory{files: map[fileID]map[string]string{}}

type metadataMemory struct {
	mu    sync.Mutex
	files map[fileID]map[string]string
}

// fileID lasts through a rename. Its birth tells it from a later file with the same inode.
type fileID struct {
	device, inode uint64
	born          unix.StatxTimestamp
}

func identify(dir int, path string) (id fileID, known bool) {
	var info unix.Statx_t
	err := unix.Statx(dir, path, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &info)
	return fileID{unix.Mkdev(info.Dev_major, info.Dev_minor), info.Ino, info.Btime}, err == nil && info.Mask&unix.STATX_BTIME != 0
}

func (m *metadataMemory) of(path string) map[string]string {
	id, _ := identify(unix.AT_FDCWD, path)
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.files[id]
}

func (m *metadataMemory) set(fd int, metadata map[string]string) error {
	id, known := identify(fd, "")
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case !known:
		return fmt.Errorf("this folder cannot keep metadata: %w", errors.ErrUnsupported)
	case len(metadata) == 0:
		delete(m.files, id)
	case len(m.files) >= maxRemembered:
		return fmt.Errorf("the metadata %w: %d files have had some", errFull, maxRemembered)
	default:
		m.files[id] = metadata
	}
	return nil
}
