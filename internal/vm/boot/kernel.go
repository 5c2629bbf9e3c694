package boot

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
)

const maxKernel = 256 << 20

// kernel is one for this computer's architecture.
type kernel struct {
	arch, release string
	file          []byte
	// config is that of its build, if it was found.
	config []byte
	// plain returns it with nothing left to decompress, or nil if that cannot be done here.
	plain func() []byte
}

func parseKernel(data []byte) (*kernel, error) {
	k, err := identify(data)
	switch {
	case err != nil:
		return nil, err
	case k.arch != runtime.GOARCH:
		return nil, fmt.Errorf("it is for %s, and this computer is %s", cmp.Or(k.arch, "another processor"), runtime.GOARCH)
	case k.release == "":
		return nil, errors.New("it does not say which release of Linux it is")
	}
	return k, nil
}

// identify goes by Linux's Documentation/arch/x86/boot and arm64/booting.
func identify(data []byte) (_ *kernel, err error) {
	if hasAt(data, 0x202, "HdrS") {
		return bzImage(data), nil
	}
	// An EFI program that does nothing but decompress the kernel.
	if hasAt(data, 0, "MZ") && hasAt(data, 4, "zimg") {
		data = span(data, number(data, 8, 4), number(data, 12, 4))
	}
	if data, err = decompress(data, maxKernel); err != nil {
		return nil, err
	}
	k := &kernel{file: data, plain: func() []byte { return data }}
	switch {
	case hasAt(data, 0x38, "ARM\x64"):
		k.arch = "arm64"
	case object(data).arch() == "arm64":
		return nil, errors.New("it is an ELF file, and on arm64 only an Image boots")
	case hasAt(data, 0, elfMagic):
		k.arch = object(data).arch()
	default:
		return nil, errors.New("it is no Linux kernel")
	}
	for rest := data; len(rest) > 0 && k.release == ""; k.release = releaseAt(rest) {
		_, rest, _ = bytes.Cut(rest, []byte("Linux version "))
	}
	return k, nil
}

func bzImage(data []byte) *kernel {
	const sector, is64Bit = 512, 1
	k := &kernel{file: data, release: releaseAt(data[min(number(data, 0x20e, 2)+sector, uint64(len(data))):])}
	if number(data, 0x236, 2)&is64Bit != 0 {
		k.arch = "amd64"
	}
	k.plain = sync.OnceValue(func() []byte {
		payload := span(data, (number(data, 0x1f1, 1)+1)*sector+number(data, 0x248, 4), number(data, 0x24c, 4))
		if plain, err := decompress(payload, maxKernel); err == nil && object(plain).arch() == k.arch {
			return plain
		}
		return nil
	})
	return k
}

// releaseAt returns the first word of text, if it is fit for a path and for a terminal.
func releaseAt(text []byte) string {
	const digits = "0123456789"
	word, _, found := strings.Cut(string(text[:min(len(text), 65)]), " ")
	if !found || strings.IndexAny(word, digits) != 0 || strings.Trim(strings.ToLower(word), digits+"abcdefghijklmnopqrstuvwxyz._+~-") != "" {
		return ""
	}
	return word
}

// bootable is the plain kernel where a monitor can enter that: decompressing is slow inside an emulated machine.
func (k *kernel) bootable() []byte {
	if plain := k.plain(); object(plain).hasPVH() {
		return plain
	}
	return k.file
}

// hasDiskDriver tells a kernel that was built without modules from one whose modules are missing.
func (k *kernel) hasDiskDriver() bool {
	return bytes.Contains(k.plain(), []byte("virtio_blk.queue_depth\x00"))
}
