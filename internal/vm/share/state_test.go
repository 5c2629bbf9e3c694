//go:build linux || darwin

package share

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/vm"
)

func numbered(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%d/%d", i%10, i))
	}
	return names
}

func TestNodesAndHandlesAreBounded(t *testing.T) {
	names := numbered(500)
	c := serve(t, nil, shared(tree(t, names...), "/w"))
	c.maxNodes, c.maxHandles = 64, 3
	held, folder := c.open("/w/0/0", readOnly), c.node("/w/9")
	before := descriptors(t)
	for _, name := range names {
		c.equal(c.read("/w/"+name), name)
	}
	c.equal(descriptors(t), before)
	c.equal(len(c.nodes.byID) <= c.maxNodes, true)
	c.must(opLookup, folder, "9")
	c.open("/w/1/1", readOnly)
	c.open("/w/1/1", readOnly)
	c.want(unix.ENFILE, c.try(opOpen, c.node("/w/1/1"), readOnly, 0))
	c.want(unix.ENFILE, c.create("/w/new"))
	c.must(opRelease, 0, held)
	c.want(nil, c.create("/w/new"))
}

func TestNodesFollowRenamesAndAreForgotten(t *testing.T) {
	c := serve(t, nil, shared(tree(t, "a/f", "b/longer"), "/w"))
	short, long := c.node("/w/a/f"), c.node("/w/b/longer")
	c.want(unix.EEXIST, c.rename("/w/a/f", "/w/b/longer", renameNoReplace))
	c.want(nil, c.rename("/w/a/f", "/w/b/longer", renameExchange))
	c.want(nil, c.rename("/w/a", "/w/b/a", 0))
	c.equal([2]uint64{c.node("/w/b/longer"), c.node("/w/b/a/f")}, [2]uint64{short, long})
	c.want(nil, c.rename("/w/b/a/f", "/w/b/longer", 0))
	// Whoever had looked the old file up still gets it.
	old := c.must(opOpen, short, readOnly, 0).u64()
	c.equal(string(c.must(opRead, 0, old, uint64(0), 100).rest), "a/f")
	c.must(opRelease, 0, old)
	c.equal(c.stat(long).size, uint64(len("b/longer")))
	for id := range c.lastID + 1 {
		c.equal(c.Handle(request(opBatchForget, 0, 1, 0, id, uint64(1000))) == nil, true)
	}
	c.equal(len(c.nodes.byID)+len(c.nodes.byEntry)+len(c.handles), 1)
}

func TestUnlinkedFilesCountOnce(t *testing.T) {
	c := serve(t, nil, shared(tree(t, "f"), "/w"))
	node, first, second := c.node("/w/f"), c.open("/w/f", writeOnly), c.open("/w/f", readOnly)
	c.want(nil, c.write(first, 0, strings.Repeat("x", 4096)))
	c.must(opFsync, 0, first, 0, 0)
	c.equal(c.UnlinkedBytes(), int64(0))
	c.want(nil, c.at(opUnlink, "/w/f"))
	c.equal(c.stat(node).links, uint32(0))
	both := c.UnlinkedBytes()
	c.must(opRelease, 0, first)
	c.equal(both > 0 && c.UnlinkedBytes() == both, true)
	c.must(opRelease, 0, second)
	c.equal(c.UnlinkedBytes(), int64(0))
}

func TestAppendingOverwritesNothingOfTheHosts(t *testing.T) {
	c := serve(t, nil, shared(tree(t, "log"), "/w"))
	handle := c.open("/w/log", writeOnly|openAppend)
	c.want(nil, c.write(handle, openAppend, "+")|c.write(handle, 0, "L"))
	c.equal(c.read("/w/log"), "Log+")
}

func TestAFileStandsInForASocket(t *testing.T) {
	dir := tree(t)
	c := serve(t, nil, shared(dir, "/w"))
	c.mknod = func(int, string, uint32) error { return unix.ENOTSUP }
	c.want(nil, c.at(opMknod, "/w/s", unix.S_IFSOCK|0o600, 0, 0, 0))
	c = c.restored(func() {}, shared(dir, "/w"))
	c.equal(c.stat(c.node("/w/s")).mode, uint32(unix.S_IFSOCK|0o600))
	c.equal(testkit.Read(t, dir+"/s"), "")
	c.want(nil, c.at(opUnlink, "/w/s")|c.create("/w/s"))
	c.equal(c.stat(c.node("/w/s")).mode, uint32(unix.S_IFREG|0o644))
}

