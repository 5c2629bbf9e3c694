package procs

import (
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Mount is a Source that this process can open. The zero value has no processes.
type Mount struct{ dir *os.File }

// Open opens the proc that is mounted at path.
func Open(path string) (Mount, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	return Mount{dir}, err
}

// Close closes it.
func (m Mount) Close() { m.dir.Close() }

// Read implements Source.
func (m Mount) Read(name string, pids ...int) map[int]string {
	if len(pids) == 0 {
		pids = m.numbers(".")
	}
	files := make(map[int]string, len(pids))
	var buffer [2048]byte
	for _, pid := range pids {
		if fd, err := m.open(strconv.Itoa(pid)+"/"+name, unix.O_RDONLY); err == nil {
			n, _ := unix.Read(fd, buffer[:])
			files[pid] = string(buffer[:max(n, 0)])
			unix.Close(fd)
		}
	}
	return files
}

// Signal implements Source.
func (m Mount) Signal(signal syscall.Signal, pids ...int) {
	m.signalIf(func(int) bool { return true }, signal, pids)
}

// signalIf asks pick only when it holds a process, so that the answer cannot be about an earlier one with that id.
func (m Mount) signalIf(pick func(pid int) bool, signal syscall.Signal, pids []int) {
	for _, pid := range pids {
		if fd, err := m.open(strconv.Itoa(pid), unix.O_RDONLY|unix.O_DIRECTORY); err == nil {
			if pick(pid) {
				_ = unix.PidfdSendSignal(fd, signal, nil, 0)
			}
			unix.Close(fd)
		}
	}
}

func (m Mount) open(name string, flags int) (fd int, err error) {
	raw, err := m.dir.SyscallConn()
	if err != nil {
		return -1, err
	}
	if closed := raw.Control(func(dir uintptr) { fd, err = unix.Openat(int(dir), name, flags|unix.O_CLOEXEC, 0) }); closed != nil {
		return -1, closed
	}
	return fd, err
}

func (m Mount) numbers(dir string) []int {
	fd, err := m.open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), dir)
	defer file.Close()
	names, _ := file.Readdirnames(0)
	var numbers []int
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

func (m Mount) unlinked(devices []uint64) int64 { return m.unlinkedBy(m.numbers("."), devices) }

func (m Mount) unlinkedBy(pids []int, devices []uint64) (bytes int64) {
	seen := map[[2]uint64]bool{}
	for _, pid := range pids {
		dir := strconv.Itoa(pid) + "/fd/"
		for _, number := range m.numbers(dir) {
			fd, err := m.open(dir+strconv.Itoa(number), unix.O_PATH)
			if err != nil {
				continue
			}
			var info unix.Stat_t
			if unix.Fstat(fd, &info) == nil && info.Nlink == 0 && slices.Contains(devices, info.Dev) && !seen[[2]uint64{info.Dev, info.Ino}] {
				seen[[2]uint64{info.Dev, info.Ino}], bytes = true, bytes+info.Blocks*512
			}
			unix.Close(fd)
		}
	}
	return bytes
}
