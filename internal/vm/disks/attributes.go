package disks

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
)

// attribute is an extended one. space is the number that stands for the start of its name.
type attribute struct {
	space int
	name  string
	value []byte
}

// attributesOf returns those of a tar header's records that ext4 knows, in the order in which it searches them.
func attributesOf(records map[string]string) (list []attribute) {
	for key, value := range records {
		full, is := strings.CutPrefix(key, "SCHILY.xattr.")
		space, name, _ := strings.Cut(full, ".")
		switch {
		case !is || name == "":
		case strings.HasPrefix(name, "overlay."): // an image must not speak to the overlay
		case space == "user":
			list = append(list, attribute{1, name, []byte(value)})
		case full == "system.posix_acl_access":
			list = append(list, attribute{2, "", packACL([]byte(value))})
		case full == "system.posix_acl_default":
			list = append(list, attribute{3, "", packACL([]byte(value))})
		case space == "trusted":
			list = append(list, attribute{4, name, []byte(value)})
		case space == "security":
			list = append(list, attribute{6, name, []byte(value)})
		}
	}
	slices.SortFunc(list, func(a, b attribute) int {
		return cmp.Or(a.space-b.space, len(a.name)-len(b.name), strings.Compare(a.name, b.name))
	})
	return list
}

// packACL turns what getxattr gives into what ext4 stores, where only the entries that name somebody have an id.
func packACL(acl []byte) []byte {
	const namedUser, namedGroup = 0x2, 0x8
	packed := []byte{1, 0, 0, 0}
	for at := 4; at+8 <= len(acl); at += 8 {
		size := 4
		if acl[at] == namedUser || acl[at] == namedGroup {
			size = 8
		}
		packed = append(packed, acl[at:at+size]...)
	}
	return packed
}

// attributeBlock has the names from its start, and the values from its end.
func attributeBlock(list []attribute) ([]byte, error) {
	const magic, headerSize, entrySize = int64(0xea020000), 32, 16
	block, at, end := make([]byte, blockSize), headerSize, blockSize
	put32(block, 0, magic)
	put32(block, 4, 1) // inodes that use it
	put32(block, 8, 1) // blocks
	for _, a := range list {
		next, padded := at+int(roundUp(int64(entrySize+len(a.name)), 4)), int(roundUp(int64(len(a.value)), 4))
		if end -= padded; next+4 > end || len(a.name) > maxName {
			return nil, errors.New("its extended attributes take more than 4 KiB")
		}
		block[at], block[at+1] = byte(len(a.name)), byte(a.space)
		put16(block, at+2, end%blockSize)
		put32(block, at+8, len(a.value))
		copy(block[at+entrySize:], a.name)
		copy(block[end:], a.value)
		var hash uint32
		for _, c := range []byte(a.name) {
			hash = hash<<5 ^ hash>>27 ^ uint32(c)
		}
		for word := range slices.Chunk(block[end:end+padded], 4) {
			hash = hash<<16 ^ hash>>16 ^ binary.LittleEndian.Uint32(word)
		}
		put32(block, at+12, int64(hash))
		at = next
	}
	return block, nil
}
