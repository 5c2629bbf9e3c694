package main

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"unsafe"
)

const (
	nobody = 65534
	// setUpVariable is set while loopback is still to be brought up.
	setUpVariable = "HUTCH_BENCH_SET_UP"

	// Package syscall lacks these.
	capNetAdmin          = 12
	prCapAmbient         = 47
	prCapAmbientClearAll = 4
)

// runIsolated runs a command in a new network namespace, as the owner of its folder and without root, or
// else asRoot with mounts of its own. The command must begin with finishIsolation.
func runIsolated(command *exec.Cmd, asRoot bool) error {
	attr := &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, AmbientCaps: []uintptr{capNetAdmin}, Pdeathsig: syscall.SIGKILL}
	if uid, gid := os.Geteuid(), os.Getegid(); asRoot {
		attr.Unshareflags = syscall.CLONE_NEWNS
	} else if uid == 0 {
		attr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		if err := giveToNobody(command.Dir); err != nil {
			return err
		}
	} else {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
	}
	command.SysProcAttr, command.Env = attr, append(command.Env, setUpVariable+"=1")
	runtime.LockOSThread() // Pdeathsig belongs to the thread
	defer runtime.UnlockOSThread()
	if err := command.Start(); err != nil {
		return fmt.Errorf("enter new namespaces: %w\nhint: `hutch doctor` says how to allow them", err)
	}
	return command.Wait()
}

func giveToNobody(dir string) error {
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		return os.Lchown(path, nobody, nobody)
	})
	if err != nil {
		return err
	}
	// Last, so that root never walks a tree that another user can change.
	return os.Lchown(dir, nobody, nobody)
}

// finishIsolation brings loopback up, then restarts the program without the
// capability that this took. In the restarted program it does nothing.
func finishIsolation() error {
	if os.Getenv(setUpVariable) == "" {
		return nil
	}
	if err := loopbackUp(); err != nil {
		return fmt.Errorf("bring loopback up: %w", err)
	}
	runtime.LockOSThread() // capabilities belong to the thread
	if _, _, errno := syscall.RawSyscall6(syscall.SYS_PRCTL, prCapAmbient, prCapAmbientClearAll, 0, 0, 0, 0); errno != 0 {
		return fmt.Errorf("drop capabilities: %w", errno)
	}
	if err := os.Unsetenv(setUpVariable); err != nil {
		return err
	}
	return syscall.Exec("/proc/self/exe", os.Args, os.Environ())
}

func loopbackUp() error {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(socket)
	ifreq := struct {
		name  [syscall.IFNAMSIZ]byte
		flags uint16
		_     [22]byte
	}{name: [syscall.IFNAMSIZ]byte{'l', 'o'}, flags: syscall.IFF_UP}
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, uintptr(socket), syscall.SIOCSIFFLAGS, uintptr(unsafe.Pointer(&ifreq))); errno != 0 {
		return errno
	}
	return nil
}

func peakMemory(ended *os.ProcessState) int64 { return ended.SysUsage().(*syscall.Rusage).Maxrss << 10 }

func syncDisks() { syscall.Sync() }
