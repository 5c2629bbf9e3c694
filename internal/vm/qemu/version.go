//go:build linux || darwin

package qemu

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/hutch/hutch/internal/fileinfo"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/vm"
)

const (
	leastMajor = 6
	mostRecord = 64 << 10
)

// build is what one QEMU says of itself.
type build struct {
	// Identity is that of its file. Banner has the packager's revision too.
	Identity, Banner, Version string
	Virtiofs                  bool
}

// describe runs the program only if it has changed since the last time.
func describe(ctx context.Context, program, cache string) (build, error) {
	info, err := fileinfo.Stat(program)
	if err != nil {
		return build{}, hint.Wrap(err, installHint())
	}
	identity := fmt.Sprint(program, info.ID, info.Size, info.Changed.UnixNano())
	path := filepath.Join(cache, "qemu.json")
	var b build
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		if json.NewDecoder(io.LimitReader(file, mostRecord)).Decode(&b) == nil && b.Identity == identity {
			return b, nil
		}
	}
	if b, err = interview(ctx, program); err != nil {
		return b, hint.Wrap(err, installHint())
	}
	b.Identity = identity
	// A record that is torn or missing only means asking again.
	if text, err := json.Marshal(b); err == nil && os.MkdirAll(cache, 0o700) == nil {
		_ = os.WriteFile(path, text, 0o600)
	}
	return b, nil
}

func interview(ctx context.Context, program string) (b build, err error) {
	answer, err := vm.Ask(ctx, program, "-version")
	if err != nil {
		return b, err
	}
	b.Banner, _, _ = strings.Cut(answer, "\n")
	var major, minor int
	if _, err := fmt.Sscanf(b.Banner, "QEMU emulator version %d.%d", &major, &minor); err != nil {
		return b, fmt.Errorf("%s is not QEMU: it calls itself %.80q", program, b.Banner)
	}
	if b.Version = fmt.Sprint(major, ".", minor); major < leastMajor {
		return b, fmt.Errorf("QEMU %s is too old: hutch needs %d.0 or later", b.Version, leastMajor)
	}
	answer, err = vm.Ask(ctx, program, "-device", "help")
	b.Virtiofs = strings.Contains(answer, `"vhost-user-fs-device"`)
	return b, err
}
