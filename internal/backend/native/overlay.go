//go:build linux

package native

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/mount"
)

// hang puts the folders of an overlay where it can use them, and returns the options for those that it writes.
func hang(lower, layer *os.File) (upper, work string, err error) {
	// Layers must be attached. The old root is about to go, and its /usr is no longer needed.
	for _, tree := range []*os.File{lower, layer} {
		err = errors.Join(err, mount.Restrict(tree, mount.Writable), unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, "/usr", unix.MOVE_MOUNT_F_EMPTY_PATH))
	}
	return pathOf(layer) + "/upper", pathOf(layer) + "/work", err
}

func pathOf(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }

// newOverlay returns a writable view of lower that keeps its changes in layer. It closes both.
func newOverlay(lower, layer *os.File) (*os.File, error) {
	defer lower.Close()
	defer layer.Close()
	upper, work, err := hang(lower, layer)
	if err != nil {
		return nil, err
	}
	// volatile: unmounting would otherwise sync the whole disk.
	return mount.New("overlay", mount.Writable, "lowerdir", pathOf(lower)+"/", "upperdir", upper, "workdir", work, "userxattr", "", "volatile", "")
}

// mountImage puts an image's overlay at a path. It uses the older call, since the newer takes only 256 bytes of layers.
func mountImage(image entry, layer *os.File, at string, lasting bool) (*os.File, error) {
	defer image.tree.Close()
	defer layer.Close()
	upper, work, err := hang(image.tree, layer)
	if err = cmp.Or(err, unix.Fchdir(int(image.tree.Fd()))); err != nil {
		return nil, err
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,userxattr", image.Lower, upper, work)
	if !lasting {
		options += ",volatile"
	}
	if err := unix.Mount("overlay", at, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return nil, fmt.Errorf("mount the image, which needs HUTCH_HOME on a local disk that is no overlay itself: %w", err)
	}
	return mount.Locate(unix.AT_FDCWD, at)
}
