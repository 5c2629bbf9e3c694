package keeper

import (
	"math"
	"path/filepath"
	"time"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/snapshot"
)

// Report is what a run changed and took. Package hutch documents the fields.
type Report struct {
	Started             time.Time
	Seconds, CPUSeconds float64
	PeakRSS, Disk       int64
	Changes             []snapshot.Difference
}

func (p *plan) workspaceOnHost() string {
	switch p.mode {
	case policy.Private:
		return filepath.Join(p.ownDir, "workspace")
	case policy.Copy:
		return p.work.CopyMounts()[0].Source
	}
	return p.project
}

// report stops the sandbox, so that nothing changes behind the list.
func (l *life) report(exit link.Exit, before snapshot.Listing) *Report {
	r := &Report{Started: l.began.UTC(), Seconds: time.Since(l.began).Seconds(), PeakRSS: max(exit.PeakRSS, 0)}
	l.mu.Lock()
	cpu := l.meter.last.CPU
	for _, point := range l.meter.history.Last(math.MaxInt32) {
		r.PeakRSS = max(r.PeakRSS, point.RSS)
	}
	if l.mu.Unlock(); l.governor != nil {
		cpu, r.Disk = max(cpu, l.governor.Measure().CPU), l.diskInUse()
	}
	l.ended()
	l.stop()
	r.CPUSeconds, r.Changes = cpu.Seconds(), snapshot.List(l.plan.workspaceOnHost()).Since(before)
	return r
}
