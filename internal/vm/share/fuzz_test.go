//go:build linux || darwin

package share

import (
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/testkit"
)

// fuzzer makes requests that are mostly well-formed, of the ids that it has been given, so that they get far.
type fuzzer struct {
	*rand.Rand
	nodes, handles []uint64
}

func pick[T any](f *fuzzer, choices ...T) T { return choices[f.IntN(len(choices))] }

func (f *fuzzer) request() (uint32, []byte) {
	node := func() uint64 { return pick(f, f.nodes[max(0, len(f.nodes)-pick(f, 4, 30, 1<<30)):]...) }
	name := func() string {
		return pick(f, "w", "w", "a", "a", "b", "b", "c", "f", "d", "ro", "sealed", "secret", "vault", "outside", "..", "../outside")
	}
	handle, offset := pick(f, f.handles[max(0, len(f.handles)-8):]...), pick(f, 0, 0, 0, 5, uint64(1<<63))
	flags, mode := pick(f, readOnly, writeOnly, readWrite, 3)|pick(f, 0, 0, openTruncate, openAppend, openExclusive), pick(f, 0o700, 0o7777)
	choices := map[uint32][]any{
		opLookup: {name()}, opUnlink: {name()}, opRmdir: {name()}, opForget: {uint64(1)}, opGetattr: {f.IntN(2), 0, handle},
		opSetattr: setattrFields(f.IntN(512), handle, mode), opSymlink: {name(), pick(f, "../outside", "../outside/f", "secret", "sealed")},
		opMknod: {mode | f.IntN(16)<<12, 0, 0, 0, name()}, opMkdir: {mode, 0, name()}, opLink: {node(), name()},
		opRename2: {node(), f.IntN(4), 0, name(), name()}, opOpen: {flags, 0}, opCreate: {flags, mode, 0, 0, name()}, opRelease: {handle},
		opRead: {handle, offset, pick(f, 100, -1)}, opWrite: {handle, offset, 2, 0, uint64(0), flags, 0, "x"}, opReaddirplus: {handle, offset, f.IntN(2000)},
	}
	opcode := pick(f, opLookup, opOpen, opRead, opRename2, uint32(f.IntN(50)), uint32(f.IntN(50)), uint32(f.IntN(16)))
	if opcode == opFsync || opcode == opFsyncdir {
		opcode = opCreate // the disk would set the pace
	}
	message := request(opcode, node(), choices[opcode]...)
	switch body := message[inHeaderSize:]; f.IntN(30) {
	case 0:
		message = message[:f.IntN(len(message))]
	case 1:
		message = request(opcode, node(), body[:f.IntN(len(body)+1)])
	case 2:
		noise := make([]byte, f.IntN(100))
		for i := range noise {
			noise[i] = byte(f.Uint32())
		}
		// With its mode changed, a folder could not be cleaned up.
		if opcode != opSetattr && opcode != opMkdir {
			message = request(opcode, node(), noise)
		}
	}
	return opcode, message
}

func (f *fuzzer) learn(opcode uint32, reply []byte) {
	r := reader{rest: reply[outHeaderSize:]}
	if len(r.rest) >= entrySize && opcode != opReaddirplus && opcode != opRead {
		f.nodes = append(f.nodes, r.u64())
		r.take(entrySize - 8)
	}
	if len(r.rest) > 0 && (opcode == opOpen || opcode == opCreate) {
		f.handles = append(f.handles, r.u64())
	}
}

func describe(t *testing.T, dir string, names ...string) string {
	var text strings.Builder
	for _, name := range names {
		testkit.Check(t, filepath.WalkDir(filepath.Join(dir, name), func(path string, _ fs.DirEntry, err error) error {
			var info unix.Stat_t
			content, _ := os.ReadFile(path)
			if err == nil {
				err = unix.Lstat(path, &info)
			}
			fmt.Fprintln(&text, path, info.Ino, info.Mode, info.Nlink, info.Mtim, info.Ctim, string(content))
			return err
		}))
	}
	return text.String()
}

func TestRandomRequestsBreakNothing(t *testing.T) {
	for seed := range uint64(3) {
		dir := tree(t, "w/f", "w/a/f", "w/sealed/f", "w/sealed/d/f", "w/ro/shadowed", "ro/f", "ro/d/f")
		for _, name := range []string{"outside/f", "w/d/secret", "w/vault/f", "w/ro/f"} {
			testkit.Write(t, dir+"/"+name, "FORBIDDEN")
		}
		guarded := []string{"outside", "ro", "w/sealed", "w/d/secret", "w/vault", "w/ro"}
		was, before := describe(t, dir, guarded...), descriptors(t)
		mounts := []backend.Mount{
			shared(dir+"/w", "/w"), {Kind: backend.Shared, Source: dir + "/ro", Target: "/w/ro"}, seal("/w/sealed"), hide("/w/vault"), hide("/w/d/secret"),
		}
		c := serve(t, nil, mounts...)
		var guests sync.WaitGroup
		// The first seeds run alone, so that a failure can be repeated.
		for guest := range 1 + seed/2 {
			guests.Go(func() {
				f := &fuzzer{rand.New(rand.NewPCG(seed, guest)), []uint64{rootID, 0}, []uint64{0}}
				for range 15_000 {
					opcode, message := f.request()
					reply := c.Handle(message)
					if len(reply) > MaxMessage || bytes.Contains(reply, []byte("BIDDEN")) || bytes.Contains(reply, []byte("shadowed")) {
						t.Errorf("seed %d: %x has the reply %q", seed, message, reply)
					} else if reply != nil {
						f.learn(opcode, reply)
					}
				}
				if len(f.handles) < 20 {
					t.Errorf("seed %d opened only %d files", seed, len(f.handles))
				}
			})
		}
		guests.Wait()
		children := map[*node]int{}
		for e, n := range c.nodes.byEntry {
			children[e.parent]++
			c.equal(n.entry == e && c.nodes.byID[n.id] == n && c.nodes.byID[e.parent.id] == e.parent, true)
		}
		for _, n := range c.nodes.byID {
			c.equal(n.children, children[n])
		}
		c.restored(func() {}, mounts...).Close()
		c.equal(describe(t, dir, guarded...), was)
		c.equal(descriptors(t), before)
	}
}
