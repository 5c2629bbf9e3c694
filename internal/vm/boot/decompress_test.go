//go:build unix

package boot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os/exec"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/hutch/hutch/internal/testkit"
)

func TestEachFormIsReadWithinItsLimit(t *testing.T) {
	// Dense with the bytes that xz's filter for x86 looks for.
	plain, random := make([]byte, 200_000), rand.New(rand.NewPCG(1, 2))
	for i := range plain {
		plain[i] = []byte{0xe8, 0xe9, 0, 0xff, 1, 0xfe, byte(random.Int())}[random.IntN(7)]
	}
	encoder, err := zstd.NewWriter(nil)
	testkit.Check(t, err)
	forms := map[string][]byte{"gzip": []byte(gzipped(string(plain))), "zstd": encoder.EncodeAll(plain, nil)}
	for name, args := range map[string][]string{
		"xz": {"-1"}, "a kernel's xz": {"--check=crc32", "--x86", "--lzma2=dict=1MiB"}, "xz in blocks": {"-1", "-T2", "--check=sha256", "--block-size=50001"},
	} {
		xz := exec.Command(testkit.Require(t, "xz", "install xz-utils"), args...)
		xz.Stdin = bytes.NewReader(plain)
		forms[name], err = xz.Output()
		testkit.Check(t, err)
	}
	for name, packed := range forms {
		for _, data := range [][]byte{packed, binary.LittleEndian.AppendUint32(slices.Clone(packed), uint32(len(plain)))} {
			if got, err := decompress(data, len(plain)); !bytes.Equal(got, plain) {
				t.Errorf("%s: %d bytes, %v", name, len(got), err)
			}
		}
		if _, err := decompress(packed, len(plain)-1); !errors.Is(err, errTooLarge) {
			t.Errorf("%s beyond its limit: %v", name, err)
		}
		packed[len(packed)/2]++
		if _, err := decompress(packed, len(plain)); err == nil {
			t.Errorf("%s was damaged, and yet read", name)
		}
	}
}

// someLZ4 is "ab", 19 bytes more from 2 back, and "c".
const someLZ4 = "\x02\x21\x4c\x18" + "\x08\x00\x00\x00" + "\x2fab\x02\x00\x00" + "\x10c"

func TestLZ4IsReadWithinItsLimit(t *testing.T) {
	if got, err := decompress([]byte(someLZ4), 22); string(got) != "ababababababababababac" {
		t.Errorf("got %q, %v", got, err)
	}
	for _, limit := range []int{20, 21} {
		if _, err := decompress([]byte(someLZ4), limit); !errors.Is(err, errTooLarge) {
			t.Errorf("within %d: %v", limit, err)
		}
	}
}

func TestAnARMKernelIsUnwrapped(t *testing.T) {
	plain := kernelOf("arm64", "6.1")
	packed := gzipped(plain)
	program := string(binary.LittleEndian.AppendUint32([]byte("MZ\x00\x00zimg\x10\x00\x00\x00"), uint32(len(packed)))) + packed
	for _, file := range []string{plain, packed, program} {
		if k, err := identify([]byte(file)); err != nil || k.arch != "arm64" || k.release != "6.1" || string(k.bootable()) != plain {
			t.Errorf("%.8q gave %v", file, err)
		}
	}
}

func FuzzAnyFileIsReadWithinBounds(f *testing.F) {
	bzImage := slices.Concat(make([]byte, 0x202), []byte("HdrS"), make([]byte, 0x50))
	for _, seed := range []string{
		someLZ4, moduleOf("6.1", "a"), kernelOf(runtime.GOARCH, "6.1"), string(bzImage), "MZ\x00\x00zimg",
		"\xfd7zXZ\x00\x00\x00CRC!" + "\x02\x00\x21\x01\x28\x00\x00\x00CRC!" + "\x01\x00\x00a\x00\x00\x00\x00" + "\x00",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		const limit = 1 << 12
		plain, err := decompress(data, limit)
		if len(plain) > max(limit, len(data)) || len(object(data).section(".modinfo")) > len(data) || len(unsigned(data)) > len(data) {
			t.Error("it has grown")
		}
		if err != nil {
			return
		}
		if k, err := identify(data); err == nil && len(k.bootable()) == 0 {
			t.Error("there is nothing to boot")
		}
	})
}
