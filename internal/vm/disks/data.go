package disks

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/hutch/hutch/internal/hint"
)

const (
	// MaxSize bounds both disks.
	MaxSize = 8 << 40
	minData = 16 << 20
	// dataInodes in each group is one for every 8 KiB.
	dataInodes = groupBlocks / 2
)

// Data makes an empty, sparse ext4 disk if there is none at path, with a journal if it is lasting.
// Of one that is there it only extends the file, for the guest to grow into. It runs no program, so find is not used.
func Data(_ context.Context, _ func(string) string, path string, size int64, lasting bool) error {
	if size < minData || size > MaxSize {
		return hint.Wrap(fmt.Errorf("a virtual machine cannot have a disk of %d bytes", size), "set a disk limit between 16 MiB and 8 TiB")
	}
	size -= size % blockSize
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = makeWhole(path, lasting, func(file *os.File) error { return format(file, size, lasting) })
	case err == nil && info.Size() < size:
		err = os.Truncate(path, size)
	}
	if err != nil {
		return explainFull(fmt.Errorf("make the sandbox's disk: %w", err))
	}
	return nil
}

// format writes only the first group, the descriptors, and one bitmap of the last group. The kernel works out the rest as it gets there.
func format(file *os.File, size int64, journal bool) error {
	if err := file.Truncate(size); err != nil {
		return err
	}
	const tableBlocks = dataInodes / inodesPerBlock
	v := &volume{file: file, blocks: size / blockSize, groupInodes: dataInodes}
	// A last group too small for its own tables is left out.
	if rest := v.blocks % groupBlocks; rest < 2*tableBlocks {
		v.blocks -= rest
	}
	groups := unitsFor(v.blocks, groupBlocks)
	for i := range groups {
		start := i * groupBlocks
		if hasBackup(i) {
			start += 1 + unitsFor(groups*descriptorSize, blockSize)
		}
		v.groups = append(v.groups, group{
			blockBitmap: start, inodeBitmap: start + 1, inodeTable: start + 2, flags: inodesUntouched | blocksUntouched | tableZeroed,
			freeBlocks: i*groupBlocks + v.blocksIn(i) - (start + 2 + tableBlocks), freeInodes: dataInodes,
		})
	}
	first, inodes := &v.groups[0], firstInodes()
	v.next = first.inodeTable + tableBlocks
	if journal {
		inodes[journalInode-1] = v.addJournal()
	}
	v.writeAt(v.encodeInodes(inodes), first.inodeTable*blockSize)
	v.writeAt(bitmap(firstFreeInode, dataInodes), first.inodeBitmap*blockSize)
	first.freeBlocks, first.freeInodes, first.folders = v.blocksIn(0)-v.next, dataInodes-firstFreeInode, countFolders(inodes)
	first.flags &^= inodesUntouched
	for _, i := range []int64{0, groups - 1} {
		g := &v.groups[i]
		g.flags &^= blocksUntouched
		v.writeAt(bitmap(v.blocksIn(i)-g.freeBlocks, v.blocksIn(i)), g.blockBitmap*blockSize)
	}
	return v.finish()
}

// hasBackup reports whether a group starts with room for the superblock and the descriptors.
// A disk with no such room could not be grown while it is mounted.
func hasBackup(group int64) bool {
	for _, base := range []int64{3, 5, 7} {
		power := int64(1)
		for power < group {
			power *= base
		}
		if power == group {
			return true
		}
	}
	return group == 0
}

// addJournal keeps it to between 4 and 32 MiB, since all of it comes to count as used.
func (v *volume) addJournal() *inode {
	const magic, superblockV2 = 0xc03b3998, 4
	blocks := min(max(v.blocks/256, 1024), 8192)
	super := make([]byte, blockSize)
	// After the header: its size, the first block of its log, the first transaction, and at 0x40 its number of users.
	for at, n := range map[int]uint32{0x0: magic, 0x4: superblockV2, 0xc: blockSize, 0x10: uint32(blocks), 0x14: 1, 0x18: 1, 0x40: 1} {
		binary.BigEndian.PutUint32(super[at:], n)
	}
	start := v.take(blocks)
	v.writeAt(super, start*blockSize)
	v.features |= hasJournal
	return &inode{number: journalInode, mode: typeFile | 0o600, links: 1, modified: time.Now(), size: blocks * blockSize, start: start}
}
