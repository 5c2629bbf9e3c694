package container

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
)

// placeGuest puts this program where an engine in a virtual machine can see it too, and under a name that outlasts an upgrade.
func placeGuest(plan backend.Plan) error {
	program, err := openStatic(plan.Program)
	if err != nil {
		return err
	}
	defer program.Close()
	info, err := program.Stat()
	if err != nil {
		return err
	}
	cache := filepath.Join(plan.Owner.Ledger, "guest")
	cached, own := filepath.Join(cache, fmt.Sprint(info.Size(), "-", info.ModTime().UnixNano())), filepath.Join(plan.Owner.Dir, "guest")
	if _, err := os.Stat(cached); err != nil {
		older, _ := os.ReadDir(cache)
		for _, entry := range older {
			if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Hour {
				_ = os.Remove(filepath.Join(cache, entry.Name()))
			}
		}
		if err := cmp.Or(os.MkdirAll(cache, 0o700), copyProgram(program, cached)); err != nil {
			return err
		}
	}
	_ = os.Remove(own)
	if err := os.MkdirAll(plan.Owner.Dir, 0o700); err != nil || os.Link(cached, own) == nil {
		return err
	}
	return copyProgram(program, own)
}

func copyProgram(program *os.File, to string) error {
	out, err := os.CreateTemp(filepath.Dir(to), ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(out.Name())
	_, err = io.Copy(out, io.NewSectionReader(program, 0, math.MaxInt64))
	if err = errors.Join(err, out.Chmod(0o555), out.Sync(), out.Close()); err != nil {
		return err
	}
	return os.Rename(out.Name(), to)
}

func openStatic(path string) (*os.File, error) {
	program, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if parsed, err := elf.NewFile(program); err != nil || slices.ContainsFunc(parsed.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		program.Close()
		return nil, hint.Wrap(errors.New("this hutch needs the host's libraries, so it cannot run in a container"), "build it with CGO_ENABLED=0")
	}
	return program, nil
}
