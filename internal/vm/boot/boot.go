// Package boot finds a Linux kernel for a virtual machine, and builds the initramfs that goes with it.
//
// It runs no program. A kernel may come from an image, so all that it reads is bounded and parsed as hostile.
package boot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/vm"
)

// Files are what a machine boots from. They are in the cache, and last for a week after each Prepare.
type Files struct {
	Kernel, Initramfs string
	// ID changes whenever either does.
	ID string
	// Origin says which kernel it is, for people.
	Origin string
}

// parts is a kernel that has all that the init needs.
type parts struct {
	kernel  *kernel
	modules []member
	origin  string
	// watched is the host's folder that the modules came from, or "".
	watched string
}

// Prepare takes the kernel of the settings, or else the first that will do of the image's and the host's.
// image may be nil. init is a static program for Linux, whose offset stays as it is.
func Prepare(ctx context.Context, host vm.Host, image *backend.Unpacked, init *os.File) (Files, error) {
	c, err := openCache(host.Cache, init)
	if err != nil {
		return Files{}, err
	}
	defer c.close()
	var ofImage error
	if image != nil && chosenKernel(host) == "" {
		files, err := c.remember("image "+image.ID, func() (parts, error) { return fromImage(ctx, *image, c.dir) })
		if !errors.As(err, new(unfitError)) {
			return files, err
		}
		ofImage = err
	}
	files, err := firstOnHost(host, func(path string) (Files, error) {
		source := fmt.Sprintf("file %q %q %s", path, host.Modules, stampOf(path))
		return c.remember(source, func() (parts, error) { return fromHost(path, host.Modules) })
	})
	if err != nil && ofImage != nil {
		err = fmt.Errorf("%w, and %w", ofImage, err)
	}
	return files, err
}

// Check says which kernel an image without one would get.
func Check(host vm.Host) (string, error) {
	found, err := firstOnHost(host, func(path string) (parts, error) { return fromHost(path, host.Modules) })
	return found.origin, err
}

func chosenKernel(host vm.Host) string { return cmp.Or(host.Kernel, os.Getenv("HUTCH_KERNEL")) }

const (
	useAnother = "set kernel under [vm] in config.toml to a distribution's kernel: on Debian, `apt-get download` " +
		"the package that linux-image-cloud-amd64 or -arm64 depends on, and unpack it with `dpkg -x`"
	useImages = "or set none, and use an image that has a kernel package installed"
)

// firstOnHost fails with the error of the first kernel, which is the one that the user would expect.
func firstOnHost[T any](host vm.Host, use func(path string) (T, error)) (none T, first error) {
	paths := []string{chosenKernel(host)}
	if paths[0] == "" {
		paths = hostKernels()
	}
	for _, path := range paths {
		found, err := use(path)
		if err == nil {
			return found, nil
		}
		first = cmp.Or(first, err)
	}
	first = cmp.Or(first, errors.New("this computer has no Linux kernel in /boot"))
	if slices.Contains(hint.Of(first), freeSpace) {
		return none, first
	}
	return none, hint.Wrap(first, useAnother, useImages)
}
