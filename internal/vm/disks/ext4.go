package disks

import (
	"crypto/rand"
	"encoding/binary"
	"os"
	"time"
)

// The format is the one in Linux's Documentation/filesystems/ext4, with block numbers of 32 bits.
const (
	blockSize      = 4096
	groupBlocks    = 8 * blockSize
	descriptorSize = 32
	inodeSize      = 256
	inodesPerBlock = blockSize / inodeSize

	rootInode, journalInode, firstFreeInode = 2, 8, 11

	// The features that any kernel may ignore.
	hasJournal, hasAttributes, hasFolderIndex, hasListedBackups = 0x4, 0x8, 0x20, 0x200
	// Those that it must know.
	hasFileTypes, hasExtents, hasFlexGroups = 0x2, 0x40, 0x200
	// Those that it must know to write.
	hasSparseBackups, hasLargeFiles, hasHugeFiles, hasGroupSums, hasManyFolders, hasLargeInodes = 0x1, 0x2, 0x8, 0x10, 0x20, 0x40

	// The flags of a group.
	inodesUntouched, blocksUntouched, tableZeroed = 0x1, 0x2, 0x4
)

func put16[N int | int64](to []byte, at int, n N) { binary.LittleEndian.PutUint16(to[at:], uint16(n)) }
func put32[N int | int64](to []byte, at int, n N) { binary.LittleEndian.PutUint32(to[at:], uint32(n)) }

func roundUp(n, unit int64) int64 { return unitsFor(n, unit) * unit }

func unitsFor(n, unit int64) int64 { return (n + unit - 1) / unit }

// volume is a file system being written into an empty file. What is not written is a hole.
type volume struct {
	file *os.File
	// err is the first failure to write.
	err error
	// next is the first block that has not been given out.
	next int64

	blocks, groupInodes int64
	groups              []group
	features            int
}

// group is a descriptor.
type group struct {
	blockBitmap, inodeBitmap, inodeTable int64
	freeBlocks, freeInodes, folders      int64
	flags                                int
}

func (v *volume) writeAt(data []byte, offset int64) {
	if v.err == nil {
		_, v.err = v.file.WriteAt(data, offset)
	}
}

func (v *volume) take(blocks int64) (start int64) {
	start, v.next = v.next, v.next+blocks
	return start
}

// store puts data in the next blocks.
func (v *volume) store(data []byte) (start int64) {
	start = v.take(unitsFor(int64(len(data)), blockSize))
	v.writeAt(data, start*blockSize)
	return start
}

// blocksIn is less than groupBlocks only for the last group.
func (v *volume) blocksIn(group int64) int64 { return min(groupBlocks, v.blocks-group*groupBlocks) }

// bitmap marks the first used of total, and the bits beyond total, which stand for nothing.
func bitmap(used, total int64) []byte {
	bits := make([]byte, blockSize)
	for i := range int64(groupBlocks) {
		if i < used || i >= total {
			bits[i/8] |= 1 << (i % 8)
		}
	}
	return bits
}

// finish writes the descriptors and the superblock. Their backups are left as holes: each would take as much space again.
func (v *volume) finish() error {
	super, table := make([]byte, 1024), make([]byte, len(v.groups)*descriptorSize)
	uuid, hashSeed := super[0x68:0x78], super[0xec:0xfc]
	rand.Read(uuid)
	rand.Read(hashSeed)
	var freeBlocks, freeInodes int64
	uuidSum := crc16(0xffff, uuid)
	for i, g := range v.groups {
		d := table[i*descriptorSize:]
		put32(d, 0x0, g.blockBitmap)
		put32(d, 0x4, g.inodeBitmap)
		put32(d, 0x8, g.inodeTable)
		put16(d, 0xc, g.freeBlocks)
		put16(d, 0xe, g.freeInodes)
		put16(d, 0x10, g.folders)
		put16(d, 0x12, g.flags)
		put16(d, 0x1c, g.freeInodes) // those never used, at the table's end
		put16(d, 0x1e, int(crc16(crc16(uuidSum, binary.LittleEndian.AppendUint32(nil, uint32(i))), d[:0x1e])))
		freeBlocks, freeInodes = freeBlocks+g.freeBlocks, freeInodes+g.freeInodes
	}
	const (
		magic, clean, remountOnError, dynamicRevision = 0xef53, 1, 2, 1
		halfMD4, unsignedHash, attributesAndACLs      = 1, 0x2, 0xc
	)
	put32(super, 0x0, v.groupInodes*int64(len(v.groups)))
	put32(super, 0x4, v.blocks)
	put32(super, 0xc, freeBlocks)
	put32(super, 0x10, freeInodes)
	put32(super, 0x18, 2) // a block is 1024<<2 bytes,
	put32(super, 0x1c, 2) // and so is a cluster
	put32(super, 0x20, groupBlocks)
	put32(super, 0x24, groupBlocks)
	put32(super, 0x28, v.groupInodes)
	put16(super, 0x36, -1) // no number of mounts calls for a check
	put16(super, 0x38, magic)
	put16(super, 0x3a, clean)
	put16(super, 0x3c, remountOnError)
	put32(super, 0x4c, dynamicRevision)
	put32(super, 0x54, firstFreeInode)
	put16(super, 0x58, inodeSize)
	put32(super, 0x5c, v.features|hasAttributes|hasFolderIndex)
	put32(super, 0x60, hasFileTypes|hasExtents|hasFlexGroups)
	put32(super, 0x64, hasSparseBackups|hasLargeFiles|hasHugeFiles|hasGroupSums|hasManyFolders|hasLargeInodes)
	if v.features&hasJournal != 0 {
		put32(super, 0xe0, journalInode)
	}
	super[0xfc] = halfMD4
	put32(super, 0x100, attributesAndACLs)
	put32(super, 0x108, time.Now().Unix())
	put16(super, 0x15c, inodeExtra)
	put16(super, 0x15e, inodeExtra)
	put32(super, 0x160, unsignedHash)
	super[0x174] = 4 // the kernel fills 1<<4 groups as one
	v.writeAt(super, 1024)
	v.writeAt(table, blockSize)
	return v.err
}

func crc16(sum uint16, data []byte) uint16 {
	for _, b := range data {
		sum ^= uint16(b)
		for range 8 {
			sum = sum>>1 ^ 0xa001*(sum&1)
		}
	}
	return sum
}
