package cgroup

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const mountPoint = "/sys/fs/cgroup"

// Limits are a Group's caps. CPUs is in cores, and Pids counts threads.
type Limits struct {
	CPUs         float64
	Memory, Pids int64
}

// Hits counts the processes killed for memory, and the forks refused.
type Hits struct{ Memory, Pids int64 }

// Door is how the guest gets new processes into a Group. It has one of the two.
type Door struct {
	// Tasks take the thread that forks, in v1.
	Tasks []*os.File
	// Dir is the target of CLONE_INTO_CGROUP, in v2.
	Dir string
}

// Group is one sandbox's cgroups.
type Group interface {
	Version() int
	// CapsCPU is false where systemd delegates only memory and pids.
	CapsCPU() bool
	Door() (Door, error)
	// Dirs come in the order in which they can be removed.
	Dirs() []string
	Set(Limits) error
	Hits() Hits
	Freeze(frozen bool) error
	// Remove waits a moment for killed processes to go. What it leaves, Sweep finds.
	Remove()
}

// ErrUnavailable means that this process may not make cgroups.
var ErrUnavailable = errors.New("no cgroup can be made here")

// New makes a Group for the children of a guest, which runs as uid on the host.
func New(guestPID, uid int) (Group, error) {
	own := of("self")
	if dirs := parentsV1(own); dirs != nil {
		return newV1(dirs)
	}
	if _, hybrid := own["memory"]; hybrid {
		return nil, ErrUnavailable
	}
	return newV2(own[""], guestPID, uid)
}

// ContainerHits counts those of the cgroup that an engine shows to a container as its root, in either version.
func ContainerHits() Hits {
	one, two := v1{dirs: map[string]string{"memory": mountPoint + "/memory", "pids": mountPoint + "/pids"}}, hitsV2(mountPoint)
	if two != (Hits{}) {
		return two
	}
	return one.Hits()
}

// of maps each controller to a process's cgroup. That of v2 has the key "".
func of(pid string) map[string]string {
	text, _ := os.ReadFile("/proc/" + pid + "/cgroup")
	paths := map[string]string{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	return paths
}

const namePrefix = "hutch-"

// newName holds the owner's pid and the time, which tell a leftover from a cgroup that is being made.
func newName() string {
	return fmt.Sprintf("%s%d-%d-%s", namePrefix, os.Getpid(), time.Now().Unix(), strings.ToLower(rand.Text()[:6]))
}

// makeHeld makes a cgroup, and locks it for as long as the result is open.
func makeHeld(dir string) (*os.File, error) {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	return hold(dir)
}

func hold(dir string) (*os.File, error) {
	held, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(held.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		held.Close()
		return nil, err
	}
	return held, nil
}

func write(dir, name string, value any) error {
	path := filepath.Join(dir, name)
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		// Under v1, a memory limit is refused if any signal is pending, even the runtime's own.
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Write(fd, fmt.Append(nil, value))
		}
		unix.Close(fd)
	}
	if err != nil {
		return &fs.PathError{Op: "write", Path: path, Err: err}
	}
	return nil
}

// read follows each command, and takes a third of the system calls of os.ReadFile.
func read(dir, name string) string {
	fd, err := unix.Open(filepath.Join(dir, name), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var text [4096]byte
	n, _ := unix.Read(fd, text[:])
	return strings.TrimSpace(string(text[:max(n, 0)]))
}

// field returns the number after key in a file of "key number" lines, or 0.
func field(dir, name, key string) int64 {
	words := strings.Fields(read(dir, name))
	if i := slices.Index(words, key); i >= 0 && i+1 < len(words) {
		n, _ := strconv.ParseInt(words[i+1], 10, 64)
		return n
	}
	return 0
}

const cpuPeriod = 100_000 // microseconds

// dyingTime is how long a killed process may take to leave its cgroup, on a busy machine.
const dyingTime = 10 * time.Second

// await polls, since most of what it waits for takes a fraction of a millisecond.
func await(limit time.Duration, done func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := 100 * time.Microsecond; !done(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// removeTree removes a cgroup and those beneath it, if all are empty.
func removeTree(dir string) bool {
	if err := unix.Rmdir(dir); err == nil || errors.Is(err, unix.ENOENT) {
		return true
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			removeTree(filepath.Join(dir, entry.Name()))
		}
	}
	return unix.Rmdir(dir) == nil
}

var errNotFrozen = errors.New("a process would not be frozen")
