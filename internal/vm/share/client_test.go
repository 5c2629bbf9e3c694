//go:build linux || darwin

package share

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/testkit"
)

const readOnly, writeOnly, readWrite = 0, 1, 2

var testOwner = link.Account{UID: 1234, GID: 4321}

// client asks what a kernel would, and also what one never would.
type client struct {
	*Server
	t *testing.T
}

func serve(t *testing.T, saved []byte, mounts ...backend.Mount) client {
	t.Helper()
	s, err := New(mounts, testOwner, saved)
	testkit.Check(t, err)
	t.Cleanup(func() { s.Close() })
	return client{s, t}
}

// tree makes a folder of files, each of which holds its own name.
func tree(t *testing.T, names ...string) string {
	dir := testkit.TempDir(t)
	for _, name := range names {
		testkit.Write(t, filepath.Join(dir, name), name)
	}
	return dir
}

func shared(source, target string) backend.Mount {
	return backend.Mount{Kind: backend.Shared, Source: source, Target: target, Writable: true}
}
func hide(target string) backend.Mount { return backend.Mount{Kind: backend.Hide, Target: target} }
func seal(target string) backend.Mount { return backend.Mount{Kind: backend.Seal, Target: target} }

func descriptors(t *testing.T) int {
	dir, err := os.Open("/dev/fd")
	testkit.Check(t, err)
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	testkit.Check(t, err)
	return len(names)
}

// request takes an int for a field of 32 bits.
func request(opcode uint32, node uint64, fields ...any) []byte {
	var body, w writer
	for _, field := range fields {
		switch field := field.(type) {
		case int:
			body.u32(uint32(field))
		case uint64:
			body.u64(field)
		case string:
			body.text(field)
		case []byte:
			body = append(body, field...)
		}
	}
	w.u32(uint32(inHeaderSize+len(body)), opcode)
	w.u64(7, node, 0, 0)
	return append(w, body...)
}

func (c client) ask(opcode uint32, node uint64, fields ...any) (*reader, int32) {
	c.t.Helper()
	reply := c.Handle(request(opcode, node, fields...))
	r := &reader{rest: reply}
	length, errno, unique := r.u32(), -int32(r.u32()), r.u64()
	if int(length) != len(reply) || unique != 7 {
		c.t.Fatalf("operation %d has the reply %x", opcode, reply)
	}
	return r, errno
}

func (c client) try(opcode uint32, node uint64, fields ...any) int32 {
	c.t.Helper()
	_, errno := c.ask(opcode, node, fields...)
	return errno
}

func (c client) must(opcode uint32, node uint64, fields ...any) *reader {
	c.t.Helper()
	r, errno := c.ask(opcode, node, fields...)
	if errno != 0 {
		c.t.Fatalf("operation %d with %v: error %d", opcode, fields, errno)
	}
	return r
}

func (c client) want(wanted error, got int32) {
	c.t.Helper()
	if got != linuxErrno(wanted) {
		c.t.Errorf("got error %d, want %v", got, wanted)
	}
}

func (c client) equal(got, wanted any) {
	c.t.Helper()
	if got != wanted {
		c.t.Errorf("got %#v, want %#v", got, wanted)
	}
}

func (c client) node(target string) uint64 {
	c.t.Helper()
	id := uint64(rootID)
	for name := range strings.FieldsFuncSeq(target, func(r rune) bool { return r == '/' }) {
		id = c.must(opLookup, id, name).u64()
	}
	return id
}

// at is for an operation whose last field is the name.
func (c client) at(opcode uint32, target string, fields ...any) int32 {
	c.t.Helper()
	return c.try(opcode, c.node(path.Dir(target)), append(fields, path.Base(target))...)
}

func (c client) create(target string) int32 { return c.at(opCreate, target, readWrite, 0o644, 0, 0) }
func (c client) mkdir(target string) int32  { return c.at(opMkdir, target, 0o755, 0) }
func (c client) link(from, to string) int32 { return c.at(opLink, to, c.node(from)) }

func (c client) rename(from, to string, flags int) int32 {
	return c.try(opRename2, c.node(path.Dir(from)), c.node(path.Dir(to)), flags, 0, path.Base(from), path.Base(to))
}

func setattrFields(valid int, handle uint64, mode int) []any {
	return []any{valid, 0, handle, make([]byte, 52), mode, 0, 99, 99, 0}
}

func (c client) setattr(target string, valid, mode int) int32 {
	return c.try(opSetattr, c.node(target), setattrFields(valid, 0, mode)...)
}

func (c client) open(target string, flags int) uint64 {
	c.t.Helper()
	return c.must(opOpen, c.node(target), flags, 0).u64()
}

func (c client) write(handle uint64, flags int, text string) int32 {
	return c.try(opWrite, 0, handle, uint64(0), len(text), 0, uint64(0), flags, 0, []byte(text))
}

func (c client) read(target string) string {
	c.t.Helper()
	handle := c.open(target, readOnly)
	defer c.must(opRelease, 0, handle)
	return string(c.must(opRead, 0, handle, uint64(0), 4096).rest)
}

type attributes struct {
	inode, size           uint64
	mode, links, uid, gid uint32
}

func (c client) stat(node uint64) (a attributes) {
	c.t.Helper()
	r := c.must(opGetattr, node, 0, 0, uint64(0))
	r.take(16)
	a.inode, a.size = r.u64(), r.u64()
	r.take(44)
	a.mode, a.links, a.uid, a.gid = r.u32(), r.u32(), r.u32(), r.u32()
	return a
}

// page leaves out the dots.
func (c client) page(node, offset uint64) (names []string, next uint64) {
	for r := c.must(opReaddirplus, node, uint64(0), offset, 1024); len(r.rest) > 0; {
		r.take(entrySize + 8)
		next = r.u64()
		length := uint32(r.u64())
		if name := string(r.take(length)); name != "." && name != ".." {
			names = append(names, name)
		}
		r.take(-length & 7)
	}
	return names, next
}

func (c client) list(target string) string {
	node := c.node(target)
	c.must(opOpendir, node, 0, 0)
	all, offset := c.page(node, 0)
	for offset != 0 {
		var names []string
		names, offset = c.page(node, offset)
		all = append(all, names...)
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

// wantChanges tries each kind of change in a folder that has the file f and the folder d.
func (c client) wantChanges(dir string, wanted error) {
	c.t.Helper()
	for _, got := range []int32{
		c.try(opOpen, c.node(dir+"/f"), writeOnly, 0), c.try(opOpen, c.node(dir+"/f"), readOnly|openTruncate, 0), c.try(opAccess, c.node(dir+"/f"), mayWrite, 0),
		c.setattr(dir+"/f", setSize, 0), c.setattr(dir+"/f", setMode, 0o600), c.setattr(dir+"/f", setMtime, 0), c.setattr(dir, setMode, 0o700),
		c.try(opSetattr, c.node(dir+"/f"), setattrFields(setMode|setByHandle, c.open(dir+"/f", readOnly), 0o644)...),
		c.create(dir + "/new"), c.mkdir(dir + "/folder"), c.try(opSymlink, c.node(dir), "soft", "f"), c.at(opMknod, dir+"/pipe", unix.S_IFIFO|0o600, 0, 0, 0),
		c.link(dir+"/f", dir+"/hard"), c.rename(dir+"/d", dir+"/e", 0), c.at(opUnlink, dir+"/f"),
	} {
		c.want(wanted, got)
	}
}
