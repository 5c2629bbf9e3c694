package qemu

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/vm"
)

const (
	// unprivilegedID is next to that of native sandboxes, in a range that neither shadow-utils nor systemd hands out.
	unprivilegedID = 0x7000_4855
	// nobodyID is for a container that has only 65536.
	nobodyID = 65534
)

// strangerID returns the user and group that root's QEMU gets, or 0 if the caller's own will do.
func strangerID() (int, error) {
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
	return 0, hint.Wrap(errors.New("QEMU would run as root: this user namespace has no other account"), "run hutch as an ordinary user, or outside the namespace")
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

func checkWall() (caveats []string, err error) {
	if vm.LandlockABI() == 0 {
		caveats = append(caveats, "there is no Landlock here, so a guest that broke into QEMU could read and change the files and the processes "+
			"of QEMU's account; it needs Linux 5.13 or later, with landlock in lsm=")
	}
	_, err = strangerID()
	return caveats, err
}

func descriptorPath(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

// show returns a path by which QEMU can read a file, whatever folder that is in.
func (l *launch) show(file *os.File) string {
	if l.err != nil {
		return ""
	}
	// To open it again QEMU needs the right to, which a stranger has only to a copy.
	if info, err := file.Stat(); err == nil && os.Geteuid() == 0 && info.Mode()&0o004 == 0 {
		original := file
		if file, l.err = vm.NewMemory("", info.Size()); l.err != nil {
			return ""
		}
		l.owned = append(l.owned, file)
		_, l.err = io.Copy(file, original)
		return descriptorPath(l.lend(file))
	}
	path := descriptorPath(l.lend(file))
	l.readable = append(l.readable, path)
	return path
}

// start runs QEMU through hutch's Entry.
func (l *launch) start(hutch string) (*process, error) {
	id, err := strangerID()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(vm.WallOrders{
		Parent: os.Getpid(), ID: id, LastFD: firstFD + len(l.files) - 1, KVM: l.accelerator == hypervisor, Landlock: vm.LandlockABI(), Readable: l.readable,
	})
	if err != nil {
		return nil, err
	}
	command := &exec.Cmd{
		Path: hutch, Args: slices.Concat([]string{"hutch", vm.WallEntry, string(text), l.program}, l.args),
		Env: []string{"GOMAXPROCS=1"}, Dir: "/", Stderr: l.stderr, ExtraFiles: l.files,
		// In a session of its own it gets none of the terminal's signals.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	p, started := &process{gone: make(chan struct{})}, make(chan error)
	go func() {
		// QEMU is killed when the thread that forked it ends, so no other goroutine may get to end it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := command.Start()
		p.Process = command.Process
		if started <- err; err == nil {
			p.wait()
		}
	}()
	return p, <-started
}
