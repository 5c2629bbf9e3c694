package container

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/program"
)

// placeGuest puts the guest where an engine in a virtual machine can see it too, and under a name that outlasts an upgrade.
func placeGuest(plan backend.Plan, arch string) error {
	guest, err := program.Open(plan.Program, arch)
	if err != nil {
		return err
	}
	defer guest.Close()
	info, err := guest.Stat()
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
		if err := cmp.Or(os.MkdirAll(cache, 0o700), copyProgram(guest, cached)); err != nil {
			return err
		}
	}
	_ = os.Remove(own)
	if err := os.MkdirAll(plan.Owner.Dir, 0o700); err != nil || os.Link(cached, own) == nil {
		return err
	}
	return copyProgram(guest, own)
}

func copyProgram(guest *os.File, to string) error {
	out, err := os.CreateTemp(filepath.Dir(to), ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(out.Name())
	_, err = io.Copy(out, io.NewSectionReader(guest, 0, math.MaxInt64))
	if err = errors.Join(err, out.Chmod(0o555), out.Sync(), out.Close()); err != nil {
		return err
	}
	return os.Rename(out.Name(), to)
}
