package guest

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/hutch/hutch/internal/link"
)

// files writes the keeper's.
type files struct {
	dir string
	// readers, if set, is the group that may read a sealed file, which then stays where a link can lead to it.
	readers *int
	// sealed holds, by name, the only way left to write each of those.
	sealed sync.Map
}

// write works in place, since the backend may have mounted the file elsewhere already.
func (f *files) write(file link.File) error {
	if held, again := f.sealed.Load(file.Name); again {
		_, err := held.(*os.File).WriteAt(file.Head, 0)
		return errors.Join(err, held.(*os.File).Truncate(int64(len(file.Head))))
	}
	mode := os.FileMode(0o644)
	if file.Executable {
		mode = 0o755
	}
	out, err := os.OpenFile(filepath.Join(f.dir, file.Name), os.O_WRONLY|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	_, err = out.Write(file.Head)
	if file.Sealed {
		if f.sealed.Store(file.Name, out); f.readers != nil {
			return errors.Join(err, out.Chown(0, *f.readers), out.Chmod(0o440))
		}
		return errors.Join(err, out.Chmod(0o400), os.Remove(out.Name()))
	}
	if err == nil && file.Body != "" {
		err = appendFile(out, file.Body)
	}
	if err == nil && len(file.Tail) > 0 {
		_, err = out.Write(file.Tail)
	}
	return errors.Join(err, out.Close())
}
