package boot

import "bytes"

// span returns nil unless all of it is within data.
func span(data []byte, at, size uint64) []byte {
	if at > uint64(len(data)) || size > uint64(len(data))-at {
		return nil
	}
	return data[at : at+size]
}

// number reads a little-endian one, or 0 beyond the end.
func number(data []byte, at, size uint64) (n uint64) {
	for i, b := range span(data, at, size) {
		n |= uint64(b) << (8 * i)
	}
	return n
}

func hasAt(data []byte, at uint64, text string) bool {
	return string(span(data, at, uint64(len(text)))) == text
}

// object is a 64-bit ELF file. Package debug/elf is not meant for a hostile one.
type object []byte

const elfMagic = "\x7fELF"

// arch returns a GOARCH, or "".
func (o object) arch() string {
	if !hasAt(o, 0, elfMagic+"\x02\x01") {
		return ""
	}
	return map[uint64]string{62: "amd64", 183: "arm64"}[number(o, 0x12, 2)]
}

const sectionHeaderSize, segmentHeaderSize = 64, 56

// section returns nil if there is none of that name.
func (o object) section(name string) []byte {
	headerOf := func(i uint64) []byte { return span(o, number(o, 0x28, 8)+i*sectionHeaderSize, sectionHeaderSize) }
	contentOf := func(header []byte) []byte { return span(o, number(header, 0x18, 8), number(header, 0x20, 8)) }
	names := contentOf(headerOf(number(o, 0x3e, 2)))
	for i := range number(o, 0x3c, 2) {
		if header := headerOf(i); header != nil && hasAt(names, number(header, 0, 4), name+"\x00") {
			return contentOf(header)
		}
	}
	return nil
}

// hasPVH reports whether a kernel has the note that says where to enter it, without which QEMU cannot boot an ELF file.
func (o object) hasPVH() bool {
	const noteSegment, mostSegments = 4, 32
	// The end of a note's header, which is its type, and then its name.
	entry := []byte("\x12\x00\x00\x00Xen\x00")
	for i := range min(number(o, 0x38, 2), mostSegments) {
		header := span(o, number(o, 0x20, 8)+i*segmentHeaderSize, segmentHeaderSize)
		if number(header, 0, 4) == noteSegment && bytes.Contains(span(o, number(header, 0x8, 8), number(header, 0x20, 8)), entry) {
			return true
		}
	}
	return false
}
