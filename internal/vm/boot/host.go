package boot

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// hostRoot is changed by tests.
var hostRoot = "/"

// kernelPlaces are where distributions put a kernel, and modulePlaces hold a folder for each release.
var (
	kernelPlaces = []string{"boot/vmlinuz*", "boot/vmlinux*", "boot/Image*", "usr/lib/modules/*/vmlinuz", "lib/modules/*/vmlinuz"}
	modulePlaces = []string{"usr/lib/modules", "lib/modules"}
)

// hostKernels puts the running one first, and then the newest.
func hostKernels() (paths []string) {
	for _, pattern := range kernelPlaces {
		found, _ := filepath.Glob(filepath.Join(hostRoot, pattern))
		paths = append(paths, found...)
	}
	release, _ := os.ReadFile(filepath.Join(hostRoot, "proc/sys/kernel/osrelease"))
	running := strings.TrimSpace(string(release))
	rank := func(path string) int {
		if strings.HasSuffix(path, "-"+running) || filepath.Base(filepath.Dir(path)) == running {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(paths, func(a, b string) int { return cmp.Or(rank(a)-rank(b), newestFirst(a, b)) })
	return paths
}

// newestFirst compares the numbers in two names, so that 6.10 comes before 6.9.
func newestFirst(a, b string) int {
	numbers := func(name string) []string {
		return strings.FieldsFunc(name, func(r rune) bool { return r < '0' || r > '9' })
	}
	return slices.CompareFunc(numbers(b), numbers(a), func(x, y string) int { return cmp.Or(len(x)-len(y), strings.Compare(x, y)) })
}

// fromHost looks for the modules near the kernel, unless their folder is given.
func fromHost(path, modules string) (found parts, err error) {
	resolved, err := filepath.EvalSymlinks(path)
	var data []byte
	if err == nil {
		data, err = hostpath.ReadFile(resolved, maxKernel)
	}
	if errors.Is(err, fs.ErrPermission) {
		err = hint.Wrap(err, "let your user read it: sudo chmod a+r "+hint.ShellWord(path))
	}
	if err == nil {
		found.kernel, err = parseKernel(data)
	}
	if err == nil {
		for _, name := range configNames(found.kernel.release) {
			if found.kernel.config == nil {
				found.kernel.config, _ = hostpath.ReadFile(filepath.Join(filepath.Dir(resolved), name), maxConfig)
			}
		}
		found.watched, err = modulesFolder(resolved, found.kernel.release, modules)
	}
	if err == nil {
		found.modules, err = shelfAt(found.watched).pick(found.kernel)
	}
	if err != nil {
		return parts{}, fmt.Errorf("the kernel %s cannot be used: %w", path, err)
	}
	found.origin = fmt.Sprintf("Linux %s from %s", found.kernel.release, path)
	return found, nil
}

// modulesFolder returns "" if there is none.
func modulesFolder(kernel, release, given string) (string, error) {
	dir := filepath.Dir(kernel)
	places := []string{filepath.Join(filepath.Dir(dir), release)}
	for _, root := range []string{filepath.Dir(dir), dir, hostRoot} {
		for _, place := range modulePlaces {
			places = append(places, filepath.Join(root, place, release))
		}
	}
	if given != "" {
		places = []string{filepath.Join(given, release), given}
	}
	for _, place := range places {
		if info, err := os.Stat(place); err == nil && info.IsDir() {
			return place, nil
		}
	}
	if given != "" {
		return "", hint.Wrap(fmt.Errorf("%s is no folder", given), setModules)
	}
	return "", nil
}

func shelfAt(dir string) shelf {
	s := shelf{}
	if dir == "" {
		return s
	}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			s.add(name, func(limit int64) ([]byte, error) { return hostpath.ReadFile(filepath.Join(dir, name), limit) })
		}
		return nil // pick says what is missing
	})
	return s
}
