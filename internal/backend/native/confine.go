package native

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

var errThreadsKeepCapabilities = errors.New("other threads keep their capabilities")

// confine gives up every privilege, for good.
func confine(who identity) error {
	// uid 0 needs CAP_SETFCAP to map itself into a nested sandbox.
	var kept uint32
	if os.Geteuid() == 0 && who != asMaskedRoot {
		kept = 1 << unix.CAP_SETFCAP
	}
	// The bounding set only matters at an exec, and only this thread forks.
	for capability := uintptr(0); ; capability++ {
		if kept&(1<<capability) != 0 {
			continue
		}
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) {
			break // past the last one that this kernel knows
		}
		if err != nil {
			return fmt.Errorf("drop capability %d: %w", capability, err)
		}
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("set no_new_privs: %w", err)
	}
	// This carries no_new_privs to the other threads too.
	if err := installFilter(syscallRules(who)); err != nil {
		return err
	}

	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	sets := &[2]unix.CapUserData{{Effective: kept, Permitted: kept}}
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(sets)), 0)
	switch {
	case errno == 0:
		return nil
	case errno == unix.ENOTSUP && unix.Capset(header, &sets[0]) == nil:
		return errThreadsKeepCapabilities
	}
	return fmt.Errorf("drop capabilities: %w", errno)
}
