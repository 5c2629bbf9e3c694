//go:build unix

package disks

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/fileinfo"
	"github.com/hutch/hutch/internal/testkit"
)

func e2fsprogs(t *testing.T, program string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		program = testkit.Require(t, "/sbin/"+program, "install e2fsprogs")
	}
	out, err := exec.Command(program, args...).CombinedOutput()
	// e2fsck passes over some faults, such as wrong totals, with only a question.
	if err != nil || strings.Contains(string(out), "? no") {
		t.Fatalf("%s: %v\n%.2000s", program, err, out)
	}
	return string(out)
}

type entry struct {
	tar.Header
	content string
}

func imageOf(id string, entries ...entry) backend.Unpacked {
	return backend.Unpacked{ID: id, Flatten: func(to io.Writer) error {
		out := tar.NewWriter(to)
		for _, e := range entries {
			e.Size, e.Format = int64(len(e.content)), tar.FormatPAX
			if err := out.WriteHeader(&e.Header); err != nil {
				return err
			}
			_, _ = io.WriteString(out, e.content)
		}
		return out.Close()
	}}
}

func TestRootHasTheImageAsItIs(t *testing.T) {
	const acl = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\x07\x00\x00\x00" + "\x04\x00\x04\x00\xff\xff\xff\xff" +
		"\x10\x00\x04\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"
	long, content := strings.Repeat("far/", 15), strings.Repeat("\x00", 1<<20)+strings.Repeat("text", 300_001)
	entries := []entry{
		{Header: tar.Header{Name: "./", Mode: 0o755}},
		{Header: tar.Header{Name: "home/", Mode: 0o2750, Uid: 1234, Gid: 70000, ModTime: time.Unix(5e9, 7)}},
		{tar.Header{Name: "home/su", Mode: 0o4755, PAXRecords: map[string]string{
			"SCHILY.xattr.user.b": "one", "SCHILY.xattr.security.a": "three", "SCHILY.xattr.trusted.overlay.opaque": "y", "SCHILY.xattr.system.posix_acl_access": acl,
		}}, content},
		{Header: tar.Header{Name: "twin", Typeflag: tar.TypeLink, Linkname: "home/su"}},
		{Header: tar.Header{Name: "short", Typeflag: tar.TypeSymlink, Linkname: long[1:]}},
		{Header: tar.Header{Name: "long", Typeflag: tar.TypeSymlink, Linkname: long}},
		{Header: tar.Header{Name: "pipe", Typeflag: tar.TypeFifo}},
		{tar.Header{Name: ".wh.plain"}, "kept"},
	}
	// More than one group has inodes for.
	for i := range 33_000 {
		if i%1000 == 0 {
			entries = append(entries, entry{Header: tar.Header{Name: fmt.Sprint(i/1000, "/")}})
		}
		entries = append(entries, entry{Header: tar.Header{Name: fmt.Sprint(i/1000, "/", i)}})
	}
	path, err := Root(t.Context(), t.TempDir(), imageOf("a", entries...), nil)
	testkit.Check(t, err)
	e2fsprogs(t, "e2fsck", "-fn", path)
	for request, wants := range map[string][]string{
		"stat home":     {"Mode:  02750", "User:  1234", "Group: 70000", "mtime: 0x2a05f200:0000001d"},
		"stat twin":     {"Mode:  04755", "Links: 2", `user.b (3) = "one"`, `security.a (5) = "three"`, "system.posix_acl_access"},
		"cat twin":      {content},
		"stat short":    {long[1:]},
		"cat long":      {long},
		"stat pipe":     {"FIFO"},
		"cat .wh.plain": {"kept"},
		"stat 32/32999": {"regular"},
	} {
		got := e2fsprogs(t, "debugfs", "-R", request, path)
		for _, want := range wants {
			if !strings.Contains(got, want) || strings.Contains(got, "overlay") {
				t.Errorf("%s: no %.40q in %.900s", request, want, got)
			}
		}
	}
}

func TestAFileOfManyExtentsIsMapped(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/disk")
	testkit.Check(t, err)
	defer file.Close()
	const size = 50<<30 + 1
	p := &packer{volume: volume{file: file, next: rootHead, features: hasListedBackups}, inodes: firstInodes()}
	huge := &inode{number: firstFreeInode + 1, mode: typeFile, links: 1, size: size, start: p.take(size / blockSize)}
	last := p.store([]byte("z"))
	p.inodes, p.find("/").children["huge"] = append(p.inodes, huge), huge
	testkit.Check(t, p.describe())
	e2fsprogs(t, "e2fsck", "-fn", file.Name())
	if got := e2fsprogs(t, "debugfs", "-R", fmt.Sprint("bmap huge ", size/blockSize), file.Name()); !strings.HasSuffix(got, fmt.Sprintln(last)) {
		t.Errorf("its last block is not %d: %s", last, got)
	}
}

