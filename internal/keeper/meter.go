package keeper

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/procs"
	"github.com/hutch/hutch/internal/pulse"
	"github.com/hutch/hutch/internal/snapshot"
)

const (
	pulseEvery = time.Second
	// A watcher looks again before a process could fill what is left at these speeds, in bytes a second.
	memorySpeed, diskSpeed = 4 << 30, 2 << 30
	quickestLook           = 25 * time.Millisecond
	// busyCPU is in cores. A server that only polls takes less.
	busyCPU = 0.015
)

// meter is what is known of a sandbox's use of the machine. life.mu guards all but the disk.
type meter struct {
	history pulse.History
	// last is the Usage at the last Point, and output counts the bytes since.
	last   backend.Usage
	lastAt time.Time
	output int64
	// working means that the last Point showed work.
	working    bool
	lastActive time.Time
	hits       backend.Hits
	// strikes counts how often each limit has struck.
	strikes map[string]int
	// hurry asks the two watchers to look soon.
	hurry [2]chan struct{}

	walking sync.Mutex
	disk    disk.Watcher
	// root is what a backend.RootKeeper last said.
	root int64
}

func (l *life) beginMeter() {
	m := &l.meter
	m.lastAt, m.lastActive, m.strikes = time.Now(), time.Now(), map[string]int{}
	m.hurry = [2]chan struct{}{make(chan struct{}, 1), make(chan struct{}, 1)}
	// Files are stamped by a clock that lags.
	m.disk = disk.Watcher{Own: []string{l.plan.ownDir}, Since: time.Unix(0, snapshot.Now())}
	if dir := l.plan.wallDir; dir != "" && !hostpath.Within(dir, l.plan.ownDir) {
		m.disk.Own = append(m.disk.Own, dir)
	}
	m.disk.Unlinked = func(devices []uint64) int64 { return l.governor.Processes().Unlinked(devices) }
	if l.hasWork {
		gitDirs, copied := l.plan.work.Writable()
		m.disk.Own = slices.Concat(m.disk.Own, gitDirs, copied)
	}
	for _, mount := range l.plan.view.mounts {
		if copied := l.plan.mode == policy.Copy && mount.Target == l.plan.project; mount.Kind == backend.Shared && mount.Writable && !copied {
			m.disk.Shared = append(m.disk.Shared, mount.Source)
		}
	}
	m.disk.Begin()
}

// every calls look until ctx ends. look returns the bytes left, which are used up at speed at most.
func every(ctx context.Context, hurry <-chan struct{}, speed float64, look func() (left int64)) {
	for timer := time.NewTimer(quickestLook); ; {
		select {
		case <-ctx.Done():
			return
		case <-hurry:
			timer.Reset(quickestLook)
			select {
			case <-ctx.Done():
				return
			case <-timer.C:
			}
		case <-timer.C:
		}
		began := time.Now()
		wait := time.Duration(min(float64(look())/speed, pulseEvery.Seconds()) * float64(time.Second))
		timer.Reset(max(wait, quickestLook, min(2*time.Since(began), 5*time.Second)))
	}
}

// measure takes the pulse, and has the wall enforce what the kernel does not.
func (l *life) measure(ctx context.Context) {
	l.mu.Lock()
	l.meter.lastAt = time.Now()
	l.mu.Unlock()
	every(ctx, l.meter.hurry[0], memorySpeed, func() int64 {
		usage := l.governor.Measure()
		if l.addPoint(usage) {
			l.noteHits(l.governor.Hits())
			l.findWaiting(usage.Processes)
		}
		if len(usage.Processes) == 0 {
			return math.MaxInt64
		}
		return usage.Headroom
	})
}

// addPoint reports whether it was time for one.
func (l *life) addPoint(usage backend.Usage) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	m, now := &l.meter, time.Now()
	span := now.Sub(m.lastAt).Seconds()
	if span < 0.95*pulseEvery.Seconds() {
		return false
	}
	point := pulse.Point{
		Time: now.UTC(), CPU: math.Round(100*max(usage.CPU-m.last.CPU, 0).Seconds()/span) / 100,
		Output: int64(math.Ceil(float64(m.output) / span)), RSS: usage.RSS, VMS: usage.VMS,
	}
	m.history.Add(point)
	// A script that mostly waits for `sleep` takes no CPU to speak of, but keeps starting processes.
	same := slices.EqualFunc(usage.Processes, m.last.Processes, func(a, b procs.Process) bool { return a.PID == b.PID })
	inKernel := slices.ContainsFunc(usage.Processes, func(p procs.Process) bool { return p.State == 'D' })
	m.working = len(usage.Processes) > 0 && (point.CPU > busyCPU || m.output > 0 || !same || inKernel)
	if m.working = m.working || l.outOfReach(); m.working || l.gate.UsedSince(m.lastAt) {
		m.lastActive = now
	}
	m.last, m.lastAt, m.output = usage, now, 0
	return true
}

