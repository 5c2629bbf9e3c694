package image

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
)

// flatten reads the layers twice: to learn what shows, and then for the content of that.
func (s Store) flatten(record Record, to io.Writer) error {
	tree := newMerged()
	if err := s.eachEntry(record, func(at place, header *tar.Header, _ io.Reader) error { return tree.add(at, header) }); err != nil {
		return err
	}
	out, names := tar.NewWriter(to), map[place][]string{}
	files := map[place]*node{}
	var walk func(name string, n *node) error
	walk = func(name string, n *node) error {
		if n.children == nil {
			names[n.from], files[n.from] = append(names[n.from], name), n
			return nil
		}
		if err := out.WriteHeader(named(n.header, name+"/")); err != nil {
			return err
		}
		for _, base := range slices.Sorted(maps.Keys(n.children)) {
			if err := walk(path.Join(name, base), n.children[base].node); err != nil {
				return err
			}
		}
		return nil
	}
	if err := walk(".", tree.root); err != nil {
		return err
	}
	err := s.eachEntry(record, func(at place, _ *tar.Header, content io.Reader) error {
		if files[at] == nil {
			return nil
		}
		return writeLinked(out, files[at].header, names[at], content)
	})
	if err != nil {
		return err
	}
	return out.Close()
}

// writeLinked gives the content to the first of the names that a file has left, which need not be the one that it came with.
func writeLinked(out *tar.Writer, header *tar.Header, names []string, content io.Reader) error {
	if err := out.WriteHeader(named(header, names[0])); err != nil {
		return err
	}
	_, err := io.CopyN(out, content, header.Size)
	for _, name := range names[1:] {
		link := named(header, name)
		link.Typeflag, link.Linkname, link.Size = tar.TypeLink, names[0], 0
		err = cmp.Or(err, out.WriteHeader(link))
	}
	return err
}

func named(header *tar.Header, name string) *tar.Header {
	renamed := *header
	renamed.Name = name
	return &renamed
}

func (s Store) eachEntry(record Record, visit func(place, *tar.Header, io.Reader) error) error {
	for i, layer := range record.Layers {
		if err := s.readLayer(layer, func(plain io.Reader) error { return eachOfLayer(i, plain, visit) }); err != nil {
			return fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return nil
}

func eachOfLayer(number int, plain io.Reader, visit func(place, *tar.Header, io.Reader) error) error {
	for entries, at := tar.NewReader(plain), (place{layer: number}); ; at.entry++ {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(at, header, entries); err != nil {
			return fmt.Errorf("the entry %.200q: %w", header.Name, err)
		}
	}
}
