package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"maps"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/hint"
)

const (
	// maxMerged bounds the memory that the names and attributes of an image can take. nodeSize is about what each takes besides.
	maxMerged, nodeSize = 2 << 30, 512
	maxPath             = 4096
)

// merged is the tree that layers make together, without the files' content.
type merged struct {
	root *node
	size int64
}

// place is where an entry is among the layers.
type place struct{ layer, entry int }

// node is a file with any number of names, or a folder if it has children.
type node struct {
	header   *tar.Header
	from     place
	children map[string]child
}

// child is one name. layer is the last that had it, or anything beneath it.
type child struct {
	*node
	layer int
}

func newMerged() *merged { return &merged{root: impliedFolder()} }

func impliedFolder() *node {
	return &node{header: &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Unix(0, 0)}, children: map[string]child{}}
}

// locate follows the links above a name's last part as a process inside would, and returns the parts of the result.
func (m *merged) locate(name string) ([]string, error) {
	if name = path.Clean(strings.TrimLeft(name, "/")); name == ".." || strings.HasPrefix(name, "../") {
		return nil, errLeavesRoot
	} else if name == "." {
		return nil, nil
	}
	var parts []string
	// above has the node of each of parts, after the root, or nil where there is none yet.
	above, rest, length := []*node{m.root}, strings.Split(name, "/"), 0
	for links := 0; len(rest) > 0; {
		part := rest[0]
		if rest = rest[1:]; part == ".." && len(parts) > 0 {
			length -= len(parts[len(parts)-1]) + 1
			parts, above = parts[:len(parts)-1], above[:len(above)-1]
		}
		if part == "" || part == "." || part == ".." {
			continue
		}
		var next *node
		if dir := above[len(above)-1]; dir != nil {
			next = dir.children[part].node
		}
		if len(rest) == 0 || next == nil || next.header.Typeflag != tar.TypeSymlink {
			if length += len(part) + 1; length > maxPath {
				return nil, syscall.ENAMETOOLONG
			}
			parts, above = append(parts, part), append(above, next)
			continue
		}
		if links++; links > maxLinks {
			return nil, syscall.ELOOP
		}
		if path.IsAbs(next.header.Linkname) {
			parts, above, length = nil, above[:1], 0
		}
		rest = append(strings.Split(next.header.Linkname, "/"), rest...)
	}
	return parts, nil
}

// folder returns the one at parts, and makes it in place of whatever else is there.
func (m *merged) folder(parts []string, layer int) *node {
	dir := m.root
	for _, part := range parts {
		next := dir.children[part].node
		if next == nil || next.children == nil {
			next, m.size = impliedFolder(), m.size+nodeSize
		}
		dir.children[part], dir = child{next, layer}, next
	}
	return dir
}

func (m *merged) add(at place, header *tar.Header) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	parts, err := m.locate(header.Name)
	if err != nil {
		return err
	}
	kept, size := essentials(header)
	if m.size += size + nodeSize; m.size > maxMerged {
		return hint.Because(hint.TooLarge, errors.New("the image has too many files"), "use a smaller image")
	}
	if len(parts) == 0 {
		return nil // the root stays root's and open to all, as on the other backends
	}
	dir, base := m.folder(parts[:len(parts)-1], at.layer), parts[len(parts)-1]
	switch hidden, isWhiteout := strings.CutPrefix(base, whiteoutPrefix); {
	case base == opaqueName:
		for name := range dir.children {
			dir.hideLower(name, at.layer)
		}
	case isWhiteout:
		dir.hideLower(hidden, at.layer)
	case header.Typeflag == tar.TypeDir:
		m.folder(parts, at.layer).header = kept
	case header.Typeflag == tar.TypeChar, header.Typeflag == tar.TypeBlock: // the sandbox has a /dev of its own
	case header.Typeflag == tar.TypeLink:
		target, err := m.file(header.Linkname)
		if err != nil {
			return err
		}
		dir.children[base] = child{target, at.layer}
	case len(header.Linkname) >= maxPath:
		return syscall.ENAMETOOLONG
	default:
		dir.children[base] = child{&node{header: kept, from: at}, at.layer}
	}
	return nil
}

// file returns the target of a hard link.
func (m *merged) file(name string) (*node, error) {
	parts, err := m.locate(name)
	if err != nil {
		return nil, err
	}
	found := m.root
	for _, part := range parts {
		if found != nil {
			found = found.children[part].node
		}
	}
	if found == nil || found.children != nil {
		return nil, fmt.Errorf("it is a link to %.200q, which is no file of the image", name)
	}
	return found, nil
}

// hideLower removes what the lower layers have at a name, but nothing of this one: a whiteout may come after its layer's own files.
func (n *node) hideLower(name string, layer int) {
	found, has := n.children[name]
	if !has || found.layer < layer {
		delete(n.children, name)
		return
	}
	for inner := range found.children {
		found.hideLower(inner, layer)
	}
}

// essentials returns what a file system keeps of a header, and about how much memory its texts take.
func essentials(header *tar.Header) (kept *tar.Header, size int64) {
	kept = &tar.Header{
		Typeflag: header.Typeflag, Mode: header.Mode & 0o7777, Uid: header.Uid, Gid: header.Gid,
		ModTime: header.ModTime, PAXRecords: maps.Clone(header.PAXRecords), Format: tar.FormatPAX,
	}
	switch header.Typeflag {
	case tar.TypeDir, tar.TypeFifo:
	case tar.TypeSymlink:
		kept.Linkname = header.Linkname
	default:
		kept.Typeflag, kept.Size = tar.TypeReg, header.Size
	}
	for key, value := range header.PAXRecords {
		if size += int64(len(key) + len(value)); !strings.HasPrefix(key, "SCHILY.xattr.") {
			delete(kept.PAXRecords, key)
		}
	}
	return kept, size + int64(len(header.Name)+len(header.Linkname))
}