func (c client) restored(meanwhile func(), mounts ...backend.Mount) client {
	saved, err := c.Save()
	testkit.Check(c.t, errors.Join(err, c.Close()))
	meanwhile()
	return serve(c.t, saved, mounts...)
}

func TestARestoredServerGoesByTodaysPlan(t *testing.T) {
	dir := tree(t, "d/kept", "replaced", "sealed", "late", "moved", "new")
	c := serve(t, nil, shared(dir, "/w"), hide("/w/moved"))
	folder, kept, replaced, sealed := c.node("/w/d"), c.open("/w/d/kept", writeOnly), c.open("/w/replaced", writeOnly), c.open("/w/sealed", writeOnly)
	made := c.must(opCreate, folder, writeOnly, 0o444, 0, 0, "object")
	made.take(entrySize)
	inode := c.stat(folder).inode
	testkit.Check(t, c.Cover(hide("/w/late")))
	c = c.restored(func() {
		testkit.Check(t, errors.Join(os.Rename(dir+"/new", dir+"/replaced"), os.Rename(dir+"/moved", dir+"/away")))
	}, shared(dir, "/w"), seal("/w/sealed"))
	c.want(nil, c.write(kept, 0, "D")|c.write(made.u64(), 0, "packed"))
	c.want(unix.ESTALE, c.write(replaced, 0, "x"))
	c.want(unix.ESTALE, c.write(sealed, 0, "x"))
	c.equal([2]uint64{c.node("/w/d"), c.stat(folder).inode}, [2]uint64{folder, inode})
	c.equal(c.stat(c.node("/w/d/object")).mode, uint32(unix.S_IFREG|0o444))
	c.equal(c.read("/w/d/kept")+c.read("/w/late")+c.read("/w/away")+c.read("/w/d/object"), "D/keptpacked")
}

func TestAListingOutlastsRemovalsAndARestore(t *testing.T) {
	dir := tree(t, numbered(300)...)
	c := serve(t, nil, shared(dir, "/w"))
	all, folder := c.list("/w/0"), c.node("/w/0")
	var seen []string
	for names, offset := c.page(folder, 0); offset != 0; names, offset = c.page(folder, offset) {
		for _, name := range names {
			c.must(opUnlink, folder, name)
		}
		seen, c = append(seen, names...), c.restored(func() {}, shared(dir, "/w"))
	}
	slices.Sort(seen)
	c.equal(len(seen), 30)
	c.equal(strings.Join(seen, " "), all)
}

func TestADamagedSaveIsRefusedOrHarmless(t *testing.T) {
	mounts := []backend.Mount{shared(tree(t, "d/f", "secret", "late"), "/w"), hide("/w/secret")}
	c := serve(t, nil, mounts...)
	handle := c.open("/w/d/f", readWrite)
	testkit.Check(t, c.Cover(seal("/w/late")))
	saved, err := c.Save()
	testkit.Check(t, err)
	before := descriptors(t)
	for size := 1; size < len(saved); size++ {
		if _, err := New(mounts, testOwner, saved[:size]); !errors.Is(err, vm.ErrDamaged) {
			t.Fatalf("the first %d bytes: %v", size, err)
		}
	}
	for i := range saved {
		for _, bits := range []byte{1, 0xff} {
			changed := slices.Clone(saved)
			changed[i] ^= bits
			s, err := New(mounts, testOwner, changed)
			if err != nil {
				c.equal(errors.Is(err, vm.ErrDamaged), true)
				continue
			}
			other := client{s, t}
			other.write(handle, 0, "x")
			c.equal(other.read("/w/secret"), "")
			s.Close()
		}
	}
	c.equal(descriptors(t), before)
}

func TestTenTimesTheOpenFiles(t *testing.T) {
	c := serve(t, nil, shared(tree(t, "file"), "/w"))
	first, node := c.open("/w/file", readOnly), c.node("/w/file")
	c.equal(c.maxHandles <= 16384, true)
	for range c.maxHandles - 1 {
		c.must(opOpen, node, readOnly, 0)
	}
	for i := 0; i < 9*c.maxHandles && !t.Failed(); i++ {
		c.want(unix.ENFILE, c.try(opOpen, node, readOnly, 0))
	}
	c.must(opRelease, 0, first)
	c.equal(c.read("/w/file"), "file")
}
