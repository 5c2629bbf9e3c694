package spawn

import "syscall"

const namespaces = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID |
	syscall.CLONE_NEWNET | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS

// The capabilities that carry a native guest through its set-up. They count only inside the new namespaces.
const (
	capChown          = 0
	capDACOverride    = 1
	capFOwner         = 3
	capSetGID         = 6
	capSetUID         = 7
	capSetPCap        = 8
	capNetBindService = 10
	capNetAdmin       = 12
	capSysAdmin       = 21
	capSysResource    = 24
	capSetFCap        = 31
)

// CallerAs maps the caller's ids to these, and maps no others.
func CallerAs(uid, gid int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: syscall.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: syscall.Getegid(), Size: 1}},
	}
}

// UnprivilegedID lies in a range that neither shadow-utils nor systemd hands out.
const UnprivilegedID = 0x7000_4854

// UnprivilegedAs maps that id to these, and maps no others. It takes root.
func UnprivilegedAs(uid, gid int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		UidMappings:                []syscall.SysProcIDMap{{ContainerID: uid, HostID: UnprivilegedID, Size: 1}},
		GidMappings:                []syscall.SysProcIDMap{{ContainerID: gid, HostID: UnprivilegedID, Size: 1}},
		GidMappingsEnableSetgroups: true,
	}
}

// OwnsSystem reports whether the caller is the host's root. Root of an ordinary user's own namespace owns no system files.
func OwnsSystem() bool {
	var etc syscall.Stat_t
	return syscall.Geteuid() == 0 && (syscall.Stat("/etc", &etc) != nil || etc.Uid == 0)
}

// Native forks a guest into new namespaces, with the id maps of attr. It waits there for its orders, or for its link to close.
func Native(program string, attr *syscall.SysProcAttr) (Child, error) {
	attr.Cloneflags = namespaces
	attr.AmbientCaps = []uintptr{
		capSysAdmin, capNetAdmin, capNetBindService, capSysResource, capChown, capDACOverride, capFOwner, capSetPCap, capSetUID, capSetGID, capSetFCap,
	}
	return Fork(program, NativeEntry, attr)
}

// early holds the Child of Ahead, until it is closed.
var early chan Child

// Ahead begins a Native of this program, in which the caller has their own ids. It may be called once, before main.
func Ahead() {
	early = make(chan Child, 1)
	go func() {
		defer close(early)
		mapped := CallerAs
		if OwnsSystem() {
			mapped = UnprivilegedAs
		}
		if child, err := Native(Self, mapped(syscall.Geteuid(), syscall.Getegid())); err == nil {
			early <- child
		}
	}()
}

// TakeAhead returns that guest, once. If there is none, a Native of the caller's own gives the reason.
func TakeAhead() (child Child, found bool) {
	if early != nil {
		child, found = <-early
	}
	return child, found
}
