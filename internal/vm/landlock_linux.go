package vm

import (
	"fmt"
	"path/filepath"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// landlockScopes is the first version that keeps signals inside.
const landlockScopes = 6

// landlockVersion returns the kernel's version of Landlock, or 0.
func landlockVersion() int {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(version)
}

// installation lists where a monitor's libraries, modules and firmware may be.
func installation(program string) []string {
	prefix := filepath.Dir(filepath.Dir(program))
	return []string{
		program, filepath.Join(prefix, "lib"), filepath.Join(prefix, "lib64"), filepath.Join(prefix, "share/qemu"),
		"/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew/Cellar", "/home/linuxbrew/.linuxbrew/lib",
	}
}

// restrictFiles leaves this thread, and what it becomes, only the monitor's own files. Landlock also keeps it from
// what /proc shows of other processes. The rights over files of its later versions are left to the filter of system calls.
func restrictFiles(o orders, program string) error {
	const read, list, write = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_EXECUTE, unix.LANDLOCK_ACCESS_FS_READ_DIR, unix.LANDLOCK_ACCESS_FS_WRITE_FILE
	attr := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_MAKE_SYM<<1 - 1}
	if o.Landlock >= landlockScopes {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL
	}
	rules, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(rules))
	grants := map[string]uint64{"/dev/null": read | write}
	for _, path := range slices.Concat(installation(program), o.Readable, []string{"/dev/urandom", "/sys/devices/system/cpu", "/sys/kernel/mm/transparent_hugepage"}) {
		grants[path] = read
	}
	for _, path := range o.Writable {
		grants[path] = read | write
	}
	if o.Home != "" {
		grants[o.Home] = unix.LANDLOCK_ACCESS_FS_READ_FILE | write | unix.LANDLOCK_ACCESS_FS_MAKE_SOCK
	}
	if o.KVM {
		grants[KVMDevice] = read | write
	}
	for path, rights := range grants {
		place, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		var info unix.Stat_t
		if unix.Fstat(place, &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFDIR {
			rights |= list
		}
		rule := unix.LandlockPathBeneathAttr{Allowed_access: rights, Parent_fd: int32(place)}
		_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, rules, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
		if unix.Close(place); errno != 0 {
			return fmt.Errorf("allow %s: %w", path, errno)
		}
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, rules, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
