package image

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
)

// members are the files of an archive or a folder.
type members func(name string) (*io.SectionReader, error)

// Import stores a root tar, a docker archive or an OCI layout, any of which may be compressed.
func (s Store) Import(ctx context.Context, name string, archive io.Reader, progress Progress) (Listed, error) {
	var spool *os.File
	defer func() {
		if spool.Close() == nil {
			os.RemoveAll(filepath.Dir(spool.Name())) // Windows has kept it, since it was open
		}
	}()
	return s.add(ctx, name, progress, func(dir string) (_ source, err error) {
		if spool, err = os.Create(filepath.Join(dir, "archive")); err != nil {
			return source{}, err
		}
		return readArchive(ctx, archive, spool)
	})
}

// readArchive returns an image whose layers are in spool.
func readArchive(ctx context.Context, archive io.Reader, spool *os.File) (source, error) {
	plain, err := decompress(archive)
	if err != nil {
		return source{}, explainDamage(err)
	}
	defer plain.Close()
	sum := sha256.New()
	size, err := io.Copy(io.MultiWriter(spool, sum), &counted{ctx: ctx, from: plain})
	if err != nil {
		return source{}, explainDamage(err)
	}
	files, err := index(io.NewSectionReader(spool, 0, size))
	if err != nil {
		return source{}, err
	}
	if from, is, err := files.image(); is {
		return from, err
	}
	return files.root(io.NewSectionReader(spool, 0, size), digestOf(sum))
}

// ImportFolder stores an OCI layout, or a docker archive that has been unpacked.
func (s Store) ImportFolder(ctx context.Context, name, dir string, progress Progress) (Listed, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return Listed{}, err
	}
	defer root.Close()
	var opened []*os.File
	defer func() {
		for _, file := range opened {
			file.Close()
		}
	}()
	return s.add(ctx, name, progress, func(string) (source, error) {
		from, is, err := members(func(name string) (*io.SectionReader, error) {
			info, err := root.Stat(name)
			if err != nil || !info.Mode().IsRegular() {
				return nil, cmp.Or(err, fs.ErrNotExist)
			}
			file, err := root.Open(name)
			opened = append(opened, file)
			return io.NewSectionReader(file, 0, info.Size()), err
		}).image()
		if !is {
			err = hint.Wrap(errors.New("the folder is no OCI layout"), "for a root file system: tar -C DIR -c . | hutch image import - NAME")
		}
		return from, err
	})
}

// index also refuses an archive that lacks its end, which no digest would show.
func index(archive *io.SectionReader) (members, error) {
	type member struct {
		offset, size int64
		link         string
	}
	all, end := map[string]member{}, int64(0)
	for entries := tar.NewReader(archive); len(all) <= maxEntries; {
		header, err := entries.Next()
		at, _ := archive.Seek(0, io.SeekCurrent)
		switch {
		case len(all) == 0 && err != nil:
			return nil, hint.Wrap(errors.New("it is no tar archive, or an empty one"), "it takes a tar of a root file system, the output of `docker save`, or an OCI layout")
		case errors.Is(err, io.EOF) && at-end < 512:
			return nil, explainDamage(io.ErrUnexpectedEOF)
		case errors.Is(err, io.EOF):
			return func(name string) (*io.SectionReader, error) {
				m, has := all[path.Join("/", name)]
				for links := 0; m.link != "" && links < maxLinks; links++ {
					m, has = all[m.link]
				}
				if !has {
					return nil, fs.ErrNotExist
				}
				return io.NewSectionReader(archive, m.offset, m.size), nil
			}, nil
		case err != nil:
			return nil, explainDamage(err)
		}
		name, m := path.Join("/", header.Name), member{offset: at, size: header.Size}
		if header.Typeflag == tar.TypeLink || path.IsAbs(header.Linkname) {
			m.link = path.Join("/", header.Linkname)
		} else if header.Typeflag == tar.TypeSymlink {
			m.link = path.Join(path.Dir(name), header.Linkname)
		}
		// A sparse file's size is not that of its place.
		if all[name], end = m, at; header.Typeflag != tar.TypeGNUSparse && header.PAXRecords["GNU.sparse.major"]+header.PAXRecords["GNU.sparse.size"] == "" {
			end += (header.Size + 511) &^ 511
		}
	}
	return nil, hint.Because(hint.TooLarge, fmt.Errorf("it has over %d files", maxEntries), "split it into layers")
}

func (files members) read(name string) ([]byte, error) {
	file, err := files(name)
	if err != nil {
		return nil, damaged(fmt.Errorf("it lacks %.200q", name))
	}
	if file.Size() > maxDocument {
		return nil, damaged(fmt.Errorf("%.200q is larger than %d MiB", name, maxDocument>>20))
	}
	return io.ReadAll(file)
}

