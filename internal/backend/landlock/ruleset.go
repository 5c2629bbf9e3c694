//go:build linux

package landlock

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/mount"
)

// The versions of Landlock that bring what is used here.
const (
	// leastABI is the first that lets a file move between folders. It came with Linux 5.19.
	leastABI    = 2
	truncateABI = 3
	networkABI  = 4
	scopeABI    = 6
)

// capVariable has hutch use no more of Landlock than an older kernel has, and seccomp for the rest.
const capVariable = "HUTCH_LANDLOCK_ABI"

func kernelABI() (int, error) {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	abi := int(version)
	if most, err := strconv.Atoi(os.Getenv(capVariable)); err == nil {
		abi = min(abi, most)
	}
	switch {
	case errno == unix.EOPNOTSUPP:
		return 0, hint.Wrap(errors.New("this kernel has Landlock turned off"), "add landlock to lsm= on the kernel's command line")
	case errno != 0:
		return 0, hint.Wrap(fmt.Errorf("there is no Landlock here: %w", errno), "it needs Linux 5.19 or later, and in a container a seccomp profile that allows it")
	case abi < leastABI:
		return 0, hint.Wrap(fmt.Errorf("this kernel's Landlock is version %d, under which no file can be moved to another folder", abi), "upgrade to Linux 5.19 or later")
	}
	return abi, nil
}

const (
	readFile  = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE
	writeFile = readFile | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
	list      = unix.LANDLOCK_ACCESS_FS_READ_DIR
	devices   = unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK
	// everything is each right up to truncating.
	everything = unix.LANDLOCK_ACCESS_FS_TRUNCATE<<1 - 1
)

type ruleset struct {
	*os.File
	handled uint64
	hidden  []string
}

func makeRuleset(attr unix.LandlockRulesetAttr) (*ruleset, error) {
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return nil, fmt.Errorf("make Landlock's rules: %w", errno)
	}
	return &ruleset{File: os.NewFile(fd, "rules"), handled: attr.Handled_access_fs}, nil
}

// newRuleset allows no TCP port at all: a process never binds or connects by itself.
func newRuleset(plan backend.Plan, abi int, terminals []*os.File) (r *ruleset, err error) {
	attr := unix.LandlockRulesetAttr{Handled_access_fs: everything}
	if abi < truncateABI {
		attr.Handled_access_fs &^= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if abi >= networkABI {
		attr.Handled_access_net = unix.LANDLOCK_ACCESS_NET_BIND_TCP | unix.LANDLOCK_ACCESS_NET_CONNECT_TCP
	}
	if abi >= scopeABI {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	if r, err = makeRuleset(attr); err != nil {
		return nil, err
	}
	if err = r.addPlan(plan, terminals); err != nil {
		r.Close()
	}
	return r, err
}

func (r *ruleset) addPlan(plan backend.Plan, terminals []*os.File) error {
	mounts := plan.Mounts
	if os.Geteuid() == 0 {
		mounts = slices.Concat(mounts, rootsOwnFiles())
	}
	for _, m := range mounts {
		if m.Kind == backend.Hide {
			r.hidden = append(r.hidden, m.Target)
		}
	}
	for _, m := range mounts {
		if !m.FromHost() {
			continue
		}
		place, err := mount.Locate(unix.AT_FDCWD, m.Target)
		if err == nil {
			err = r.grant(place, m.Target, m.Writable)
		}
		if err != nil {
			return fmt.Errorf("give %s to the sandbox: %w", m.Target, err)
		}
	}
	system := map[string]uint64{plan.Program: readFile, "/proc": readFile | list, "/sys/devices/system": readFile | list, "/sys/kernel/mm": readFile | list, "/sys/fs/cgroup": readFile | list}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts/ptmx"} {
		system["/dev/"+name] = writeFile
	}
	for _, master := range terminals {
		if number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN); err == nil {
			system[fmt.Sprint("/dev/pts/", number)] = writeFile
		}
	}
	for path, rights := range system {
		if place, err := os.OpenFile(path, unix.O_PATH, 0); err == nil {
			if err := cmp.Or(r.allow(place, rights), place.Close()); err != nil {
				return fmt.Errorf("give %s to the sandbox: %w", path, err)
			}
		}
	}
	return nil
}

// rootsOwnFiles hides what in /etc an ordinary user could not read. Root keeps its uid here.
func rootsOwnFiles() (hides []backend.Mount) {
	_ = filepath.WalkDir("/etc", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return nil
		}
		if info, err := entry.Info(); err != nil || info.Mode()&0o004 == 0 {
			if hides = append(hides, backend.Mount{Kind: backend.Hide, Target: path}); entry.IsDir() {
				return fs.SkipDir
			}
		}
		return nil
	})
	return hides
}

// grant closes place. Landlock cannot deny, so a folder with something hidden in it is granted entry by entry.
func (r *ruleset) grant(place *os.File, path string, writable bool) error {
	defer place.Close()
	rights := uint64(readFile | list)
	if writable {
		rights = everything &^ devices
	}
	if !mount.IsDir(place) {
		return r.allow(place, rights&writeFile)
	}
	i := slices.IndexFunc(r.hidden, func(hidden string) bool { return hidden != path && hostpath.Within(hidden, path) })
	if i < 0 {
		return r.allow(place, rights)
	}
	if writable {
		return fmt.Errorf("%s cannot be hidden in a folder that can be written", r.hidden[i])
	}
	entries, _ := os.ReadDir(fmt.Sprint("/proc/self/fd/", place.Fd()))
	for _, entry := range entries {
		below := filepath.Join(path, entry.Name())
		if entry.Type() == fs.ModeSymlink || slices.Contains(r.hidden, below) {
			continue
		}
		if next, err := mount.Locate(int(place.Fd()), entry.Name()); err == nil {
			if err := r.grant(next, below, false); err != nil {
				return err
			}
		}
	}
	return r.allow(place, list)
}

func (r *ruleset) allow(place *os.File, rights uint64) error {
	rule := unix.LandlockPathBeneathAttr{Allowed_access: rights & r.handled, Parent_fd: int32(place.Fd())}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, r.Fd(), unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// restrict binds the calling thread, and all that it forks or becomes.
func restrict(rules *os.File) error {
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, rules.Fd(), 0, 0); errno != 0 {
		return fmt.Errorf("apply Landlock's rules: %w", errno)
	}
	return nil
}