func (l *life) noteHits(hits backend.Hits) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if hits.Memory > l.meter.hits.Memory {
		l.noteStrike(limitMemory)
	}
	if hits.Pids > l.meter.hits.Pids {
		l.noteStrike(limitPids)
	}
	l.meter.hits = backend.Hits{Memory: max(hits.Memory, l.meter.hits.Memory), Pids: max(hits.Pids, l.meter.hits.Pids)}
}

// noteStrike needs l.mu.
func (l *life) noteStrike(limit string) {
	l.meter.strikes[limit]++
	l.recorder.recordLimit(limit, strike(limit, l.limits))
}

func (l *life) watchDisk(ctx context.Context) {
	every(ctx, l.meter.hurry[1], diskSpeed, func() int64 {
		if left := l.checkDisk(true); !l.isEmpty() {
			return left
		}
		return math.MaxInt64
	})
}

// isEmpty reports whether a lasting sandbox has no command, and nothing that one has left running.
func (l *life) isEmpty() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.plan.lasting && !l.meter.working && len(l.meter.last.Processes) == 0 && !slices.ContainsFunc(l.processes, (*process).runs)
}

// checkDisk kills every process of a sandbox that has grown past its limit, since any may be the writer.
// withRoot asks the wall about its root too.
func (l *life) checkDisk(withRoot bool) (left int64) {
	l.meter.walking.Lock()
	defer l.meter.walking.Unlock()
	limit, before := l.inForce().Disk, l.meter.root
	if limit == 0 {
		return math.MaxInt64
	}
	if wall, keeps := l.wall.(backend.RootKeeper); keeps && withRoot {
		l.meter.root = wall.RootBytes()
	}
	over, left := l.meter.disk.Check(max(limit-l.meter.root, 0))
	over = over || l.meter.root > before && l.meter.root+l.meter.disk.Used() > limit
	if over && l.running.Err() == nil {
		l.mu.Lock()
		l.noteStrike(limitDisk)
		l.mu.Unlock()
		l.governor.Processes().End(procs.Any, 0)
	}
	return left
}

// diskIsIdle is false while a walk, which may be long, is under way.
func (l *life) diskIsIdle() bool {
	if !l.meter.walking.TryLock() {
		return false
	}
	l.meter.walking.Unlock()
	return true
}

func (l *life) diskInUse() int64 {
	l.meter.walking.Lock()
	watcher, root := l.meter.disk, l.meter.root
	l.meter.walking.Unlock()
	return watcher.Peek() + root
}

func (l *life) inForce() policy.Limits {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.limits
}

// limitsBehind says which limits have struck since a command began, and the one that made it fail, if any did.
func (l *life) limitsBehind(exit link.Exit, before map[string]int) (limit string, notices []string) {
	failed, full := exit.Status != 0, false
	// The process whose fork was refused has ended by now.
	crowded := failed && l.watched() && l.governor.Measure().Threads >= max(l.inForce().Pids-2, 2)
	if failed && l.governor != nil {
		for _, dir := range l.governor.FullFolders() {
			notices = append(notices, dir+" is full: it is in memory, and holds half of the --memory that the sandbox started with")
		}
	}
	if l.governor != nil {
		if exit.Hits != nil && !l.watched() && UsesEngine(l.plan.backendName) {
			l.noteHits(*exit.Hits)
		} else if l.plan.limits.Memory > 0 {
			l.noteHits(l.governor.Hits())
		}
		full = l.plan.hasImage() && disk.Free(l.plan.ownDir) < 1<<20
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if full {
		l.noteStrike(limitDisk)
	}
	if crowded && l.meter.strikes[limitPids] <= before[limitPids] {
		l.noteStrike(limitPids)
	}
	if limit = ownLimit(exit, l.limits); limit != "" {
		notices = append(notices, strike(limit, l.limits))
	}
	for _, name := range []string{limitDisk, limitMemory, limitPids} {
		if l.meter.strikes[name] <= before[name] {
			continue
		}
		if notices = append(notices, strike(name, l.limits)); failed && limit == "" {
			limit = name
		}
	}
	return limit, notices
}

// resize puts limits in force.
func (l *life) resize(p *plan, limits policy.Limits) error {
	if err := l.governor.Resize(p.wallLimits(limits)); err != nil {
		return err
	}
	l.mu.Lock()
	l.limits = limits
	l.mu.Unlock()
	if l.countsThreads() {
		return l.askGuest(link.TypeThreads, limits.Pids)
	}
	return nil
}
