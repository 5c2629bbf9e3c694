package vm

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hint"
)

// KVMDevice is the way to KVM.
const KVMDevice = "/dev/kvm"

// CheckKVM says why KVM cannot run a stock kernel for this user, with a hint.
func CheckKVM() error { return checkKVM(KVMDevice, runtime.GOARCH, Processor()) }

func checkKVM(device, arch, processor string) error {
	// Some hosts offer a device that works in software, and only for kernels that were built for it.
	if words := strings.Fields(processor); arch == "amd64" && !slices.Contains(words, "vmx") && !slices.Contains(words, "svm") {
		return hint.Wrap(errors.New("this processor offers no virtualisation (vmx or svm)"),
			"turn it on in the firmware or, if this is a VM, turn on nested virtualisation")
	}
	fd, err := unix.Open(device, unix.O_RDWR|unix.O_CLOEXEC, 0)
	switch {
	case err == nil:
		return unix.Close(fd)
	case errors.Is(err, unix.EACCES):
		return hint.Wrap(fmt.Errorf("open %s: %w", device, err), `join the "kvm" group, then log in again`)
	case errors.Is(err, fs.ErrNotExist):
		return hint.Wrap(fmt.Errorf("there is no %s", device), "load the kvm module or, in a container, pass the device in")
	}
	return hint.Wrap(fmt.Errorf("open %s: %w", device, err), "stop any other hypervisor or, in a container, allow the device")
}

// Processor returns the make and the features of this machine's. A guest that was saved on another may use what this one lacks.
func Processor() string {
	file, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return ""
	}
	defer file.Close()
	// The whole file is slow to make where there are many.
	text, _ := io.ReadAll(io.LimitReader(file, 8<<10))
	first, _, _ := strings.Cut(string(text), "\n\n")
	var kept strings.Builder
	for line := range strings.Lines(first) {
		switch key, _, _ := strings.Cut(line, ":"); strings.TrimSpace(key) {
		case "model name", "flags", "CPU implementer", "CPU part", "Features":
			kept.WriteString(line)
		}
	}
	return kept.String()
}
