//go:build linux

package native

import (
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/mount"
)

const noExec = unix.MOUNT_ATTR_NOEXEC

func cloneDevices() ([]*os.File, error) {
	var devices []*os.File
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		device, err := mount.Clone(unix.AT_FDCWD, "/dev/"+name)
		if err != nil {
			return nil, err
		}
		devices = append(devices, device)
	}
	return devices, nil
}

func (r *rootFS) addDevices(devices []*os.File) error {
	for _, device := range devices {
		if err := r.mount(device, device.Name(), mount.Device); err != nil {
			return fmt.Errorf("mount %s: %w", device.Name(), err)
		}
	}
	for name, text := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd",
		"stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		if err := r.symlink(text, "/dev/"+name); err != nil {
			return err
		}
	}
	terminals, err := mount.New("devpts", 0, "ptmxmode", "666", "mode", "620")
	if err != nil {
		return err
	}
	return r.mount(terminals, "/dev/pts", unix.MOUNT_ATTR_NOSUID|noExec)
}

// addProc leaves /proc unmasked where it can: the kernel lets a nested sandbox
// mount its own only if ours is fully visible.
func (r *rootFS) addProc(who identity) error {
	proc, err := mount.New("proc", mount.Writable|noExec)
	if err != nil {
		return err
	}
	if err := r.mount(proc, "/proc", mount.Writable|noExec); err != nil {
		return err
	}
	// For root's servers, and for routes to localhost:443. This concerns only the sandbox's own network.
	_ = r.setSysctl("net/ipv4/ip_unprivileged_port_start", "0")
	if who != asMaskedRoot {
		return nil
	}
	// In a nested namespace, the host's root could mount afresh what is masked here.
	if err := r.setSysctl("user/max_user_namespaces", "0"); err != nil {
		return err
	}
	files, err := os.ReadDir(r.path("/proc"))
	for _, file := range files {
		if file.Type() == fs.ModeSymlink || strings.Trim(file.Name(), "0123456789") == "" {
			continue
		}
		cover := backend.Mount{Kind: backend.Seal, Target: "/proc/" + file.Name()}
		if info, err := file.Info(); err != nil || info.Mode()&0o004 == 0 {
			cover.Kind = backend.Hide
		}
		if err := r.add(entry{Mount: cover}); err != nil {
			return fmt.Errorf("mask %s: %w", cover.Target, err)
		}
	}
	return err
}

func (r *rootFS) setSysctl(name, value string) error {
	return os.WriteFile(r.path("/proc/sys/"+name), []byte(value), 0)
}

// path names a file of the new root before pivot_root.
func (r *rootFS) path(inside string) string {
	return fmt.Sprintf("/proc/self/fd/%d%s", r.dir.Fd(), inside)
}

// addSys mounts a sysfs that shows the sandbox's own network. Where parts of
// the host's are masked the kernel refuses, and programs do without.
func (r *rootFS) addSys() error {
	sys, err := mount.New("sysfs", mount.ReadOnly|noExec)
	if err != nil {
		return nil
	}
	return r.mount(sys, "/sys", mount.ReadOnly|noExec)
}