func blobName(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

func (files members) blob(digest v1.Hash) ([]byte, error) {
	data, err := files.read(blobName(digest))
	if err == nil && fmt.Sprintf("sha256:%x", sha256.Sum256(data)) != digest.String() {
		err = damaged(fmt.Errorf("%s does not match its digest", blobName(digest)))
	}
	return data, err
}

func (files members) layer(name, digest string) (sourceLayer, error) {
	file, err := files(name)
	if err != nil {
		return sourceLayer{}, damaged(fmt.Errorf("it lacks %.200q", name))
	}
	return sourceLayer{digest, file.Size(), func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(file, 0, file.Size())), nil }}, nil
}

// dockerManifest is the manifest.json of `docker save`.
type dockerManifest []struct {
	Config   string
	RepoTags []string
	Layers   []string
}

var errSeveral = hint.Wrap(errors.New("it holds several images"), "save one at a time")

// image reports with is whether the files are an image at all.
func (files members) image() (from source, is bool, err error) {
	var saved dockerManifest
	if data, _ := files.read("manifest.json"); json.Unmarshal(data, &saved) == nil && len(saved) > 0 && saved[0].Config != "" {
		if len(saved) > 1 {
			return from, true, errSeveral
		}
		from.config, err = files.read(saved[0].Config)
		// The file is named after its digest.
		if named := strings.TrimSuffix(hexOf(saved[0].Config), ".json"); err == nil && len(named) == 2*sha256.Size && named != fmt.Sprintf("%x", sha256.Sum256(from.config)) {
			err = damaged(errors.New("its configuration does not match its digest"))
		}
		for _, name := range saved[0].Layers[:min(len(saved[0].Layers), maxLayers+1)] {
			layer, layerErr := files.layer(name, "")
			from.layers, err = append(from.layers, layer), cmp.Or(err, layerErr)
		}
		return from, true, err
	}
	if _, err := files("oci-layout"); err != nil {
		return from, false, nil
	}
	from, err = files.layout()
	return from, true, err
}

func (files members) layout() (from source, err error) {
	var document struct {
		v1.Manifest
		Manifests []v1.Descriptor `json:"manifests"`
	}
	data, err := files.read("index.json")
	for depth := 0; ; depth++ {
		if document.Manifests = nil; err != nil {
			return from, err
		}
		if err := json.Unmarshal(data, &document); err != nil || depth > 4 {
			return from, damaged(errors.New("its index cannot be read"))
		}
		if document.Config.Digest.Hex != "" {
			break
		}
		var chosen v1.Descriptor
		if chosen, err = choose(document.Manifests); err == nil {
			data, err = files.blob(chosen.Digest)
		}
	}
	from.config, err = files.blob(document.Config.Digest)
	for _, described := range document.Layers[:min(len(document.Layers), maxLayers+1)] {
		layer, layerErr := files.layer(blobName(described.Digest), described.Digest.String())
		from.layers, err = append(from.layers, layer), cmp.Or(err, layerErr)
	}
	return from, err
}

// choose returns the entry of an index that is for this machine.
func choose(entries []v1.Descriptor) (v1.Descriptor, error) {
	var others []string
	var unmarked []v1.Descriptor
	for _, entry := range entries {
		switch p := entry.Platform; {
		case p == nil:
			unmarked = append(unmarked, entry)
		case p.OS == "linux" && p.Architecture == runtime.GOARCH:
			return entry, nil
		case p.OS != "unknown": // a signature
			others = append(others, p.OS+"/"+p.Architecture)
		}
	}
	if len(unmarked) == 0 {
		return v1.Descriptor{}, wrongPlatform(cmp.Or(hint.List(others), "no platform"))
	}
	if slices.ContainsFunc(unmarked, func(other v1.Descriptor) bool { return other.Digest != unmarked[0].Digest }) {
		return v1.Descriptor{}, errSeveral
	}
	return unmarked[0], nil
}

// root makes an image of a file system. Only its programs can say what it is for.
func (files members) root(archive *io.SectionReader, digest string) (source, error) {
	for _, name := range []string{"/bin/sh", "/usr/bin/sh", "/bin/busybox", "/usr/bin/env"} {
		file, err := files(name)
		if err != nil {
			continue
		}
		head := make([]byte, 20)
		if _, _ = io.ReadFull(file, head); string(head[:4]) != elf.ELFMAG {
			continue
		}
		machine := elf.Machine(head[18]) | elf.Machine(head[19])<<8
		if arch := map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}[machine]; arch != runtime.GOARCH {
			return source{}, wrongPlatform("linux/" + cmp.Or(arch, fmt.Sprint("machine ", int(machine))))
		}
	}
	diffID, _ := v1.NewHash(digest)
	config, err := json.Marshal(v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: v1.Config{Env: []string{"PATH=" + backend.UsualPath}},
		RootFS: v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{diffID}}, History: []v1.History{{CreatedBy: "hutch image import"}},
	})
	return source{config, []sourceLayer{{digest, archive.Size(), func() (io.ReadCloser, error) { return io.NopCloser(archive), nil }}}}, err
}
