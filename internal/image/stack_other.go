//go:build !linux

package image

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
)

// maxKept bounds the memory that an image's links and settings files can take.
const maxKept = 64 << 20

// stack has, by path, the links of the layers so far and the few files that an image's settings come from.
type stack struct {
	files map[string]kept
	size  int64
}

// kept is a link's text or a file's content.
type kept struct {
	link    string
	content []byte
}

func (a *arrival) reuse(layer Layer) error {
	return a.readLayer(layer, a.stack.add)
}

func (a *arrival) unpack(_, _ string, archive io.Reader) error { return a.stack.add(archive) }

func (a *arrival) flush() error {
	for path := range a.moves {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err == nil {
			err = cmp.Or(file.Sync(), file.Close())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// add reads one more layer.
func (s *stack) add(archive io.Reader) error {
	// What the layer hides or replaces of those below it: a path, or with a final slash only what is in one.
	own, hidden := map[string]kept{}, map[string]bool{}
	for entries, count := tar.NewReader(archive), 0; ; count++ {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		name := path.Clean(strings.TrimLeft(header.Name, "/"))
		if name == ".." || strings.HasPrefix(name, "../") {
			return fmt.Errorf("the entry %.200q: %w", header.Name, errLeavesRoot)
		}
		dir, base := path.Split(path.Clean("/" + name))
		name = dir + base
		file := kept{}
		switch gone, isWhiteout := strings.CutPrefix(base, whiteoutPrefix); {
		case base == opaqueName:
			hidden[dir] = true
		case isWhiteout:
			hidden[dir+gone], hidden[dir+gone+"/"] = true, true
		case header.Typeflag == tar.TypeSymlink:
			file.link = header.Linkname
		case header.Typeflag == tar.TypeLink:
			file.link = path.Join("/", header.Linkname)
		case header.Typeflag == tar.TypeReg && header.Size <= maxAccounts && isSetting(name):
			if file.content, err = io.ReadAll(entries); err != nil {
				return err
			}
		}
		delete(s.files, name)
		if delete(own, name); file.link != "" || file.content != nil {
			own[name] = file
		}
		if file.link != "" || file.content != nil || strings.HasPrefix(base, whiteoutPrefix) {
			s.size += int64(len(name) + len(file.link) + len(file.content))
		}
		if count >= maxEntries || s.size > maxKept {
			return hint.Because(hint.TooLarge, fmt.Errorf("it has over %d files, or over %d MiB of links and settings", maxEntries, maxKept>>20), "use a smaller image")
		}
	}
	for name, file := range s.files {
		shows := !hidden[name]
		for i := range name {
			shows = shows && (name[i] != '/' || !hidden[name[:i+1]])
		}
		if shows {
			own[name] = file
		}
	}
	s.files = own
	return nil
}

func isSetting(name string) bool {
	return slices.Contains([]string{"passwd", "group", "repositories", "sources.list"}, path.Base(name)) || strings.HasPrefix(name, "/etc/apt/sources.list.d/")
}

// read follows links as a process inside would.
func (s stack) read(name string, limit int64) []byte {
	at := "/"
	for rest, links := strings.Split(name, "/"), 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		text := s.files[next].link
		if rest = rest[1:]; text == "" {
			at = next
			continue
		}
		if links++; links > maxLinks {
			return nil
		} else if path.IsAbs(text) {
			at = "/"
		}
		rest = append(strings.Split(text, "/"), rest...)
	}
	if content := s.files[at].content; int64(len(content)) <= limit {
		return content
	}
	return nil
}

func (s stack) list(dir string) (names []string) {
	for name := range s.files {
		if in, base := path.Split(name); in == dir {
			names = append(names, base)
		}
	}
	slices.Sort(names)
	return names
}

// Root has no layers: they are not unpacked here.
func (Store) Root(Record) backend.Root { return backend.Root{} }
