package vm

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
)

// A saved machine is one file: a header, the bytes of each run, a table of the runs, and the monitor's state behind a line that says what made it.
// What no run covers is zero. Numbers are little-endian, and sums are CRC-32C.
const (
	savedName    = "machine"
	savedMagic   = "hutchmem"
	savedVersion = 1

	// The header has the magic, the version (4 bytes), a sum (4), and then 8 bytes each for the size of the memory,
	// of the runs, of the table and of the state. The sum is of those sizes, the table and the state.
	headerBytes, sizesAt = 48, 16
	// An entry of the table has a run's place in memory (8), its length (4) and its sum (4).
	entryBytes = 16

	pageBytes = 4 << 10
	// mostRun fits a processor's cache, between being read, summed and written.
	mostRun = 256 << 10
	// MostState bounds what a monitor saves beside the memory.
	MostState = 64 << 20
)

func sum(parts ...[]byte) (total uint32) {
	for _, part := range parts {
		total = crc32.Update(total, crc32.MakeTable(crc32.Castagnoli), part)
	}
	return total
}

// CheckSaving refuses a machine that cannot be saved.
func (s Spec) CheckSaving() error {
	if !s.Lasting || s.Virtiofs != nil {
		return fmt.Errorf("save a VM that does not last, or has virtiofs: %w", errors.ErrUnsupported)
	}
	return nil
}

// SyncDisk comes before WriteSaved: the saved memory counts on all that the guest has written.
func SyncDisk(path string) error {
	disk, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return cmp.Or(disk.Sync(), disk.Close())
}

