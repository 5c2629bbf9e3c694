package snapshot

import (
	"fmt"
	"io"
	"io/fs"
	"path"

	"github.com/hutch/hutch/internal/hint"
)

func (t *taker) takeBatch(b *batch, buffer []byte) error {
	from, err := t.from.folder(b.dir)
	if err != nil {
		return err
	}
	defer from.Close()
	var to Folder
	if t.To != "" {
		if to, err = t.to.folder(b.dir); err != nil {
			return err
		}
		defer to.Close()
	}
	for i := range b.files {
		changed, err := t.take(from, to, &b.files[i], buffer)
		if err != nil {
			return fmt.Errorf("copy %s: %w", b.files[i].Path, err)
		}
		b.times = append(b.times, changed)
	}
	return nil
}

// take fills f in, and returns when the file that it stamped last changed. from and to hold the file itself.
func (t *taker) take(from, to Folder, f *File, buffer []byte) (int64, error) {
	name := path.Base(string(f.Path))
	c, err := from.content(name)
	if c == nil {
		return 0, err // a socket, or it has just gone
	}
	defer c.close()
	source := from
	switch {
	case t.To == "":
		f.State, err = c.pass(io.Discard, buffer)
	case c.mode == fs.ModeSymlink:
		if err = to.copyLink(from, name); err == nil {
			f.State, err = to.State(name, maxLinkText)
		}
		source = to
	default:
		f.State, err = t.copy(c, to, name, buffer)
		source = to
	}
	if err != nil {
		return 0, err
	}
	if c.mode != fs.ModeSymlink {
		f.Stamp = c.info.stamp()
	}
	if t.Borrowed[string(f.Path)] != f.ID {
		if t.To == "" {
			err = t.count(c.info.size)
		}
		if err == nil {
			err = t.Blobs.Keep(source, name, f.ID)
		}
	}
	return c.info.changed, err
}

func (t *taker) count(bytes int64) error {
	if t.copied.Add(bytes) <= t.Limit {
		return nil
	}
	return hint.Because(hint.TooLarge, fmt.Errorf("the project is over the limit of %.3g GiB for a plain copy", float64(t.Limit)/(1<<30)),
		"raise it with --copy-limit 5GiB, or have git ignore the large folders")
}
