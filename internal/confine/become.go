//go:build linux

package confine

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// OverFiles are the capabilities that an image's root needs to install packages.
const OverFiles = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER

// Bound leaves only these capabilities to whatever this thread runs.
func Bound(kept uint32) error {
	for capability := uintptr(0); ; capability++ {
		if kept&(1<<capability) != 0 {
			continue
		}
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) {
			return nil // past the last one that this kernel knows
		}
		if err != nil {
			return fmt.Errorf("drop capability %d: %w", capability, err)
		}
	}
}

// BecomeEntry is the hidden command that must call Become.
const BecomeEntry = "__become"

// AsAnother changes a fork of this program so that it runs path as another account, where only one id is
// mapped: in a user namespace of its own, the same id has another number. It returns the arguments for that.
func AsAnother(uid, gid int, path string, args []string, attr *syscall.SysProcAttr) []string {
	attr.Cloneflags |= unix.CLONE_NEWUSER
	attr.AmbientCaps = []uintptr{unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_SETPCAP, unix.CAP_SETFCAP, unix.CAP_SYS_ADMIN}
	return append([]string{"hutch", BecomeEntry, fmt.Sprint(uid, os.Geteuid(), 1), fmt.Sprint(gid, os.Getegid(), 1), path}, args...)
}

// Become returns only if it fails. It writes the maps itself, since the guest's own /proc is shut even to the guest's forks.
func Become(args []string) error {
	if len(args) < 4 {
		return errors.New("it needs two maps and a command")
	}
	runtime.LockOSThread()
	for _, step := range [][2]string{{"setgroups", "deny"}, {"gid_map", args[1]}, {"uid_map", args[0]}} {
		if err := os.WriteFile("/proc/self/"+step[0], []byte(step[1]), 0); err != nil {
			return fmt.Errorf("change the account: %w", err)
		}
	}
	var kept uint32
	if os.Geteuid() == 0 {
		kept = OverFiles | 1<<unix.CAP_SETFCAP
	}
	sets := [2]unix.CapUserData{{Effective: kept, Permitted: kept}}
	err := errors.Join(Bound(kept), Filter{FakeOwners: kept != 0, FakeAccounts: kept != 0}.Install(),
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]))
	if err != nil {
		return fmt.Errorf("%s: %w", args[3], err)
	}
	return Exec(args[2], args[3:], os.Environ())
}

// Exec returns only if it fails. As in a shell, a script needs no #! line.
func Exec(path string, args, env []string) error {
	err := syscall.Exec(path, args, env)
	if errors.Is(err, unix.ENOEXEC) {
		err = syscall.Exec("/bin/sh", slices.Concat([]string{"sh", path}, args[1:]), env)
	}
	return fmt.Errorf("%s: %w", args[0], err)
}
