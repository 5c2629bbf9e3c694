package inside

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/vm/line"
)

// addMounts enforces nothing: the keeper serves the host's files with their covers and their mount points in place.
func addMounts(mounts []line.Mount, catches bool) error {
	if err := mountFS("tmpfs", link.GuestDir, unix.MS_NOSUID|unix.MS_NODEV, "mode=755"); err != nil {
		return err
	}
	for i, m := range mounts {
		var holder line.Mount
		for _, earlier := range mounts[:i] {
			if hostpath.Within(string(m.Target), string(earlier.Target)) {
				holder = earlier
			}
		}
		served := backend.Mount{Kind: holder.Kind}.FromHost() && holder.Kind != backend.Overlay
		if err := addMount(m, served, catches); err != nil {
			return fmt.Errorf("put %s in the sandbox: %w", m.Target, err)
		}
	}
	return nil
}

// addMount has nothing to do for some kinds, where the folder that m is in is served by the keeper.
func addMount(m line.Mount, served, catches bool) error {
	target, name := string(m.Target), string(m.Name)
	switch m.Kind {
	case backend.Memory:
		return mountFS("tmpfs", target, unix.MS_NOSUID|unix.MS_NODEV, fmt.Sprint("mode=1777,size=", m.Size))
	case backend.Overlay:
		return addOverlay(target)
	case backend.GuestFile:
		file, content := filepath.Join(link.GuestDir, name), ""
		if target == "/etc/resolv.conf" && !catches {
			file, content = file+".own", "nameserver "+capture.LoopbackSelf.String()+"\n"
		}
		return cmp.Or(os.WriteFile(file, []byte(content), 0o644), makeFile(target), bind(file, target, true))
	case backend.Symlink:
		if text, _ := os.Readlink(target); served || text == name {
			return nil
		}
		_ = os.Remove(target)
		return cmp.Or(os.MkdirAll(filepath.Dir(target), 0o755), os.Symlink(name, target))
	}
	if served {
		return nil
	}
	source := old + shareDir + target
	info, err := os.Stat(source)
	if err == nil && info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else if err == nil {
		err = makeFile(target)
	}
	return cmp.Or(err, bind(source, target, false))
}

// makeFile replaces a link, which an image may have to a place that it lacks.
func makeFile(path string) error {
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
		return nil
	}
	_ = os.Remove(path)
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o644))
}

// addOverlay goes through a name that has no comma or colon in it.
func addOverlay(target string) error {
	key := fmt.Sprintf("%.8x", sha256.Sum256([]byte(target)))
	lower, layer := filepath.Join(old, stage, key), filepath.Join(old, dataDir, "overlays", key)
	if err := mountFrom(old+shareDir+target, "", lower, unix.MS_BIND, ""); err != nil {
		return err
	}
	info, err := os.Stat(lower)
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	if err := cmp.Or(os.MkdirAll(layer+"/upper", 0o755), os.Chown(layer+"/upper", int(owner.Uid), int(owner.Gid))); err != nil {
		return err
	}
	return overlay(lower, layer, target, unix.MS_NOSUID|unix.MS_NODEV)
}

func addAlias(target string) error {
	if target == "" || target == backend.AliasDir {
		return nil
	}
	return mountFrom(target, "", backend.AliasDir, unix.MS_BIND|unix.MS_REC, "")
}
