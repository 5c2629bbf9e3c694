//go:build slow && linux

package soak

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/testkit"
)

// roomy is the size of a user's disk while it is not full.
const roomy = "size=2g,nr_inodes=1m"

// perform makes a step's call, and brings on the faults whose moment it has. This is step number at, of count.
func (l *life) perform(s step, at, count int) result {
	type fault struct {
		moment
		strike func(pid int, ended <-chan struct{})
	}
	var due []fault
	if l.victim != "" && int(l.kill.step*float64(count)) == at {
		due = append(due, fault{l.kill, l.strike})
	}
	if l.full != "" && int(l.fill.step*float64(count)) == at {
		due = append(due, fault{l.fill, func(int, <-chan struct{}) { l.fillDisks() }})
	}
	slices.SortFunc(due, func(a, b fault) int { return int(1e6 * (a.within - b.within)) })
	kind, began := fmt.Sprint(s.args[0], l.backend, l.workspace == "copy", l.commits, l.byServer), time.Now()
	usual, known := l.u.usual[kind]
	if !known {
		usual = l.u.usual[s.args[0]]
	}
	r := l.u.run(s.call, func(pid int, ended <-chan struct{}) {
		for _, f := range due {
			select {
			case <-ended:
			case <-time.After(time.Until(began.Add(time.Duration(f.within * float64(usual))))):
			}
			f.strike(pid, ended)
		}
	})
	if took := time.Since(began); !l.struck {
		l.u.usual[kind], l.u.usual[s.args[0]] = (usual+took)/2, took
	}
	return r
}

// strike waits for the victim to appear, for as long as the command runs.
func (l *life) strike(command int, ended <-chan struct{}) {
	for !l.killVictim(command) {
		select {
		case <-ended:
			return
		case <-time.After(2 * time.Millisecond):
		}
	}
	l.struck = true
	l.u.counts.add("kills", l.victim, 1)
}

func (l *life) killVictim(command int) bool {
	u := l.u
	if l.victim == guest && u.hasEngine() {
		// It descends from the engine, whose kill is SIGKILL.
		running := strings.Fields(u.must(u.needs, "ps", "--quiet", "--filter=label=hutch.sandbox="+l.name()))
		return len(running) > 0 && u.try(u.needs, "kill", running[0]).err == nil
	}
	candidates := slices.DeleteFunc(descendants(), func(p process) bool {
		switch {
		case len(p.args) < 2:
			return true
		case l.victim == keeper:
			return p.args[1] != "__keeper"
		case l.victim == guest: // also of the sandboxes in which git carries commits out
			return !strings.HasSuffix(p.args[1], "-guest") && !strings.Contains(p.args[0], "qemu-system")
		case l.victim == server:
			return p.pid != u.hutchd.Process.Pid
		}
		return p.pid != command
	})
	if len(candidates) == 0 {
		return false
	}
	chosen := candidates[l.number%len(candidates)]
	if !kill(chosen.pid, true) {
		return false
	}
	fmt.Fprintf(&u.transcript, "[kill -9 of %.60q]\n", chosen.args[:2])
	if l.victim == server {
		_ = u.hutchd.Wait()
		l.serverDown = true
	}
	return true
}

// fillDisks shrinks them to what they hold, which is far quicker than writing until they are full.
func (l *life) fillDisks() {
	u := l.u
	for _, dir := range map[string][]string{"state": {u.home}, "project": {u.project}, "both": {u.home, u.project}}[l.full] {
		// EINVAL: it has grown meanwhile.
		for err := error(unix.EINVAL); errors.Is(err, unix.EINVAL); {
			var now unix.Statfs_t
			testkit.Check(u.t, unix.Statfs(dir, &now))
			options := fmt.Sprint("nr_blocks=", now.Blocks-now.Bfree+uint64(l.slack))
			if l.noInodes {
				options += fmt.Sprint(",nr_inodes=", now.Files-now.Ffree+uint64(l.slack)+1)
			}
			if err = unix.Mount("", dir, "", unix.MS_REMOUNT, options); !errors.Is(err, unix.EINVAL) {
				testkit.Check(u.t, err)
			}
		}
	}
	fmt.Fprintf(&u.transcript, "[full: %s, but for %d blocks; inodes too: %t]\n", l.full, l.slack, l.noInodes)
	l.struck, l.filled = true, true
	u.counts.add("full disks", l.full, 1)
}

// mend does what a person would: makes room, and starts the server again.
func (l *life) mend() error {
	if l.filled {
		l.filled = false
		fmt.Fprintln(&l.u.transcript, "[room again]")
		for _, dir := range []string{l.u.home, l.u.project} {
			testkit.Check(l.u.t, unix.Mount("", dir, "", unix.MS_REMOUNT, roomy))
		}
	}
	if l.serverDown {
		l.serverDown = false
		return l.u.serve()
	}
	return nil
}
