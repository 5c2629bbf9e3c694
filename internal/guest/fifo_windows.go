package guest

import (
	"errors"
	"io"
	"os"
	"time"
)

// makeFIFO makes a plain file, to which writers append: a pipe cannot be put in a folder here.
func makeFIFO(path string) error { return os.WriteFile(path, nil, 0o600) }

func openFIFO(path string) (io.ReadCloser, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return growing{file}, nil
}

// growing waits at the end of its file, until that is closed.
type growing struct{ io.ReadCloser }

func (g growing) Read(into []byte) (int, error) {
	for ; ; time.Sleep(200 * time.Millisecond) {
		if n, err := g.ReadCloser.Read(into); !errors.Is(err, io.EOF) {
			return n, err
		}
	}
}
