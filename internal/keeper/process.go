package keeper

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
	"github.com/hutch/hutch/internal/pulse"
	"github.com/hutch/hutch/internal/store"
)

// process is one command. life.mu guards it.
type process struct {
	store.Process
	// pid is its id inside, as the guest claims.
	pid       int
	attention pulse.Attention
	// prompted means that it waits on its terminal after a prompt.
	prompted bool

	// The rest is for a lasting sandbox.
	channel *link.Channel
	// doomed means that it must end, even if it has yet to be forked.
	doomed bool
	// adopted means that it runs already, since an earlier keeper.
	adopted bool
	viewers []*control.Conn
	// showing is held while output goes to the log and the viewers.
	showing sync.Mutex
	size    link.WindowSize
	// alone is held by the client that has joined it alone. ending is that of its last run.
	alone  chan struct{}
	ending control.Ending
	// backOff is the wait before its next restart, which is due then.
	backOff time.Duration
	due     time.Time
}

// firstMark is far above any limit that a person would set.
const firstMark = 1 << 30

func (p *process) runs() bool     { return p.Ended.IsZero() }
func (p *process) needsYou() bool { return p.runs() && (p.prompted || p.attention.Rang()) }

// saw takes each frame that the guest sends for a command.
func (l *life) saw(p *process, frame link.Frame) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch frame.Type {
	case link.TypeStarted:
		if pid, _ := strconv.Atoi(string(frame.Payload)); p.pid == 0 && pid > 1 {
			if l.governor != nil {
				l.governor.Processes().Claim(pid, firstMark+int64(p.ID))
			}
			if p.pid = pid; p.doomed {
				go l.endTree(p.ID, termGrace)
			}
		}
	case link.TypeTerminal:
		p.attention.Output(frame.Payload, time.Now())
		p.prompted = false
		fallthrough
	case link.TypeStdout, link.TypeStderr:
		l.meter.output += int64(len(frame.Payload))
	}
}

func (l *life) typed(p *process, data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p.attention.Input()
	l.hear(data)
	p.prompted = false
}

// findWaiting marks the commands that stand at a prompt, with a process that may be reading the answer.
func (l *life) findWaiting(all []procs.Process) {
	table := l.governor.Processes()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.processes {
		i := slices.IndexFunc(all, func(one procs.Process) bool { return one.PID == p.pid })
		p.prompted = p.runs() && i >= 0 && p.attention.Prompted(time.Now()) && slices.ContainsFunc(all, func(one procs.Process) bool {
			return one.Terminal == all[i].Terminal && one.Foreground && table.MayAwaitInput(one)
		})
	}
}

func (l *life) hasCommand() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.processes, (*process).runs)
}

// find needs l.mu.
func (l *life) find(id int) *process {
	if i := slices.IndexFunc(l.processes, func(p *process) bool { return p.ID == id }); i >= 0 {
		return l.processes[i]
	}
	return nil
}

// owner returns the id of the command that a process descends from.
func (l *life) owner(p procs.Process) int {
	if !l.plan.lasting {
		return 1
	}
	return int(max(l.governor.Processes().Mark(p.PID)-firstMark, 0))
}

// listProcesses also has a line for each command that has ended, and left something running.
func (l *life) listProcesses() []control.Process {
	list := l.listServices()
	l.mu.Lock()
	for _, p := range l.processes {
		if list = append(list, control.Process{Process: p.Process, NeedsYou: p.needsYou()}); p.runs() {
			list[len(list)-1].PID = p.pid
		}
	}
	l.mu.Unlock()
	if l.governor == nil {
		return list
	}
	all, _ := l.governor.Processes().List()
	for _, one := range all {
		if one.State == 'Z' {
			continue
		}
		id := l.owner(one)
		i := slices.IndexFunc(list, func(p control.Process) bool { return p.ID == id && p.Service == "" })
		if i < 0 {
			i, list = len(list), append(list, control.Process{Process: store.Process{ID: id, Args: l.maskedArgs(one.PID)}})
		}
		list[i].Pids, list[i].RSS = list[i].Pids+1, list[i].RSS+one.RSS
	}
	slices.SortFunc(list, func(a, b control.Process) int { return a.ID - b.ID })
	return list
}

func (l *life) maskedArgs(pid int) [][]byte {
	args := link.Bytes(l.governor.Processes().Args(pid))
	for _, arg := range args {
		l.masks().Scrubber().Bytes(arg)
	}
	return args
}

// endTree ends a command and all that descends from it.
func (l *life) endTree(id int, grace time.Duration) {
	l.mu.Lock()
	pid := -1
	if p := l.find(id); p != nil && p.runs() {
		pid, p.doomed = cmp.Or(p.pid, -1), true
	}
	l.mu.Unlock()
	// A process can drop its mark, but then its parents still tell.
	family := map[int]bool{pid: true}
	l.governor.Processes().End(func(p procs.Process) bool {
		family[p.PID] = family[p.PID] || family[p.Parent] || l.owner(p) == id
		return family[p.PID]
	}, grace)
}

// NoProcess is the error for an id that a sandbox does not have.
func NoProcess(name string, id int) error {
	return hint.Because(hint.NotFound, fmt.Errorf("%q has no process %d", name, id), "`hutch ps "+hint.ShellWord(name)+"` lists them")
}
