package git

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"os"
	"time"
)

var errBadIndex = errors.New("not a git index that hutch can read")

// GitlinkMode marks a submodule.
const GitlinkMode = 0o160000

// IndexEntry is one staged file. Stage is 0 unless it is in conflict.
type IndexEntry struct {
	Path, ID []byte
	Mode     uint32
	Stage    byte
}

// ScanIndex calls visit with each entry of a git index (gitformat-index(5),
// versions 2 to 4). The slices are only lent.
//
// Asking git would cost more than the rest of a start, and would run it in a
// repository that a sandbox may have made.
func ScanIndex(data []byte, idSize int, visit func(IndexEntry)) error {
	return scanIndex(data, idSize, func(entry IndexEntry, _ []byte) { visit(entry) })
}

const headerSize, statSize, extendedFlag, skipWorktreeFlag = 12, 40, 0x4000, 0x4000

// Version 4 shares each path's start with the last, so a small file can spell terabytes of them.
const maxPath, maxAllPaths = 4096, 1 << 30

// scanIndex also gives visit all of an entry's bytes before its path.
func scanIndex(data []byte, idSize int, visit func(entry IndexEntry, fixed []byte)) error {
	if len(data) < headerSize || string(data[:4]) != "DIRC" {
		return errBadIndex
	}
	version, count := binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:])
	if version < 2 || version > 4 {
		return errBadIndex
	}
	var path []byte
	room := maxAllPaths
	for data = data[headerSize:]; count > 0; count-- {
		at := statSize + idSize + 2
		if len(data) < at+2 {
			return errBadIndex
		}
		if binary.BigEndian.Uint16(data[at-2:])&extendedFlag != 0 {
			at += 2
		}
		fixed, kept := data[:at], 0
		if version == 4 {
			// The path is the last one less some bytes, plus the rest.
			dropped, size := offsetVarint(data[at:])
			if kept, at = len(path)-dropped, at+size; size == 0 || kept < 0 {
				return errBadIndex
			}
		}
		length := bytes.IndexByte(data[at:], 0)
		if room -= kept + length; length < 0 || kept+length > maxPath || room < 0 {
			return errBadIndex
		}
		path = append(path[:kept], data[at:at+length]...)
		visit(IndexEntry{path, data[statSize : statSize+idSize], binary.BigEndian.Uint32(data[24:]), data[statSize+idSize] >> 4 & 3}, fixed)
		end := at + length + 1
		if version < 4 {
			end = (end + 7) &^ 7
		}
		data = data[min(end, len(data)):]
	}
	return nil
}

// offsetVarint decodes git's own variable-length number. size is 0 if there is none.
func offsetVarint(data []byte) (value, size int) {
	for i, b := range data[:min(len(data), 4)] {
		if value |= int(b & 0x7f); b&0x80 == 0 {
			return value, i + 1
		}
		value = (value + 1) << 7
	}
	return 0, 0
}

// SkipWorktree rewrites an index so that git takes the entries that skip picks
// to be unchanged, whatever the working tree has. If it picks none, nothing is written.
func SkipWorktree(path string, idSize int, skip func(path []byte) bool) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	picked := false
	if err := ScanIndex(data, idSize, func(entry IndexEntry) { picked = picked || skip(entry.Path) }); err != nil || !picked {
		return err
	}
	// Version 3, and no extensions: they are caches, but for the one that a sparse index needs.
	be := binary.BigEndian
	out := append(be.AppendUint32(append(make([]byte, 0, 2*len(data)), "DIRC"...), 3), data[8:headerSize]...)
	sparse := false
	_ = scanIndex(data, idSize, func(entry IndexEntry, fixed []byte) {
		start, flagsAt := len(out), len(out)+statSize+idSize
		if out = append(out, fixed...); entry.Stage == 0 && skip(entry.Path) {
			if len(out) == flagsAt+2 {
				out = append(out, 0, 0)
			}
			be.PutUint32(out[flagsAt:], be.Uint32(out[flagsAt:])|extendedFlag<<16|skipWorktreeFlag)
		}
		out = append(out, entry.Path...)
		out = append(out, make([]byte, 8-(len(out)-start)%8)...)
		sparse = sparse || bytes.HasSuffix(entry.Path, []byte("/"))
	})
	if sparse {
		out = append(out, "sdir\x00\x00\x00\x00"...)
	}
	sum := NewHash(idSize)
	sum.Write(out)
	return errors.Join(os.WriteFile(path, sum.Sum(out), 0o644), os.Chtimes(path, time.Time{}, info.ModTime()))
}

// NewHash returns the hash whose sums are ids of this size.
func NewHash(idSize int) hash.Hash {
	if idSize == sha256.Size {
		return sha256.New()
	}
	return sha1.New()
}
