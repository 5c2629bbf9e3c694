// Package program finds the build of hutch that can run on another system than the host's.
package program

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/hutch/hutch/internal/hint"
)

// Open opens what will run on a Linux of that architecture.
func Open(program, arch string) (*os.File, error) {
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
		return nil, hint.Wrap(fmt.Errorf("a container or a virtual machine needs hutch's Linux build beside this one: %w", err), build)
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
		return nil, hint.Wrap(errors.New("this hutch needs the host's libraries, so it cannot run in a container or a virtual machine"), "build it with CGO_ENABLED=0")
	}
	return program, nil
}
