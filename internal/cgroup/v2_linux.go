package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// v2 is a cgroup with the guest in guest, the limits on cap, and the workload in cap/work.
// A workload that mounts its own cgroup sees only work, and so cannot lift them.
type v2 struct {
	dir  string
	held *os.File
	cpu  bool
}

func newV2(own string, guestPID, uid int) (_ Group, err error) {
	if _, err := os.Stat(mountPoint + "/cgroup.controllers"); err != nil {
		return nil, ErrUnavailable
	}
	g := &v2{}
	if g.dir, err = delegatedScope(guestPID); err == nil {
		g.held, err = hold(g.dir)
	} else if parent := filepath.Join(mountPoint, own); enableControllers(parent) == nil {
		g.dir = filepath.Join(parent, newName())
		g.held, err = makeHeld(g.dir)
	}
	if err == nil {
		err = g.furnish(guestPID, uid)
	}
	if err != nil {
		if g.held != nil {
			removeTree(g.dir)
			g.held.Close()
		}
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return g, nil
}

// enableControllers fails in a cgroup that has processes, but for the root.
func enableControllers(dir string) error {
	err := write(dir, "cgroup.subtree_control", "+memory +pids")
	if err == nil {
		_ = write(dir, "cgroup.subtree_control", "+cpu")
	}
	return err
}

func (g *v2) furnish(guestPID, uid int) error {
	if err := errors.Join(os.Mkdir(g.dir+"/guest", 0o755), os.MkdirAll(g.work(), 0o755), write(g.dir+"/guest", "cgroup.procs", guestPID)); err != nil {
		return err
	}
	if err := enableControllers(g.dir); err != nil {
		return err
	}
	g.cpu = read(g.cap(), "cpu.max") != ""
	if uid == os.Geteuid() {
		return nil
	}
	// To fork into work, the guest must be able to write these two.
	return errors.Join(os.Chown(g.dir+"/cgroup.procs", uid, -1), os.Chown(g.work()+"/cgroup.procs", uid, -1))
}

func (g *v2) cap() string  { return g.dir + "/cap" }
func (g *v2) work() string { return g.dir + "/cap/work" }

func (g *v2) Version() int        { return 2 }
func (g *v2) CapsCPU() bool       { return g.cpu }
func (g *v2) Dirs() []string      { return []string{g.dir} }
func (g *v2) Door() (Door, error) { return Door{Dir: g.work()}, nil }

// pinnedMemory is what the workload uses, less the caches that the kernel can drop.
func (g *v2) pinnedMemory() int64 {
	used, _ := strconv.ParseInt(read(g.cap(), "memory.current"), 10, 64)
	for _, cache := range []string{"active_file", "inactive_file", "slab_reclaimable"} {
		used -= field(g.cap(), "memory.stat", cache)
	}
	return used
}

func (g *v2) Set(limits Limits) error {
	// The kernel would kill processes until the rest fit, where v1 refuses. A workload
	// may be a little over the cap that it has, which must not block another change.
	if old, _ := strconv.ParseInt(read(g.cap(), "memory.max"), 10, 64); limits.Memory < old && limits.Memory < g.pinnedMemory() {
		return errors.New("the sandbox is using more memory than that")
	}
	err := errors.Join(write(g.cap(), "memory.max", limits.Memory), write(g.cap(), "pids.max", limits.Pids))
	if swapErr := write(g.cap(), "memory.swap.max", 0); !errors.Is(swapErr, fs.ErrNotExist) {
		err = errors.Join(err, swapErr)
	}
	if g.cpu {
		err = errors.Join(err, write(g.cap(), "cpu.max", fmt.Sprint(int64(limits.CPUs*cpuPeriod), cpuPeriod)))
	}
	return err
}

func (g *v2) Hits() Hits { return hitsV2(g.cap()) }

func hitsV2(dir string) Hits {
	return Hits{field(dir, "memory.events", "oom_kill"), field(dir, "pids.events", "max")}
}

func (g *v2) Freeze(frozen bool) error {
	if !frozen {
		return write(g.cap(), "cgroup.freeze", 0)
	}
	err := write(g.cap(), "cgroup.freeze", 1)
	if err == nil && !await(5*time.Second, func() bool { return field(g.cap(), "cgroup.events", "frozen") == 1 }) {
		err = errors.Join(errNotFrozen, g.Freeze(false))
	}
	return err
}

func (g *v2) Remove() {
	defer g.held.Close()
	if !strings.HasSuffix(g.dir, scopeSuffix) { // systemd removes a scope once it is empty
		await(dyingTime, func() bool { return removeTree(g.dir) })
	}
}
