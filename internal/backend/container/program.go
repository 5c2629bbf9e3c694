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
	"runtime"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
)

// placeGuest puts the guest where an engine in a virtual machine can see it too, and under a name that outlasts an upgrade.
func placeGuest(plan backend.Plan, arch string) error {
	program, err := openGuest(plan.Program, arch)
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

// openGuest opens what will run in an engine of that architecture.
func openGuest(program, arch string) (*os.File, error) {
	if runtime.GOOS == "linux" {
		return openStatic(program)
	}
	return openBeside(program, arch)
}

// openBeside is for a hutch that is no Linux program. It never looks in PATH, which a sandbox may have written to.
func openBeside(program, arch string) (*os.File, error) {
	machine, known := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]
	if !known {
		return nil, hint.Wrap(fmt.Errorf("the engine is %.20q, for which there is no guest", arch), "use an engine that is amd64 or arm64")
	}
	if found, err := filepath.EvalSymlinks(program); err == nil {
		program = found
	}
	path := filepath.Join(filepath.Dir(program), "hutch-linux-"+arch)
	build := fmt.Sprintf("in hutch's source, run `GOOS=linux GOARCH=%s CGO_ENABLED=0 go build -o %s ./cmd/hutch`", arch, hint.ShellWord(path))
	if runtime.GOOS == "windows" {
		build = fmt.Sprintf("in hutch's source, set GOOS=linux, GOARCH=%s and CGO_ENABLED=0, and run `go build -o \"%s\" ./cmd/hutch`", arch, path)
	}
	guest, err := os.Open(path)
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("a container needs hutch's Linux build beside this one: %w", err), build)
	}
	if parsed, err := elf.NewFile(guest); err != nil || parsed.Machine != machine || !isStatic(parsed) {
		guest.Close()
		return nil, hint.Wrap(fmt.Errorf("%s is no static program for linux/%s", path, arch), build)
	}
	return guest, nil
}

func isStatic(program *elf.File) bool {
	return !slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

func openStatic(path string) (*os.File, error) {
	program, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if parsed, err := elf.NewFile(program); err != nil || !isStatic(parsed) {
		program.Close()
		return nil, hint.Wrap(errors.New("this hutch needs the host's libraries, so it cannot run in a container"), "build it with CGO_ENABLED=0")
	}
	return program, nil
}
