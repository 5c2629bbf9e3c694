package testkit

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// notIsolated says why the tests could not get a network of their own.
var notIsolated string

// isolate restarts the test program in new namespaces, and again once loopback
// is up, without the capability that this took. done means that the tests have run.
func isolate() (status int, done bool) {
	switch os.Getenv(stageVariable) {
	case "ready":
		return 0, false
	case "set up":
		runtime.LockOSThread()
		err := loopbackUp()
		if err == nil {
			err = errors.Join(unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0), os.Setenv(stageVariable, "ready"))
		}
		if err == nil {
			err = syscall.Exec("/proc/self/exe", os.Args, os.Environ())
		}
		fmt.Fprintln(os.Stderr, "set up the tests' network:", err)
		return 1, true
	}
	runtime.LockOSThread() // Pdeathsig belongs to the thread
	tests := exec.Command("/proc/self/exe", os.Args[1:]...)
	tests.Stdout, tests.Stderr, tests.Env = os.Stdout, os.Stderr, append(os.Environ(), stageVariable+"=set up")
	tests.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS, Cloneflags: unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		tests.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNET, AmbientCaps: []uintptr{unix.CAP_NET_ADMIN}, Pdeathsig: unix.SIGKILL,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		}
	}
	if err := tests.Start(); err != nil {
		notIsolated = err.Error()
		return 0, false
	}
	_ = tests.Wait()
	return tests.ProcessState.ExitCode(), true
}

func loopbackUp() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
