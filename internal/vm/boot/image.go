package boot

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
)

const maxSpooled, maxSpooledFiles, maxKernels, maxName = 4 << 30, 100_000, 8, 512

// unfitError says why an image has no kernel to boot, which will never change.
type unfitError string

func (e unfitError) Error() string { return string(e) }

const errNoKernel = unfitError("the image has no kernel")

// fromImage takes the newest kernel that will do. scratch is a folder.
func fromImage(ctx context.Context, image backend.Unpacked, scratch string) (parts, error) {
	if !mayHaveKernel(image.Root) {
		return parts{}, errNoKernel
	}
	file, err := os.CreateTemp(scratch, draftPrefix)
	if err != nil {
		return parts{}, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	s := &spool{file: file, kept: map[string]source{}, kernels: map[string]source{}, shelves: map[string]shelf{}}
	if err := image.ReadTar(ctx, s.fill); errors.As(err, new(unfitError)) {
		return parts{}, err
	} else if err != nil {
		return parts{}, cmp.Or(context.Cause(ctx), explainFull(fmt.Errorf("look for a kernel in the image: %w", err)))
	}
	var first error
	names := slices.Sorted(maps.Keys(s.kernels))
	slices.SortStableFunc(names, newestFirst)
	for _, name := range names[:min(len(names), maxKernels)] {
		found, err := s.load(name)
		if err == nil || ctx.Err() != nil {
			return found, context.Cause(ctx)
		} else if errors.As(err, new(*fs.PathError)) {
			return found, err // of the spool, and no fault of the image's
		}
		first = cmp.Or[error](first, unfitError(fmt.Sprintf("the image's kernel %.100q cannot be used: %v", "/"+name, err)))
	}
	return parts{}, cmp.Or[error](first, errNoKernel)
}

// mayHaveKernel saves reading the whole of most images, where their layers are unpacked.
func mayHaveKernel(root backend.Root) bool {
	return len(root.Layers) == 0 || slices.ContainsFunc(root.Layers, func(layer string) bool {
		dir, err := os.OpenRoot(path.Join(root.Dir, layer))
		if err != nil {
			return true
		}
		defer dir.Close()
		return slices.ContainsFunc(kernelPlaces, func(pattern string) bool {
			found, _ := fs.Glob(dir.FS(), pattern)
			return len(found) > 0
		})
	})
}

// spool keeps an image's kernels and modules end to end in one file, so no name of the image's is ever a path here.
type spool struct {
	file *os.File
	size int64
	// kept and kernels are by name.
	kept, kernels map[string]source
	// shelves are by release.
	shelves map[string]shelf
}

// fill passes over symbolic links. A hard link counts if its file was kept under the first name.
func (s *spool) fill(archive io.Reader) error {
	for entries := tar.NewReader(archive); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Clean(header.Name)
		isKernel := slices.ContainsFunc(kernelPlaces, func(pattern string) bool { is, _ := path.Match(pattern, name); return is })
		release, inner := amongModules(name)
		isConfig := strings.HasPrefix(name, "boot/config") || inner == "config"
		if len(name) > maxName || !isKernel && !isConfig && keyOf(inner) == "" {
			continue
		}
		if len(s.kept) >= maxSpooledFiles || header.Size > maxSpooled-s.size {
			return unfitError(fmt.Sprintf("the image's kernels and modules are over %d files, or over %d GiB", maxSpooledFiles, maxSpooled>>30))
		}
		var content source
		switch header.Typeflag {
		case tar.TypeLink:
			content = s.kept[path.Clean(header.Linkname)]
		case tar.TypeReg:
			content, err = s.keep(entries)
		}
		if err != nil {
			return err
		} else if content == nil {
			continue
		}
		if s.kept[name] = content; isKernel {
			s.kernels[name] = content
			continue
		}
		if s.shelves[release] == nil {
			s.shelves[release] = shelf{}
		}
		s.shelves[release].add(inner, content)
	}
}

func amongModules(name string) (release, inner string) {
	for _, place := range modulePlaces {
		if rest, is := strings.CutPrefix(name, place+"/"); is {
			release, inner, _ = strings.Cut(rest, "/")
		}
	}
	return release, inner
}

func (s *spool) keep(content io.Reader) (source, error) {
	start := s.size
	size, err := io.Copy(s.file, content)
	s.size += size
	return func(limit int64) ([]byte, error) {
		if size > limit {
			return nil, errTooLarge
		}
		data := make([]byte, size)
		_, err := s.file.ReadAt(data, start)
		return data, err
	}, err
}

func (s *spool) load(name string) (found parts, err error) {
	data, err := s.kernels[name](maxKernel)
	if err == nil {
		found.kernel, err = parseKernel(data)
	}
	if err == nil {
		for _, base := range configNames(found.kernel.release) {
			if config := s.kept[path.Join(path.Dir(name), base)]; config != nil && found.kernel.config == nil {
				found.kernel.config, _ = config(maxConfig)
			}
		}
		found.origin = fmt.Sprintf("Linux %s from the image", found.kernel.release)
		found.modules, err = s.shelves[found.kernel.release].pick(found.kernel)
	}
	return found, err
}
