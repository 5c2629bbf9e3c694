package image

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hostpath"
)

const (
	// opaqueMark on a folder hides the lower layers' folder of that name.
	opaqueMark = "user.overlay.opaque"
)

// stack is the folders of some layers, the lowest first. It reads them as an overlay would.
type stack []string

func isWhiteout(info fs.FileInfo) bool { return info.Mode()&fs.ModeCharDevice != 0 }

func isOpaque(dir string) bool {
	n, _ := unix.Lgetxattr(dir, opaqueMark, nil)
	return n > 0
}

// find returns the file that shows at an absolute path with no link above it, or "".
func (s stack) find(name string) (string, fs.FileInfo) {
	parts := strings.Split(name[1:], "/")
	for _, at := range slices.Backward(s) {
		hides := false
		for i, part := range parts {
			hides, at = hides || isOpaque(at), at+"/"+part
			info, err := os.Lstat(at)
			if err != nil {
				break
			}
			if last := i == len(parts)-1; isWhiteout(info) || !last && !info.IsDir() {
				return "", nil
			} else if last {
				return at, info
			}
		}
		if hides {
			break
		}
	}
	return "", nil
}

// resolve follows links as a process inside would. leaves means that a link of the top layer,
// followed by tar on the host, would have led out of the root.
func (s stack) resolve(name string) (resolved string, leaves bool, err error) {
	resolved = "/"
	for rest, links, ownLink := strings.Split(name, "/"), 0, false; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		leaves = leaves || ownLink && rest[0] == ".." && resolved == "/"
		if rest = rest[1:]; next == resolved {
			continue
		}
		file, info := s.find(next)
		if file == "" || info.Mode()&fs.ModeSymlink == 0 {
			resolved = next
			continue
		}
		text, err := os.Readlink(file)
		if links++; err != nil || links > maxLinks {
			return "", false, fmt.Errorf("%.200q: %w", name, syscall.ELOOP)
		}
		if ownLink = hostpath.Within(file, s[len(s)-1]); path.IsAbs(text) {
			resolved, leaves = "/", leaves || ownLink
		}
		rest = append(strings.Split(text, "/"), rest...)
	}
	return resolved, leaves, nil
}

// regular returns the file that a path leads to, or "".
func (s stack) regular(name string) string {
	if resolved, _, err := s.resolve(name); err == nil && resolved != "/" {
		if file, info := s.find(resolved); file != "" && info.Mode().IsRegular() {
			return file
		}
	}
	return ""
}

// Root returns the layers that show, as an overlay takes them.
func (s Store) Root(record Record) backend.Root {
	root := backend.Root{Dir: s.path(layersDir)}
	for _, layer := range slices.Backward(record.Layers) {
		// An overlay does not look at the mark on a layer's own root.
		if root.Layers = append(root.Layers, layer.Key); isOpaque(s.path(layersDir, layer.Key)) {
			break
		}
	}
	return root
}

func (s stack) read(name string, limit int64) []byte {
	data, _ := hostpath.ReadFile(s.regular(name), limit)
	return data
}

// list returns the names that any layer has in a folder, hidden or not.
func (s stack) list(dir string) (names []string) {
	for _, layer := range s {
		entries, _ := os.ReadDir(layer + dir)
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
	}
	return names
}

func (a *arrival) reuse(layer Layer) error {
	a.stack = append(a.stack, a.path(layersDir, layer.Key))
	return nil
}

func (a *arrival) unpack(dir, key string, archive io.Reader) error {
	a.stack, a.moves[dir] = append(a.stack, dir), a.path(layersDir, key)
	return a.stack.unpack(archive)
}

func (a *arrival) flush() error {
	if dir, err := os.Open(a.dir); err == nil {
		defer dir.Close()
		if err := unix.Syncfs(int(dir.Fd())); err != nil {
			return err
		}
	}
	return nil
}
