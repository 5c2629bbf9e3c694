package vm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// The jailer makes only the first of these, unless it is to leave its child behind.
	jailNamespaces = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC
	// jailHome is where the home is, in the jail.
	jailID, jailHome = "hutch", "/home"
	// jailBytes holds the monitor's program, and copies of a kernel and an initramfs.
	jailBytes = 512 << 20
)

// jailedFile is one that the jail has, under its number in the list.
type jailedFile struct {
	Path           string
	Writable, Copy bool
}

func jailedPath(i int) string { return fmt.Sprint("/file", i) }

func (l *Launch) jail(file jailedFile) (inside string) {
	l.jailed = append(l.jailed, file)
	return jailedPath(len(l.jailed) - 1)
}

// CanJail reports whether this process has what Firecracker's jailer needs. Root in a container seldom has.
func CanJail() bool {
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_MKNOD | 1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_CHOWN | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	var sets [2]unix.CapUserData
	if os.Geteuid() != 0 || unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) != nil || sets[0].Effective&needed != needed {
		return false
	}
	// Only the first user namespace can make devices.
	ids, err := os.ReadFile("/proc/self/uid_map")
	return errors.Is(err, os.ErrNotExist) || slices.Equal(strings.Fields(string(ids)), []string{"0", "0", "4294967295"})
}

// keepJail is the first process of jailNamespaces, and the monitor ends with it. The kernel's signal at a parent's death
// would not do: the jailer's change of user clears it. This ends when its stdin does.
func keepJail(o orders, program string, args []string) error {
	if err := furnishJail(o, program); err != nil {
		return fmt.Errorf("furnish the jail: %w", err)
	}
	id := strconv.Itoa(o.ID)
	jailer := exec.Command(o.Jailer, slices.Concat([]string{"--id", jailID, "--exec-file", program, "--uid", id, "--gid", id, "--chroot-base-dir", o.Home, "--"}, args)...)
	jailer.Env, jailer.Stdout, jailer.Stderr = []string{}, os.Stdout, os.Stderr
	if err := jailer.Start(); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	if err := jailer.Wait(); err != nil {
		return fmt.Errorf("%s: %w", filepath.Base(program), err)
	}
	os.Exit(0)
	return nil
}

// furnishJail covers the home with a tmpfs that only this namespace has. So the jail may hold devices, and leaves nothing behind.
func furnishJail(o orders, program string) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	home, err := os.Open(o.Home)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := unix.Mount("jail", o.Home, "tmpfs", unix.MS_NOSUID, fmt.Sprint("mode=700,nr_inodes=1024,size=", jailBytes)); err != nil {
		return err
	}
	root := filepath.Join(o.Home, filepath.Base(program), jailID, "root")
	if err := cmp.Or(os.MkdirAll(root+jailHome, 0o700), bind(DescriptorPath(int(home.Fd())), root+jailHome, true)); err != nil {
		return err
	}
	for i, file := range o.Jailed {
		var content []byte
		if file.Copy {
			if content, err = os.ReadFile(file.Path); err != nil {
				return err
			}
		}
		target := root + jailedPath(i)
		if err = cmp.Or(os.WriteFile(target, content, 0o444), os.Chmod(target, 0o444)); err == nil && !file.Copy {
			err = bind(file.Path, target, file.Writable)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file.Path, err)
		}
	}
	return nil
}

func bind(source, target string, writable bool) error {
	flags := uintptr(unix.MS_BIND | unix.MS_REMOUNT | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
	if !writable {
		flags |= unix.MS_RDONLY
	}
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return unix.Mount("", target, "", flags, "")
}