// WriteSaved puts a stopped machine in dir, durably: what is not zero of its memory, and the monitor's state.
// kind is one line, which OpenSaved must be given too. If it fails it leaves nothing there.
func WriteSaved(ctx context.Context, dir, kind string, memory *os.File, state []byte) error {
	if state = append([]byte(kind+"\n"), state...); len(state) > MostState {
		return fmt.Errorf("the state of the VM's devices is over %d MiB", MostState>>20)
	}
	file, err := os.OpenFile(filepath.Join(dir, savedName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = writeSaved(ctx, file, memory, state); err == nil {
		err = cmp.Or(file.Sync(), syncFolder(dir))
	}
	if err = cmp.Or(err, file.Close()); err != nil {
		os.Remove(file.Name())
	}
	return err
}

func writeSaved(ctx context.Context, file, memory *os.File, state []byte) error {
	info, err := memory.Stat()
	if err != nil {
		return err
	}
	le := binary.LittleEndian
	out := bufio.NewWriterSize(io.NewOffsetWriter(file, headerBytes), 1<<20)
	var table []byte
	var touched int
	err = eachRun(ctx, memory, info.Size(), func(at int64, data []byte) error {
		table = le.AppendUint32(le.AppendUint32(le.AppendUint64(table, uint64(at)), uint32(len(data))), sum(data))
		touched += len(data)
		_, err := out.Write(data)
		return err
	})
	if err != nil {
		return err
	}
	// Flush reports what these meet.
	_, _ = out.Write(table)
	_, _ = out.Write(state)
	var sizes []byte
	for _, size := range []int{int(info.Size()), touched, len(table), len(state)} {
		sizes = le.AppendUint64(sizes, uint64(size))
	}
	header := le.AppendUint32(le.AppendUint32([]byte(savedMagic), savedVersion), sum(sizes, table, state))
	_, err = file.WriteAt(append(header, sizes...), 0)
	return cmp.Or(out.Flush(), err)
}

// eachRun visits the stretches of pages that are not zero, in order.
func eachRun(ctx context.Context, memory *os.File, size int64, visit func(at int64, data []byte) error) (err error) {
	buffer, zeros := make([]byte, mostRun), make([]byte, pageBytes)
	for at, end := int64(0), int64(0); at < size; {
		if at >= end {
			if at, end, err = nextData(memory, at, size); err != nil || at >= end {
				return err
			}
		}
		chunk := buffer[:min(mostRun, end-at)]
		if _, err := memory.ReadAt(chunk, at); err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		for start := 0; start < len(chunk); start += pageBytes {
			stop := start
			for stop < len(chunk) && !bytes.HasPrefix(zeros, chunk[stop:min(stop+pageBytes, len(chunk))]) {
				stop = min(stop+pageBytes, len(chunk))
			}
			if stop > start {
				if err := visit(at+int64(start), chunk[start:stop]); err != nil {
					return err
				}
			}
			start = stop
		}
		at += int64(len(chunk))
	}
	return nil
}

func syncFolder(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // it has no such call
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return cmp.Or(folder.Sync(), folder.Close())
}

// Saved is what WriteSaved wrote. All but the memory has been checked.
type Saved struct {
	State []byte

	// touched is how many bytes Load will take up.
	touched int64
	file    *os.File
	runs    []run
}

// run is a stretch that is stored at from in the file, and belongs at to in memory.
type run struct {
	from, to    int64
	length, sum uint32
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// OpenSaved opens the machine in dir, which must be of this kind and have this much memory.
func OpenSaved(dir, kind string, size int64) (*Saved, error) {
	file, err := os.Open(filepath.Join(dir, savedName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, damaged("its file is gone")
	}
	if err != nil {
		return nil, err
	}
	s := &Saved{file: file}
	if err = s.readIndex(uint64(size)); err == nil {
		var made []byte
		if made, s.State, _ = bytes.Cut(s.State, []byte("\n")); string(made) != kind {
			err = damaged("it is of %.80q, not of %q", made, kind)
		}
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return s, nil
}

func (s *Saved) readIndex(want uint64) error {
	info, err := s.file.Stat()
	if err != nil {
		return err
	}
	le, header := binary.LittleEndian, make([]byte, headerBytes)
	if _, err := s.file.ReadAt(header, 0); err != nil || !bytes.HasPrefix(header, []byte(savedMagic)) {
		return damaged("it has no header")
	}
	sizes := header[sizesAt:]
	size, touched, table, state := le.Uint64(sizes), le.Uint64(sizes[8:]), le.Uint64(sizes[16:]), le.Uint64(sizes[24:])
	switch version := le.Uint32(header[8:]); {
	case version != savedVersion:
		return damaged("its format is version %d, and this hutch reads %d", version, savedVersion)
	case size != want:
		return damaged("it is of a machine with %d MiB, not %d", size>>20, want>>20)
	case touched > size || table > (size/pageBytes+1)*entryBytes || table%entryBytes != 0 || state > MostState:
		return damaged("its header makes no sense")
	case uint64(info.Size()) != headerBytes+touched+table+state:
		return damaged("it has %d bytes, not %d", info.Size(), headerBytes+touched+table+state)
	}
	index := make([]byte, table+state)
	if _, err := s.file.ReadAt(index, headerBytes+int64(touched)); err != nil {
		return damaged("%v", err)
	}
	if sum(sizes, index) != le.Uint32(header[12:]) {
		return damaged("the checksum of its index is wrong")
	}
	s.State = index[table:]
	for entry := index[:table]; len(entry) > 0; entry = entry[entryBytes:] {
		to, length := le.Uint64(entry), le.Uint32(entry[8:])
		if length > mostRun || to > size || to+uint64(length) > size || uint64(s.touched)+uint64(length) > touched {
			return damaged("its index makes no sense")
		}
		s.runs = append(s.runs, run{headerBytes + s.touched, int64(to), length, le.Uint32(entry[12:])})
		s.touched += int64(length)
	}
	return nil
}

// Load checks the memory, and copies it into a file that is all zeros.
func (s *Saved) Load(ctx context.Context, memory *os.File) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var taken atomic.Int64
	var workers sync.WaitGroup
	// Writes to one file take turns, so a second worker can only read meanwhile, and a third would wait.
	for range 2 {
		workers.Go(func() {
			buffer := make([]byte, mostRun)
			for i := taken.Add(1) - 1; i < int64(len(s.runs)) && ctx.Err() == nil; i = taken.Add(1) - 1 {
				if err := s.load(s.runs[i], buffer, memory); err != nil {
					fail(err)
				}
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}

func (s *Saved) load(r run, buffer []byte, memory *os.File) error {
	data := buffer[:r.length]
	if _, err := s.file.ReadAt(data, r.from); err != nil {
		return damaged("%v", err)
	}
	if sum(data) != r.sum {
		return damaged("the checksum at %#x is wrong", r.to)
	}
	if _, err := memory.WriteAt(data, r.to); err != nil {
		return fmt.Errorf("fill the VM's memory: %w", err)
	}
	return nil
}

// Close leaves State usable.
func (s *Saved) Close() error { return s.file.Close() }
