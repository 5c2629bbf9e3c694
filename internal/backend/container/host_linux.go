package container

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/mount"
)

func isThisKernel(boot string) bool { return boot == bootID() }

// identifySource follows no link.
func identifySource(path string) (identity, error) {
	place, err := mount.Locate(unix.AT_FDCWD, path)
	if err != nil {
		return identity{}, err
	}
	defer place.Close()
	return identify(fmt.Sprint("/proc/self/fd/", place.Fd()))
}

// createBeneath makes a path and its parents. What is in the way is renamed, and never followed.
func createBeneath(top, path string, dir bool) error {
	root, err := mount.Locate(unix.AT_FDCWD, top)
	if err != nil {
		return err
	}
	defer root.Close()
	place, err := mount.Create(root, path, dir)
	place.Close()
	return err
}
