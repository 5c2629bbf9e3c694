package disks

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hint"
)

const (
	maxRoot, maxFiles = 128 << 30, 4 << 20
	// rootHead is the superblock, and room for the descriptors of twice maxRoot.
	rootHead = 1 + 2*maxRoot/blockSize/groupBlocks*descriptorSize/blockSize
)

// packer writes a file system that is full: the files' content as it comes, and then all that describes it.
type packer struct {
	volume
	inodes []*inode
	buffer []byte
}

// fromTar takes what backend.Unpacked.Flatten writes.
func fromTar(file *os.File, archive io.Reader) error {
	// Its list of backups is empty, so nothing interrupts a file's blocks.
	p := &packer{volume{file: file, next: rootHead, features: hasListedBackups}, firstInodes(), make([]byte, 1<<20)}
	for entries, count := tar.NewReader(archive), 0; p.err == nil; count++ {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return p.describe()
		} else if err != nil {
			return err
		}
		if count >= maxFiles || header.Size > maxRoot-p.next*blockSize {
			return hint.Because(hint.TooLarge, fmt.Errorf("it has over %d files, or over %d GiB", maxFiles, maxRoot>>30), "use a smaller image")
		}
		if err := p.add(header, entries); err != nil {
			return fmt.Errorf("the entry %.200q: %w", header.Name, err)
		}
	}
	return p.err
}

func (p *packer) find(name string) *inode {
	found := p.inodes[rootInode-1]
	for part := range strings.SplitSeq(path.Clean("/"+name), "/") {
		if part != "" && found != nil {
			found = found.children[part]
		}
	}
	return found
}

func (p *packer) add(header *tar.Header, content io.Reader) error {
	dirName, base := path.Split(path.Clean("/" + header.Name))
	dir, n := p.find(dirName), p.find(header.Name)
	switch {
	case dir == nil || dir.children == nil:
		return errors.New("its folder has not come before it")
	case len(base) > maxName || len(header.Linkname) >= blockSize:
		return errors.New("its name is too long")
	case n != nil && (n.children == nil || header.Typeflag != tar.TypeDir):
		return errors.New("its name is taken")
	}
	if header.Typeflag == tar.TypeLink {
		if n = p.find(header.Linkname); n == nil || n.children != nil || n.links >= maxLinks {
			return fmt.Errorf("%.200q is no file that can have another name", header.Linkname)
		}
		n.links++
		dir.children[base] = n
		return nil
	}
	if n == nil {
		var err error
		if n, err = p.create(dir, header, content); err != nil {
			return err
		}
		p.inodes, dir.children[base] = append(p.inodes, n), n
	}
	n.mode, n.uid, n.gid, n.modified = n.mode&typeMask|int(header.Mode&0o7777), header.Uid, header.Gid, header.ModTime
	if list := attributesOf(header.PAXRecords); len(list) > 0 {
		block, err := attributeBlock(list)
		if err != nil {
			return err
		}
		n.attributes = p.store(block)
	}
	return nil
}

func (p *packer) create(dir *inode, header *tar.Header, content io.Reader) (*inode, error) {
	n := &inode{number: len(p.inodes) + 1, links: 1}
	switch text := header.Linkname; {
	case header.Typeflag == tar.TypeDir:
		return newFolder(n.number, dir), nil
	case header.Typeflag == tar.TypeFifo:
		n.mode = typeFifo
	case header.Typeflag == tar.TypeSymlink && len(text) >= mapSize:
		n.mode, n.size, n.start = typeLink, int64(len(text)), p.store([]byte(text))
	case header.Typeflag == tar.TypeSymlink && text != "":
		n.mode, n.size, n.shortLink = typeLink, int64(len(text)), text
	case header.Typeflag == tar.TypeReg:
		n.mode, n.size, n.start = typeFile, header.Size, p.next
		return n, p.copy(content, header.Size)
	default:
		return nil, errors.New("it is no file, folder, link or pipe")
	}
	return n, nil
}

// copy leaves long runs of zeros as holes.
func (p *packer) copy(content io.Reader, size int64) error {
	for size > 0 && p.err == nil {
		piece := p.buffer[:min(size, int64(len(p.buffer)))]
		if _, err := io.ReadFull(content, piece); err != nil {
			return err
		}
		if size -= int64(len(piece)); bytes.Count(piece, []byte{0}) == len(piece) {
			p.take(unitsFor(int64(len(piece)), blockSize))
		} else {
			p.store(piece)
		}
	}
	return nil
}

// describe puts the inodes and the bitmaps after the content.
func (p *packer) describe() error {
	table, count := p.encodeInodes(p.inodes), int64(len(p.inodes))
	// The tables take room too, which may call for another group, and many small files call for groups by themselves.
	groups := unitsFor(count, groupBlocks)
	for ; ; groups++ {
		p.groupInodes = roundUp(unitsFor(count, groups), inodesPerBlock)
		if p.blocks = p.next + groups*(2+p.groupInodes/inodesPerBlock); p.blocks <= groups*groupBlocks {
			break
		}
	}
	used, tables := p.blocks, p.take(groups*p.groupInodes/inodesPerBlock)
	p.blocks = max(used, (groups-1)*groupBlocks+64)
	p.writeAt(table, tables*blockSize)
	for i := range groups {
		inodes := p.inodes[min(count, i*p.groupInodes):min(count, (i+1)*p.groupInodes)]
		taken := min(max(used-i*groupBlocks, 0), groupBlocks)
		g := group{
			inodeTable: tables + i*p.groupInodes/inodesPerBlock, flags: tableZeroed,
			freeBlocks: p.blocksIn(i) - taken, freeInodes: p.groupInodes - int64(len(inodes)), folders: countFolders(inodes),
		}
		blocks := bitmap(taken, p.blocksIn(i))
		if i == 0 {
			// The room that the descriptors did not need.
			for spare := 1 + unitsFor(groups*descriptorSize, blockSize); spare < rootHead; spare++ {
				blocks[spare/8] &^= 1 << (spare % 8)
				g.freeBlocks++
			}
		}
		g.blockBitmap = p.store(slices.Concat(blocks, bitmap(int64(len(inodes)), p.groupInodes)))
		g.inodeBitmap = g.blockBitmap + 1
		p.groups = append(p.groups, g)
	}
	return cmp.Or(p.finish(), p.file.Truncate(p.blocks*blockSize))
}
