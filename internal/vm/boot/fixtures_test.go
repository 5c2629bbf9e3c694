//go:build unix

package boot

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/vm"
)

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// elfWith has one section besides that of the names.
func elfWith(arch, section, content string) string {
	names := "\x00" + section + "\x00"
	var out bytes.Buffer
	for _, part := range []any{
		elf.Header64{Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Machine: uint16(machines[arch]), Shoff: 64, Shnum: 2},
		elf.Section64{Off: 192, Size: uint64(len(names))},
		elf.Section64{Name: 1, Off: uint64(192 + len(names)), Size: uint64(len(content))},
	} {
		_ = binary.Write(&out, binary.LittleEndian, part)
	}
	return out.String() + names + content
}

func kernelOf(arch, release string) string {
	banner := "Linux version %s \x00Linux version " + release + " (someone)"
	if arch == "arm64" {
		return strings.Repeat("\x00", 0x38) + "ARM\x64" + banner
	}
	return elfWith(arch, ".rodata", banner)
}

const signature = "proof" + "\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x00\x05" + "~Module signature appended~\n"

func moduleOf(release, depends string) string {
	return elfWith(runtime.GOARCH, ".modinfo", "depends="+depends+"\x00vermagic="+release+" SMP\x00") + signature
}

func gzipped(text string) string {
	var out bytes.Buffer
	stream := gzip.NewWriter(&out)
	_, _ = io.WriteString(stream, text)
	stream.Close()
	return out.String()
}

// tree is files by name. A content that starts with "->" is a link.
type tree map[string]string

func packageOf(release string) tree {
	files := tree{
		"boot/vmlinuz-" + release:                     kernelOf(runtime.GOARCH, release),
		"lib/modules/" + release + "/modules.builtin": "kernel/fs/ext4/ext4.ko\nkernel/virtio-console.ko\n",
	}
	for name, depends := range map[string]string{
		"virtio-ring": "", "virtio_mmio": "virtio-ring", "virtio_blk": "virtio_ring", "overlay": "", "fuse": "",
		"virtiofs": "fuse,shared", "vmw_vsock_virtio_transport": "shared", "shared": "", "nft_tproxy": "nf_tables,gone", "nf_tables": "", "unused": "",
	} {
		files["lib/modules/"+release+"/kernel/"+name+".ko.gz"] = gzipped(moduleOf(release, depends))
	}
	return files
}

// with removes the files that are given as "".
func (files tree) with(changes tree) tree {
	files = maps.Clone(files)
	maps.Copy(files, changes)
	maps.DeleteFunc(files, func(_, content string) bool { return content == "" })
	return files
}

func (files tree) write(t *testing.T, dir string) string {
	for name, content := range files {
		testkit.Write(t, filepath.Join(dir, name), content)
	}
	return dir
}

func (files tree) image(id string) *backend.Unpacked {
	return &backend.Unpacked{ID: id, Flatten: func(to io.Writer) error {
		out := tar.NewWriter(to)
		for _, name := range slices.Sorted(maps.Keys(files)) {
			header, content := &tar.Header{Name: name, Size: int64(len(files[name]))}, files[name]
			if target, is := strings.CutPrefix(content, "->"); is {
				header, content = &tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}, ""
			}
			if err := out.WriteHeader(header); err != nil {
				return err
			}
			_, _ = io.WriteString(out, content)
		}
		return out.Close()
	}}
}

// hostWith returns a computer that has only those files, and an init.
func hostWith(t *testing.T, files tree) (vm.Host, *os.File) {
	t.Setenv("HUTCH_KERNEL", "")
	hostRoot = files.write(t, t.TempDir())
	t.Cleanup(func() { hostRoot = "/" })
	return vm.Host{Cache: t.TempDir() + "/cache"}, initOf(t, "the init")
}

func initOf(t *testing.T, content string) *os.File {
	init, err := os.Open(testkit.Write(t, t.TempDir()+"/init", content))
	testkit.Check(t, err)
	t.Cleanup(func() { init.Close() })
	return init
}

// filesIn returns the regular files of an initramfs.
func filesIn(t *testing.T, path string) tree {
	files, archive := tree{}, testkit.Read(t, path)
	for at := 0; at < len(archive); {
		field := func(i int) int {
			n, err := strconv.ParseInt(archive[at+6+8*i:][:8], 16, 64)
			testkit.Check(t, err)
			return int(n)
		}
		start := (at + 110 + field(11) + 3) &^ 3
		if field(1)&typeFile != 0 {
			files[archive[at+110:][:field(11)-1]] = archive[start:][:field(6)]
		}
		at = (start + field(6) + 3) &^ 3
	}
	return files
}
