package disks

import (
	"maps"
	"math"
	"slices"
	"time"
)

const (
	typeMask, typeFifo, typeFolder, typeFile, typeLink = 0xf000, 0x1000, 0x4000, 0x8000, 0xa000

	// inodeExtra is how much of an inode is used beyond the first 128 bytes.
	inodeExtra = 32
	// mapSize is the room in an inode for extents, or for the text of a link.
	mapSize   = 60
	maxExtent = 1 << 15
	maxLinks  = 65000
	maxName   = 255
)

// inode is a file whose content lies in one run of blocks.
type inode struct {
	number, mode, uid, gid, links int
	modified                      time.Time
	size, start                   int64
	// shortLink is the text of a link that needs no block.
	shortLink string
	// attributes is their block, or 0.
	attributes int64

	parent   *inode
	children map[string]*inode
}

// newFolder makes the root if parent is nil.
func newFolder(number int, parent *inode) *inode {
	folder := &inode{number: number, mode: typeFolder | 0o755, links: 2, modified: time.Unix(0, 0), parent: parent, children: map[string]*inode{}}
	if parent == nil {
		folder.parent = folder
	} else {
		parent.links++
	}
	return folder
}

// firstInodes returns those that every file system has, by their number less one.
func firstInodes() []*inode {
	inodes, root := make([]*inode, firstFreeInode), newFolder(rootInode, nil)
	lost := newFolder(firstFreeInode, root)
	lost.mode, root.children[lostAndFound] = typeFolder|0o700, lost
	inodes[rootInode-1], inodes[firstFreeInode-1] = root, lost
	return inodes
}

const lostAndFound = "lost+found"

// encodeInodes writes the blocks of folders and of extents, and returns the start of the inode table.
func (v *volume) encodeInodes(inodes []*inode) []byte {
	table := make([]byte, len(inodes)*inodeSize)
	for i, n := range inodes {
		if n != nil {
			v.encodeInode(table[i*inodeSize:], n)
		}
	}
	return table
}

func (v *volume) encodeInode(to []byte, n *inode) {
	const usesExtents = 0x80000
	links := n.links
	if n.children != nil {
		listing := n.listing()
		n.size, n.start = int64(len(listing)), v.store(listing)
		if links > maxLinks {
			links = 1 // too many to count
		}
	}
	var blocks int64
	if n.shortLink != "" {
		copy(to[0x28:], n.shortLink)
	} else if n.mode&typeMask != typeFifo {
		blocks = unitsFor(n.size, blockSize)
		blocks += v.mapBlocks(to[0x28:0x28+mapSize], n.start, blocks)
		put32(to, 0x20, usesExtents)
	}
	if n.attributes != 0 {
		blocks++
	}
	put16(to, 0x0, n.mode)
	put16(to, 0x2, n.uid)
	put32(to, 0x4, n.size)
	put16(to, 0x18, n.gid)
	put16(to, 0x1a, links)
	put32(to, 0x1c, blocks*(blockSize/512))
	put32(to, 0x68, n.attributes)
	put32(to, 0x6c, n.size>>32)
	put16(to, 0x78, n.uid>>16)
	put16(to, 0x7a, n.gid>>16)
	put16(to, 0x80, inodeExtra)
	// Each time is signed seconds, with two more bits of them beneath the nanoseconds.
	seconds := min(max(n.modified.Unix(), math.MinInt32), 3<<32)
	for _, at := range [][2]int{{0x8, 0x8c}, {0xc, 0x84}, {0x10, 0x88}} {
		put32(to, at[0], seconds)
		put32(to, at[1], int64(n.modified.Nanosecond())<<2|(seconds-int64(int32(seconds)))>>32)
	}
}

// mapBlocks writes the extents of a run, and returns how many blocks they took themselves. One level of those is enough for maxRoot.
func (v *volume) mapBlocks(to []byte, start, blocks int64) (taken int64) {
	const entrySize, magic = 12, 0xf30a
	const leafSpan = (blockSize/entrySize - 1) * maxExtent
	header := func(to []byte, entries int64, depth int) {
		put16(to, 0, magic)
		put16(to, 2, entries)
		put16(to, 4, len(to)/entrySize-1)
		put16(to, 6, depth)
	}
	leaf := func(to []byte, from, end int64) {
		header(to, unitsFor(end-from, maxExtent), 0)
		for at := entrySize; from < end; from, at = from+maxExtent, at+entrySize {
			put32(to, at, from)
			put16(to, at+4, min(end-from, maxExtent))
			put32(to, at+8, start+from)
		}
	}
	if blocks <= (mapSize/entrySize-1)*maxExtent {
		leaf(to, 0, blocks)
		return 0
	}
	taken = unitsFor(blocks, leafSpan)
	header(to, taken, 1)
	for i := range taken {
		block, at := make([]byte, blockSize), int(i+1)*entrySize
		leaf(block, i*leafSpan, min(blocks, (i+1)*leafSpan))
		put32(to, at, i*leafSpan)
		put32(to, at+4, v.store(block))
	}
	return taken
}

// listing returns a folder's blocks. The last entry of each reaches to its end.
func (n *inode) listing() []byte {
	var data []byte
	last := 0
	endBlock := func() {
		data = append(data, make([]byte, -len(data)&(blockSize-1))...)
		put16(data, last+4, len(data)-last)
	}
	add := func(name string, to *inode) {
		entry := make([]byte, roundUp(int64(8+len(name)), 4))
		put32(entry, 0, to.number)
		put16(entry, 4, len(entry))
		entry[6], entry[7] = byte(len(name)), to.listedType()
		copy(entry[8:], name)
		if len(data)%blockSize+len(entry) > blockSize {
			endBlock()
		}
		last, data = len(data), append(data, entry...)
	}
	add(".", n)
	add("..", n.parent)
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		add(name, n.children[name])
	}
	endBlock()
	return data
}

func (n *inode) listedType() byte {
	switch n.mode & typeMask {
	case typeFolder:
		return 2
	case typeFifo:
		return 5
	case typeLink:
		return 7
	}
	return 1
}

func countFolders(inodes []*inode) (count int64) {
	for _, n := range inodes {
		if n != nil && n.children != nil {
			count++
		}
	}
	return count
}
