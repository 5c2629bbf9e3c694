package vm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/confine"
)

// WallEntry is the hidden command that must call EnterWall.
const WallEntry = "__monitor"

// orders are WallEntry's first argument. The monitor's path and arguments follow.
type orders struct {
	// ID, unless 0, is the user and the group to become. Landlock is the kernel's version of that, or 0.
	Parent, ID, LastFD, Landlock int
	KVM, Tkill                   bool
	Home, Jailer                 string
	Readable, Writable           []string
	Jailed                       []jailedFile
}

// EnterWall builds the wall around this thread, and becomes the monitor. It returns only if it fails.
//
// Landlock keeps it from files, and seccomp from sockets and other processes. Neither needs user namespaces, which many hosts withhold.
func EnterWall(args []string) error {
	var o orders
	if len(args) < 2 || json.Unmarshal([]byte(args[0]), &o) != nil {
		return errors.New("it needs orders and a command")
	}
	program := args[1]
	runtime.LockOSThread()
	if err := withhold(o.LastFD); err != nil {
		return err
	}
	// A core would hold all that the guest knows.
	if err := cmp.Or(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{})); err != nil {
		return fmt.Errorf("confine the monitor: %w", err)
	}
	if o.Jailer != "" {
		return keepJail(o, program, args[2:])
	}
	if err := os.Chdir(cmp.Or(o.Home, "/")); err != nil {
		return err
	}
	if o.Landlock > 0 {
		if err := restrictFiles(o, program); err != nil {
			return fmt.Errorf("confine the monitor with Landlock: %w", err)
		}
	}
	if err := dropPrivilege(o); err != nil {
		return fmt.Errorf("take root's rights from the monitor: %w", err)
	}
	// A change of user clears this, so it comes after. The parent may have gone before.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil || os.Getppid() != o.Parent {
		return cmp.Or(err, errors.New("its parent has gone"))
	}
	if err := confine.Apply(syscallRules(o, uint32(os.Getpid()))); err != nil {
		return err
	}
	err := syscall.Exec(program, args[1:], nil)
	if errors.Is(err, unix.EACCES) && o.ID != 0 {
		return fmt.Errorf("run %s: %w (root's monitor runs as another account, so install it where everyone can run it)", program, err)
	}
	return fmt.Errorf("run %s: %w", program, err)
}

func dropPrivilege(o orders) error {
	if o.ID != 0 {
		var groups []int
		var device unix.Stat_t
		if o.KVM && unix.Stat(KVMDevice, &device) == nil && device.Mode&0o006 != 0o006 {
			groups = []int{int(device.Gid)}
		}
		if err := cmp.Or(syscall.Setgroups(groups), syscall.Setresgid(o.ID, o.ID, o.ID), syscall.Setresuid(o.ID, o.ID, o.ID)); err != nil {
			return err
		}
	}
	// With no_new_privs, not even root gets a capability back.
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}

// withhold keeps the descriptors above last from the monitor. The user's shell may have left some open.
func withhold(last int) error {
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > last {
			unix.CloseOnExec(fd)
		}
	}
	return err
}