func TestRootIsMadeOnceAndOnlyWhole(t *testing.T) {
	cache, good := t.TempDir(), imageOf("a", entry{tar.Header{Name: "file"}, "text"})
	broken := backend.Unpacked{ID: "a", Flatten: func(to io.Writer) error { return errors.Join(good.Flatten(to), errors.New("cut short")) }}
	ctx, cancel := context.WithCancel(t.Context())
	cancelled := backend.Unpacked{ID: "a", Flatten: func(io.Writer) error { cancel(); <-t.Context().Done(); return nil }}
	for _, image := range []backend.Unpacked{broken, imageOf("a", entry{Header: tar.Header{Name: "no/folder"}}), cancelled} {
		_, err := Root(ctx, cache, image, nil)
		if left, _ := filepath.Glob(cache + "/*/*/*"); err == nil || len(left) > 0 {
			t.Fatalf("%v, and %q are left", err, left)
		}
	}
	testkit.Write(t, filepath.Join(cache, rootsDir, folderOf("a"), rootFile+".new"), "of one who was killed")
	var made atomic.Int32
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			if _, err := Root(t.Context(), cache, good, func(string) { made.Add(1) }); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	path, err := Root(t.Context(), cache, broken, nil)
	if err != nil || made.Load() != 1 {
		t.Fatalf("it was made %d times: %v", made.Load(), err)
	}
	e2fsprogs(t, "e2fsck", "-fn", path)
	if kept, removed := Prune(cache, []string{"a"}), Prune(cache, []string{"b"}); len(kept) != 0 || len(removed) != 1 {
		t.Errorf("removed %q, then %q", kept, removed)
	}
}

func TestDataIsSoundAndNearlyEmpty(t *testing.T) {
	for _, size := range []int64{minData, 129 << 20, 1<<30 + 20<<20 + 1, 500 << 30} {
		for _, lasting := range []bool{false, true} {
			path := t.TempDir() + "/data"
			testkit.Check(t, Data(t.Context(), nil, path, size, lasting))
			e2fsprogs(t, "e2fsck", "-fn", path)
			journal := strings.Contains(e2fsprogs(t, "dumpe2fs", "-h", path), "has_journal")
			if info, _ := fileinfo.Stat(path); info.Used > 256<<10 || info.Size != size-size%blockSize || journal != lasting {
				t.Errorf("of %d bytes, lasting %v: %+v, journal %v", size, lasting, info, journal)
			}
		}
	}
}

func TestDataOnlyGrows(t *testing.T) {
	path := testkit.Write(t, t.TempDir()+"/data", "the guest's")
	for _, size := range []int64{2 * minData, minData} {
		testkit.Check(t, Data(t.Context(), nil, path, size, true))
		if got := testkit.Read(t, path); len(got) != 2*minData || strings.TrimRight(got, "\x00") != "the guest's" {
			t.Errorf("it has %d bytes: %.20q", len(got), got)
		}
	}
	if Data(t.Context(), nil, path, minData-1, true) == nil || Data(t.Context(), nil, path, MaxSize+1, true) == nil {
		t.Error("an impossible size was taken")
	}
}

func TestAnImageOfTenTimesTheSizeIsRefused(t *testing.T) {
	cache := t.TempDir()
	_, err := Root(t.Context(), cache, backend.Unpacked{ID: "a", Flatten: func(to io.Writer) error {
		return tar.NewWriter(to).WriteHeader(&tar.Header{Name: "large", Size: 10 * 128 << 30})
	}}, nil)
	if left, _ := filepath.Glob(cache + "/*/*/*"); !strings.Contains(fmt.Sprint(err), "over 128 GiB") || len(left) > 0 {
		t.Errorf("%v, and %q are left", err, left)
	}
	if _, err := Root(t.Context(), cache, imageOf("a", entry{tar.Header{Name: "small"}, "text"}), nil); err != nil {
		t.Error(err)
	}
}

// The entries all name the root, since so many real files would take gigabytes.
func TestAnImageOfTenTimesTheFilesIsRefused(t *testing.T) {
	var header bytes.Buffer
	testkit.Check(t, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "./"}))
	pack := func(count int64) (read int64, err error) {
		entries := testkit.Repeat(header.Bytes(), count)
		file, err := os.Create(t.TempDir() + "/root")
		testkit.Check(t, err)
		defer file.Close()
		err = fromTar(file, entries)
		return count - entries.N/512, err
	}
	_, err := pack(10_000)
	if testkit.Check(t, err); !testkit.Long() {
		return
	}
	if read, err := pack(10 * 4 << 20); read != 4<<20+1 || !strings.Contains(fmt.Sprint(err), "over 4194304 files") {
		t.Errorf("after %d entries: %v", read, err)
	}
}
