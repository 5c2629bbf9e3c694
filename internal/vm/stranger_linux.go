package vm

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hint"
)

const (
	// unprivilegedID is next to that of native sandboxes, in a range that neither shadow-utils nor systemd hands out.
	unprivilegedID = 0x7000_4855
	// nobodyID is for a container that has only 65536.
	nobodyID = 65534
)

// StrangerID returns the user and group that root's monitors get, or 0 if the caller's own will do.
func StrangerID() (int, error) {
	if os.Geteuid() != 0 {
		return 0, nil
	}
	for _, id := range []int{unprivilegedID, nobodyID} {
		if isMapped("uid_map", id) && isMapped("gid_map", id) {
			return id, nil
		}
	}
	// Root of an ordinary user's own namespace owns no system files.
	var etc unix.Stat_t
	if unix.Stat("/etc", &etc) == nil && etc.Uid != 0 {
		return 0, nil
	}
	return 0, hint.Wrap(errors.New("the VM's monitor would run as root: this user namespace has no other account"), "run hutch as an ordinary user, or outside the namespace")
}

func isMapped(file string, id int) bool {
	text, err := os.ReadFile("/proc/self/" + file)
	for line := range strings.Lines(string(text)) {
		var first, outside, count int
		if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil && first <= id && id < first+count {
			return true
		}
	}
	return errors.Is(err, os.ErrNotExist) // a kernel without user namespaces
}

// Grant gives root's monitors a file through its group, with rights such as 0o040. As they do not own it, they cannot take more.
func Grant(file *os.File, rights os.FileMode) error {
	id, err := StrangerID()
	if id == 0 {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	mode := info.Mode().Perm()&^0o070 | rights
	if int(info.Sys().(*syscall.Stat_t).Gid) == id && info.Mode().Perm() == mode {
		return nil
	}
	if err := errors.Join(file.Chown(-1, id), file.Chmod(mode)); err != nil {
		return fmt.Errorf("let the VM's monitor use a file: %w", err)
	}
	return nil
}

// CheckKVMBehindWall is CheckKVM for a monitor that a Launch starts without a jailer.
func CheckKVMBehindWall() error {
	if err := CheckKVM(); err != nil {
		return err
	}
	var device unix.Stat_t
	if id, _ := StrangerID(); id != 0 && unix.Stat(KVMDevice, &device) == nil && device.Mode&0o060 != 0o060 {
		return hint.Wrap(fmt.Errorf("only root may open %s, and a VM's monitor does not run as root", KVMDevice),
			"give it to a group: `chgrp kvm /dev/kvm && chmod g+rw /dev/kvm`")
	}
	return nil
}
