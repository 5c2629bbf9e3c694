package guest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/hutch/hutch/internal/capture"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/cgroup"
	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/mount"
	"github.com/hutch/hutch/internal/procs"
)

// maxSeen keeps an answer within one frame.
const maxSeen = link.MaxFrame / 2

// look is the eyes and hands of a keeper that cannot reach the sandbox's /proc.
func (g *guest) look(channel *link.Channel, frame link.Frame) error {
	var look link.Look
	if err := frame.Decode(&look); err != nil {
		return err
	}
	var seen link.Seen
	if look.Read != "" {
		seen.Files = g.readProcesses(filepath.Base(look.Read), look.PIDs)
	}
	for _, pid := range look.PIDs {
		if look.Signal != nil && pid > 1 {
			_ = g.people.kill(pid, syscall.Signal(*look.Signal))
		}
	}
	seen.Space = make([]link.Space, len(look.Space))
	for i, dir := range look.Space {
		seen.Space[i].Used, seen.Space[i].Free, seen.Space[i].Known = procs.Space(dir)
	}
	if look.Hits {
		seen.Hits = link.Hits(cgroup.ContainerHits())
	}
	if len(look.Weigh) > 0 {
		seen.Weight = disk.Watcher{Own: look.Weigh, Unlinked: func([]uint64) int64 { return 0 }}.Peek()
	}
	if look.Covered != nil {
		seen.Covered = slices.ContainsFunc(mount.Table(), func(m mount.Entry) bool { return m.Point == string(look.Covered) })
	}
	return channel.Send(link.TypeDone, seen)
}

func (g *guest) readProcesses(name string, pids []int) map[int][]byte {
	proc, _ := procs.Open("/proc")
	defer proc.Close()
	if len(pids) == 0 && g.Visitor != "" {
		if pids = descendants(proc); len(pids) == 0 {
			return nil
		}
	}
	var files map[int]string
	read := func() error {
		files = proc.Read(name, pids...)
		// gVisor has the limits, but not the file.
		if limit := new(unix.Rlimit); name == "limits" && len(pids) == 1 && len(files) == 0 && unix.Prlimit(pids[0], unix.RLIMIT_LOCKS, nil, limit) == nil {
			files[pids[0]] = fmt.Sprint(procs.MarkLabel, " ", limit.Cur)
		}
		return nil
	}
	// Some are open only to the process's own account.
	if _ = read(); len(pids) == 1 && name != "stat" && len(files[pids[0]]) <= 1 {
		_ = g.people.asOwnerOf(pids[0], read)
	}
	seen, size := map[int][]byte{}, 0
	for pid, text := range files {
		if size += len(text) + 16; size < maxSeen {
			seen[pid] = []byte(text)
		}
	}
	return seen
}

// descendants are all that a visitor may look at: the other processes are the container's own.
func descendants(proc procs.Mount) (pids []int) {
	family := map[int]bool{os.Getpid(): true}
	all, _ := (&procs.Table{Source: proc}).List()
	for _, p := range all {
		if family[p.Parent] {
			family[p.PID], pids = true, append(pids, p.PID)
		}
	}
	return pids
}

// hits is nil unless the guest is under the limits too, and so can read them.
func (g *guest) hits() *link.Hits {
	if g.Accounts != Switched {
		return nil
	}
	return new(link.Hits(cgroup.ContainerHits()))
}

// listening returns the TCP ports that the sandbox's processes listen on, in order.
func (g *guest) listening() (ports []uint16) {
	const dnsPort = 53
	if g.Sockets == nil || g.children.isEmpty() {
		return nil
	}
	ports = capture.Listening()
	slices.Sort(ports)
	g.network.mu.Lock()
	defer g.network.mu.Unlock()
	return slices.DeleteFunc(slices.Compact(ports), func(port uint16) bool {
		return port == dnsPort || slices.ContainsFunc(g.network.listeners, func(own catcher) bool { return own.Addr().(*net.TCPAddr).Port == int(port) })
	})
}
