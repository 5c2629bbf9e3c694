package hostpath

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// ReadFile reads a regular file of at most limit bytes. A FIFO in its place
// is an error, not a hang.
func ReadFile(path string, limit int64) ([]byte, error) {
	file, err := openToRead(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	if info.Size() > limit {
		return nil, tooLarge(path, limit)
	}
	data := make([]byte, info.Size())
	n, err := io.ReadFull(file, data)
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		err = nil // it shrank meanwhile
	}
	return data[:n], err
}

// ReadFileOrPipe is for a path that the user has named, which may be a shell's <(...). It waits for a pipe.
func ReadFileOrPipe(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, tooLarge(path, limit)
	}
	return data, err
}

func tooLarge(path string, limit int64) error {
	return fmt.Errorf("%s is larger than %d KiB", path, limit>>10)
}

// WriteFile replaces a private file by rename, so that no reader sees half of it.
func WriteFile(path string, data []byte) error { return replace(path, data, false) }

// WriteDurably is WriteFile for what a power cut must not take.
func WriteDurably(path string, data []byte) error { return replace(path, data, true) }

func replace(path string, data []byte, durably bool) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil && durably {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = Rename(file.Name(), path)
	}
	if err != nil {
		os.Remove(file.Name())
	}
	return err
}
