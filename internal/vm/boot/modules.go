package boot

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hint"
)

const (
	maxModule, maxAllModules = 64 << 20, 128 << 20
	// maxModules keeps each number to two digits.
	maxModules = 99

	builtinList = "modules.builtin"
	setModules  = "set modules under [vm] in config.toml to the kernel's folder of lib/modules"
)

// wanted is in the order of loading. A kernel has no modprobe here, so what it would ask for by itself is listed too.
// Every monitor puts its devices on virtio-mmio.
var wanted = []struct {
	// set is a folder of /modules, which the init loads only when it has a use for it.
	set, name string
	needed    bool
}{
	{"", "unix", false},
	{"", "crc32c_generic", false}, // for ext4 and nf_tables, which do not name it
	{"", "virtio_mmio", true},
	{"", "virtio_console", true},
	{"", "virtio_blk", true},
	{"", "virtio_balloon", false}, // gives free pages back
	{"", "ext4", true},
	{"", "overlay", true},
	{"", "fuse", true},
	{"", "ipv6", false},
	{"", "nft_tproxy", false}, // these two are for package capture
	{"", "tcp_diag", false},
	{"virtiofs", "virtiofs", false},
	{"vsock", "vmw_vsock_virtio_transport", false},
}

// source reads a file of at most limit bytes.
type source func(limit int64) ([]byte, error)

// shelf is one release's folder of modules, by keyOf.
type shelf map[string]source

// keyOf returns the name of the module in a file, or builtinList, or "" for any other file.
func keyOf(file string) string {
	name, packing, is := strings.Cut(path.Base(file), ".ko")
	if is && slices.Contains([]string{"", ".xz", ".zst", ".gz"}, packing) {
		return strings.ReplaceAll(name, "-", "_")
	} else if file == builtinList {
		return file
	}
	return ""
}

// add prefers the kernel's own module to one that was added later.
func (s shelf) add(file string, content source) {
	if key := keyOf(file); key != "" && (s[key] == nil || strings.HasPrefix(file, "kernel/")) {
		s[key] = content
	}
}

// picker puts modules in order, by what each says of itself: a package that was only unpacked has no modules.dep.
type picker struct {
	shelf
	kernel  *kernel
	builtin map[string]bool
	// begun counts the modules that have been read, and size their bytes.
	begun, size int
	picked      []picked
}

type picked struct {
	set, name string
	data      []byte
}

// absentError names a module.
type absentError string

func (e absentError) Error() string { return fmt.Sprintf("it lacks the module %.64q", string(e)) }

// pick returns the members of /modules.
func (s shelf) pick(k *kernel) ([]member, error) {
	members := []member{{name: "modules", mode: typeFolder | 0o755}}
	if len(s) == 0 && k.hasDiskDriver() {
		return members, nil
	} else if len(s) == 0 {
		return nil, hint.Wrap(fmt.Errorf("the modules of Linux %s were not found", k.release), setModules)
	}
	p := &picker{shelf: s, kernel: k, builtin: map[string]bool{}}
	if s[builtinList] != nil {
		list, err := s[builtinList](1 << 20)
		if err != nil {
			return nil, fmt.Errorf("read its %s: %w", builtinList, err)
		}
		for file := range strings.FieldsSeq(string(list)) {
			p.builtin[keyOf(file)] = true
		}
	}
	for _, want := range wanted {
		before := len(p.picked)
		if err := p.take(want.set, want.name); !want.needed && errors.As(err, new(absentError)) {
			p.picked = p.picked[:before]
		} else if err != nil {
			return nil, err
		} else if want.set != "" {
			members = append(members, member{name: "modules/" + want.set, mode: typeFolder | 0o755})
		}
	}
	strip := takesUnsigned(k.config)
	for i, m := range p.picked {
		if strip {
			m.data = unsigned(m.data)
		}
		members = append(members, member{path.Join("modules", m.set, fmt.Sprintf("%02d-%s.ko", i, m.name)), typeFile | 0o600, m.data})
	}
	return members, nil
}

// take adds a module after all that it depends on.
func (p *picker) take(set, name string) error {
	if p.builtin[name] || slices.ContainsFunc(p.picked, func(m picked) bool { return m.name == name && (m.set == "" || m.set == set) }) {
		return nil
	} else if p.shelf[name] == nil {
		return absentError(name)
	}
	// This also ends a circle.
	if p.begun++; p.begun > maxModules {
		return errors.New("its modules depend on too many others")
	}
	data, depends, err := p.read(name)
	if err != nil {
		return fmt.Errorf("its module %.64q: %w", name, err)
	}
	for other := range strings.FieldsFuncSeq(depends, func(r rune) bool { return r == ',' }) {
		if err := p.take(set, strings.ReplaceAll(other, "-", "_")); err != nil {
			return err
		}
	}
	p.picked = append(p.picked, picked{set, name, data})
	return nil
}

func (p *picker) read(name string) (data []byte, depends string, err error) {
	if data, err = p.shelf[name](maxModule); err == nil {
		data, err = decompress(data, maxModule)
	}
	if err != nil {
		return nil, "", err
	}
	if p.size += len(data); p.size > maxAllModules {
		return nil, "", errTooLarge
	}
	info := object(data).section(".modinfo")
	field := func(key string) string {
		for entry := range bytes.SplitSeq(info, []byte{0}) {
			if value, is := bytes.CutPrefix(entry, []byte(key+"=")); is {
				return string(value)
			}
		}
		return ""
	}
	if object(data).arch() != p.kernel.arch || info == nil {
		return nil, "", errors.New("it is no module for " + p.kernel.arch)
	}
	if release, _, _ := strings.Cut(field("vermagic"), " "); release != p.kernel.release {
		return nil, "", hint.Wrap(fmt.Errorf("it is for Linux %.64q, and not %s", release, p.kernel.release), setModules)
	}
	return data, field("depends"), nil
}
