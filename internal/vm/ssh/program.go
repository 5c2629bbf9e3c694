package ssh

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"io"
	"math"
	"os"
)

// program is what the machine must know of the static hutch, to tell whether it can run it and has it.
type program struct {
	// arch is as uname has it.
	arch, sum string
	size      int64
}

func describe(file *os.File) (p program, err error) {
	parsed, err := elf.NewFile(file)
	if err != nil {
		return p, fmt.Errorf("read %s: %w", file.Name(), err)
	}
	if p.arch = map[elf.Machine]string{elf.EM_X86_64: "x86_64", elf.EM_AARCH64: "aarch64"}[parsed.Machine]; p.arch == "" {
		return p, fmt.Errorf("%s is for %v, and hutch joins only x86-64 and arm64 machines", file.Name(), parsed.Machine)
	}
	sum := sha256.New()
	p.size, err = io.Copy(sum, io.NewSectionReader(file, 0, math.MaxInt64))
	p.sum = fmt.Sprintf("%x", sum.Sum(nil))
	return p, err
}
