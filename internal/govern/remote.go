package govern

import (
	"sync/atomic"
	"syscall"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

// Remote is the Sight of a sandbox that only its guest can look into. It sees nothing until it has the link.
// A guest that lies can mislead a watcher, but not the caps.
type Remote struct{ link atomic.Pointer[link.Link] }

// UseLink implements backend.Linked.
func (r *Remote) UseLink(l *link.Link) { r.link.Store(l) }

// Look sees nothing if the guest does not answer.
func (r *Remote) Look(look link.Look) (seen link.Seen) {
	if l := r.link.Load(); l != nil {
		seen, _ = l.Look(look)
	}
	return seen
}

// Processes implements Sight.
func (r *Remote) Processes() *procs.Table { return &procs.Table{Source: remoteProc{r}} }

// Space implements Sight.
func (r *Remote) Space(dirs ...string) []link.Space {
	spaces := make([]link.Space, len(dirs))
	copy(spaces, r.Look(link.Look{Space: dirs}).Space)
	return spaces
}

type remoteProc struct{ *Remote }

func (r remoteProc) Read(name string, pids ...int) map[int]string {
	files := map[int]string{}
	for pid, data := range r.Look(link.Look{Read: name, PIDs: pids}).Files {
		files[pid] = string(data)
	}
	return files
}

func (r remoteProc) Signal(signal syscall.Signal, pids ...int) {
	if len(pids) > 0 {
		r.Look(link.Look{Signal: new(procs.OnLinux(signal)), PIDs: pids})
	}
}
