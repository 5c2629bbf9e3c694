package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

var controllersV1 = []string{"freezer", "memory", "pids", "cpu"}

// v1 has one folder for each controller.
type v1 struct {
	dirs map[string]string
	held []*os.File
}

// parentsV1 is nil unless the caller can write its cgroup of every controller.
func parentsV1(own map[string]string) map[string]string {
	dirs := map[string]string{}
	for _, controller := range controllersV1 {
		path, mounted := own[controller]
		if dirs[controller] = filepath.Join(mountPoint, controller, path); !mounted || unix.Access(dirs[controller], unix.W_OK) != nil {
			return nil
		}
	}
	return dirs
}

func newV1(parents map[string]string) (Group, error) {
	g, name := &v1{dirs: map[string]string{}}, newName()
	for controller, parent := range parents {
		held, err := makeHeld(filepath.Join(parent, name))
		if err != nil {
			g.Remove()
			return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
		g.dirs[controller], g.held = held.Name(), append(g.held, held)
	}
	return g, nil
}

func (g *v1) Version() int  { return 1 }
func (g *v1) CapsCPU() bool { return true }

func (g *v1) Dirs() (dirs []string) {
	for _, controller := range controllersV1 {
		dirs = append(dirs, g.dirs[controller])
	}
	return dirs
}

// Door uses tasks, where a thread that moves itself does not wait the 12 ms that moving a process takes.
func (g *v1) Door() (door Door, err error) {
	for _, dir := range g.dirs {
		file, openErr := os.OpenFile(filepath.Join(dir, "tasks"), os.O_WRONLY, 0)
		door.Tasks, err = append(door.Tasks, file), cmp.Or(err, openErr)
	}
	return door, err
}

func (g *v1) Set(limits Limits) error {
	// Swap may be absent, and its cap must never be the lower of the two.
	const withSwap = "memory.memsw.limit_in_bytes"
	_ = write(g.dirs["memory"], withSwap, limits.Memory)
	err := write(g.dirs["memory"], "memory.limit_in_bytes", limits.Memory)
	if swapErr := write(g.dirs["memory"], withSwap, limits.Memory); !errors.Is(swapErr, fs.ErrNotExist) {
		err = cmp.Or(err, swapErr)
	}
	if errors.Is(err, unix.EBUSY) {
		return errors.New("the sandbox is using more memory than that")
	}
	// EINVAL: a cgroup above allows less already.
	if cpuErr := write(g.dirs["cpu"], "cpu.cfs_quota_us", int64(limits.CPUs*cpuPeriod)); !errors.Is(cpuErr, unix.EINVAL) {
		err = cmp.Or(err, cpuErr)
	}
	// One more, for the guest's thread.
	return cmp.Or(err, write(g.dirs["pids"], "pids.max", limits.Pids+1))
}

func (g *v1) Hits() Hits {
	return Hits{field(g.dirs["memory"], "memory.oom_control", "oom_kill"), field(g.dirs["pids"], "pids.events", "max")}
}

func (g *v1) Freeze(frozen bool) error {
	dir := g.dirs["freezer"]
	if !frozen {
		return write(dir, "freezer.state", "THAWED")
	}
	// Each write tries the remaining processes again.
	if !await(5*time.Second, func() bool {
		return write(dir, "freezer.state", "FROZEN") == nil && read(dir, "freezer.state") == "FROZEN"
	}) {
		return errors.Join(errNotFrozen, g.Freeze(false))
	}
	return nil
}

func (g *v1) Remove() {
	if g.dirs["freezer"] != "" {
		_ = g.Freeze(false) // a frozen process does not even die
	}
	deadline := time.Now().Add(dyingTime)
	for _, held := range g.held {
		await(time.Until(deadline), func() bool { return removeTree(held.Name()) })
		held.Close()
	}
}
