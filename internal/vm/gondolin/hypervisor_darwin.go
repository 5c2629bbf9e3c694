package gondolin

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hint"
)

func hypervisor() (accelerator string, err error) {
	if supported, _ := unix.SysctlUint32("kern.hv_support"); supported == 0 {
		return "", hint.Wrap(errors.New("this Mac offers no hypervisor"), "if it is a VM, turn on nested virtualisation")
	}
	return "hvf", nil
}
