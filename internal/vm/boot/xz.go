package boot

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"hash/crc64"
	"math/bits"

	"github.com/ulikunitz/xz/lzma"
)

// unxz reads the container itself: the library's reader lacks the filter of x86 kernels, and takes as much memory as a file asks.
func unxz(data []byte, limit int) (plain []byte, err error) {
	const headerSize, mostBlocks = 12, 256
	check := number(data, 7, 1)
	at := uint64(headerSize)
	for range mostBlocks {
		if hasAt(data, at, "\x00") {
			return plain, nil // the index
		}
		header := span(data, at, (number(data, at, 1)+1)*4)
		x86, dictionary, err := xzFilters(header)
		if err != nil {
			return nil, err
		}
		packed := bytes.NewReader(data[at+uint64(len(header)):])
		stream, err := lzma.Reader2Config{DictCap: min(dictionary, max(limit, lzma.MinDictCap))}.NewReader2(packed)
		if err != nil {
			return nil, err
		}
		block, err := readAtMost(stream, limit-len(plain))
		if err != nil {
			return nil, err
		}
		if x86 {
			restoreCalls(block)
		}
		sum := xzSum(check, block)
		if at = uint64(len(data)-packed.Len()+3) &^ 3; !hasAt(data, at, string(sum)) {
			return nil, errCorrupt
		}
		plain, at = append(plain, block...), at+uint64(len(sum))
	}
	return nil, errTooLarge
}

// xzFilters reads a block's header.
func xzFilters(header []byte) (x86 bool, dictionary int, err error) {
	if len(header) < 8 {
		return false, 0, errCorrupt
	}
	rest := header[2:]
	for range bits.OnesCount8(header[1] & 0xc0) { // its sizes
		_, n := binary.Uvarint(rest)
		rest = rest[max(n, 0):]
	}
	// Each filter is its number, the size of its settings, and those.
	rest, x86 = bytes.CutPrefix(rest, []byte{0x04, 0})
	if !hasAt(rest, 0, "\x21\x01") {
		return false, 0, errors.New("it has an unknown xz filter")
	}
	code := min(number(rest, 2, 1), 36)
	return x86, (2 | int(code&1)) << (code/2 + 11), nil
}

func xzSum(kind uint64, block []byte) []byte {
	switch kind {
	case 0x1:
		return binary.LittleEndian.AppendUint32(nil, crc32.ChecksumIEEE(block))
	case 0x4:
		return binary.LittleEndian.AppendUint64(nil, crc64.Checksum(block, crc64.MakeTable(crc64.ECMA)))
	case 0xa:
		sum := sha256.Sum256(block)
		return sum[:]
	}
	return nil
}

// restoreCalls makes the targets of near calls and jumps relative again, which xz made absolute so that they would repeat.
func restoreCalls(code []byte) {
	isNear := func(top byte) bool { return top == 0 || top == 0xff }
	// passed has a bit for each of the last three bytes that was such an opcode, and was left alone.
	var passed uint8
	for i := 0; i+5 <= len(code); i++ {
		before := passed
		if passed = passed << 1 & 7; code[i]&0xfe != 0xe8 {
			continue
		}
		// The operand of an opcode that far back ends within this one's.
		back := bits.Len8(before)
		if !isNear(code[i+4]) || bits.OnesCount8(before) > 1 || back > 0 && isNear(code[i+4-back]) {
			passed |= 1
			continue
		}
		next := uint32(i + 5)
		target := binary.LittleEndian.Uint32(code[i+1:]) - next
		if back > 0 && isNear(byte(target>>(24-8*back))) {
			target = target ^ (1<<(32-8*back) - 1) - next
		}
		binary.LittleEndian.PutUint32(code[i+1:], uint32(int32(target<<7)>>7))
		i, passed = i+4, 0
	}
}
