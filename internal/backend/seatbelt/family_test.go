package seatbelt

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/procs"
)

type fakeProcess struct {
	procs.Process
	badge   bool
	session int
	env     []string
}

type fakeKernel map[int]*fakeProcess

func (k fakeKernel) start(pid, parent int, began int64, badge bool) *fakeProcess {
	k[pid] = &fakeProcess{Process: procs.Process{PID: pid, Parent: parent, Began: began, State: 'S', CPU: time.Second}, badge: badge, session: pid}
	return k[pid]
}

func (k fakeKernel) all() (all []procs.Process) {
	for _, p := range k {
		all = append(all, p.Process)
	}
	return all
}

func (k fakeKernel) one(pid int) (procs.Process, bool) {
	if k[pid] == nil {
		return procs.Process{}, false
	}
	return k[pid].Process, true
}

func (fakeKernel) measure(p procs.Process) procs.Process      { return p }
func (fakeKernel) footprint(int) int64                        { return 0 }
func (k fakeKernel) wearsBadge(pid int) (wears, known bool)   { return k[pid].badge, true }
func (k fakeKernel) session(pid int) int                      { return k[pid].session }
func (k fakeKernel) commandLine(pid int) (args, env []string) { return nil, k[pid].env }
func (k fakeKernel) kill(pid int, _ syscall.Signal)           { delete(k, pid) }

func TestFamilyKeepsOrphansAndSparesStrangers(t *testing.T) {
	k := fakeKernel{}
	k.start(5, 1, 1, false)
	table := &procs.Table{System: newFamily(k, k.start(10, 5, 2, true).Process)}
	expect := func(want string, wantEnded time.Duration) {
		t.Helper()
		all, ended := table.List()
		var got string
		for _, p := range all {
			got += fmt.Sprintf("%d<%d ", p.PID, p.Parent)
		}
		if got != want || ended != wantEnded {
			t.Errorf("it lists %q and %v, not %q and %v", got, ended, want, wantEnded)
		}
	}
	k.start(11, 10, 3, false)
	k.start(12, 11, 4, false)
	k.start(13, 1, 5, true) // forked twice between two looks
	k.start(14, 1, 6, false)
	expect("11<1 12<11 13<1 ", 0)

	delete(k, 11)
	k[12].Parent = 1
	k.start(13, 5, 7, false)
	if table.Signal(syscall.SIGKILL, 5, 10, 13, 14); len(k) != 5 {
		t.Errorf("only %d are left", len(k))
	}
	expect("12<1 ", time.Second)

	// The guest's id goes to a stranger, who has a child.
	k.start(10, 5, 8, false)
	k.start(15, 10, 9, false)
	if table.End(procs.Any, 0); k[12] != nil || len(k) != 5 {
		t.Errorf("%d are left", len(k))
	}
}

func TestMarksOutliveAHiddenEnvironment(t *testing.T) {
	k := fakeKernel{}
	table := &procs.Table{System: newFamily(k, k.start(10, 5, 1, true).Process)}
	k.start(11, 10, 2, true).env = []string{"A=b", "HUTCH_MARK=7"}
	k.start(12, 11, 3, true)
	k.start(13, 1, 4, true).session = 11
	k.start(20, 10, 5, true)
	k.start(21, 20, 6, true)
	k.start(30, 1, 7, true)
	table.List()
	table.Claim(20, 8)
	for pid, want := range map[int]int64{11: 7, 12: 7, 13: 7, 20: 8, 21: 8, 30: 0, 99: 0} {
		if got := table.Mark(pid); got != want {
			t.Errorf("%d has the mark %d", pid, got)
		}
	}
}

func TestCommandLine(t *testing.T) {
	args, env := parseCommandLine([]byte("\x03\x00\x00\x00/bin/ls\x00\x00\x00ls\x00\x00-l\x00A=b\x00\x00"))
	if !slices.Equal(args, []string{"ls", "", "-l"}) || !slices.Equal(env, []string{"A=b"}) {
		t.Errorf("%q %q", args, env)
	}
	for _, data := range []string{"", "\x01", "\xff\xff\xff\xff", "\xff\xff\xff\xffx\x00y"} {
		if _, env := parseCommandLine([]byte(data)); len(env) > 0 {
			t.Errorf("%q has %q", data, env)
		}
	}
}
