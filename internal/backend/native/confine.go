//go:build linux

package native

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/confine"
)

var errThreadsKeepCapabilities = errors.New("other threads keep their capabilities")

// giveUpPrivileges is for good.
func giveUpPrivileges(o orders) error {
	// uid 0 needs CAP_SETFCAP to map itself into a nested sandbox.
	var kept uint32
	if o.UID == 0 && o.Identity != asMaskedRoot {
		kept = 1 << unix.CAP_SETFCAP
	}
	if o.UID == 0 && o.Image {
		kept |= confine.OverFiles
	}
	// The bounding set only matters at an exec, and only this thread forks.
	if err := confine.Bound(kept); err != nil {
		return err
	}
	filter := confine.Filter{NoAttributes: o.Identity != asCaller, FakeOwners: o.Identity != asCaller || o.UID == 0, FakeAccounts: o.UID == 0 && o.Image}
	if o.Identity != asCaller {
		// There is only one notifier.
		if filter.SetID = confine.RefuseSetID; o.Image && !o.Trace {
			filter.SetID = confine.StripSetID
		}
	}
	if err := filter.Install(); err != nil {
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
