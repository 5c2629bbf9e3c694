package workspace

import (
	"bytes"
	"encoding/binary"
	"errors"
)

var errBadIndex = errors.New("not a git index that hutch can read")

// scanIndex calls visit with the path and object id of each entry of a git
// index (gitformat-index(5), versions 2 to 4). The slices are only lent.
//
// Asking git would cost more than the rest of a start, and would run it in a
// repository that a sandbox may have made.
func scanIndex(data []byte, idSize int, visit func(path, id []byte)) error {
	const headerSize, statSize, extendedFlag = 12, 40, 0x4000
	if len(data) < headerSize || string(data[:4]) != "DIRC" {
		return errBadIndex
	}
	version, count := binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:])
	if version < 2 || version > 4 {
		return errBadIndex
	}
	var path []byte
	for data = data[headerSize:]; count > 0; count-- {
		at := statSize + idSize + 2
		if len(data) < at+2 {
			return errBadIndex
		}
		if binary.BigEndian.Uint16(data[at-2:])&extendedFlag != 0 {
			at += 2
		}
		kept := 0
		if version == 4 {
			// The path is the last one less some bytes, plus the rest.
			dropped, size := offsetVarint(data[at:])
			if kept, at = len(path)-dropped, at+size; size == 0 || kept < 0 {
				return errBadIndex
			}
		}
		length := bytes.IndexByte(data[at:], 0)
		if length < 0 {
			return errBadIndex
		}
		path = append(path[:kept], data[at:at+length]...)
		visit(path, data[statSize:statSize+idSize])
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
