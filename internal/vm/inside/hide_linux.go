package inside

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hostpath"
)

const whiteoutsDir = stage + "/whiteouts"

// overlayWithout puts a layer of whiteouts over the machine's root. A mount would not do:
// a lasting sandbox could rename the folder above it, and find it uncovered at the next start.
func overlayWithout(patterns []string, layer string) error {
	paths := matchesOf(patterns)
	err := os.Mkdir(whiteoutsDir, 0o755)
	for _, path := range paths {
		if err = cmp.Or(err, mirrorAll(filepath.Dir(path)), unix.Mknod(whiteoutsDir+path, unix.S_IFCHR, 0)); err != nil {
			return fmt.Errorf("hide %s: %w", path, err)
		}
	}
	if err := cmp.Or(err, overlay(whiteoutsDir+":"+lowerDir, layer, newDir, unix.MS_NODEV)); err != nil {
		return err
	}
	root, err := os.OpenRoot(newDir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			_ = root.Mkdir(path[1:], info.Mode().Perm()) // a lasting sandbox has it already, or has moved its parent
		}
	}
	return nil
}

// matchesOf returns real paths, none of which is in another.
func matchesOf(patterns []string) (outermost []string) {
	var paths []string
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		for _, match := range matches {
			if path, err := filepath.EvalSymlinks(match); err == nil && path != "/" {
				paths = append(paths, path)
			}
		}
	}
	slices.Sort(paths)
	for _, path := range paths {
		if !hostpath.WithinAny(path, outermost) {
			outermost = append(outermost, path)
		}
	}
	return outermost
}

// mirrorAll makes a folder and its parents among the whiteouts. An overlay shows the owner and mode of the topmost.
func mirrorAll(dir string) error {
	if _, err := os.Lstat(whiteoutsDir + dir); err == nil {
		return nil
	}
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	owner, mirror := info.Sys().(*syscall.Stat_t), whiteoutsDir+dir
	return cmp.Or(mirrorAll(filepath.Dir(dir)), os.Mkdir(mirror, 0o700), os.Chown(mirror, int(owner.Uid), int(owner.Gid)), os.Chmod(mirror, info.Mode()&^fs.ModeDir))
}
