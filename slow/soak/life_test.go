//go:build slow && linux

package soak

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

// A life is a plan under way.
type life struct {
	plan
	u *user
	// struck means that a fault has come, so that commands may fail until it is mended.
	struck, filled, serverDown bool
	// created means that a lasting sandbox was acknowledged.
	created bool
	// inside has what was acknowledged and must be in the lasting sandbox until it is removed.
	inside []item
}

// A step is a call that a fault may befall. acknowledge, if set, enters what its result promises in the ledger.
type step struct {
	call
	acknowledge func(result)
}

// live goes through a life, and returns what was lost or left, or failed for no reason.
func (u *user) live(p plan) error {
	u.transcript.Reset()
	l, earlier := &life{plan: p, u: u}, len(u.ledger)
	work, ending := l.work(), l.ending()
	count := len(work) + len(ending)
	u.counts.add("lives by backend", cmp.Or(u.needs, strings.Replace(p.backend, ":soak", ":IMAGE", 1)), 1)
	u.counts.add("lives by kind", p.kind(), 1)
	u.counts.add("lives by user", map[int]string{0: "root", nobody: "ordinary"}[u.uid], 1)
	u.counts.add("lives by workspace", p.workspace, 1)
	if err := l.take(work, 0, count); err != nil {
		return err
	}
	if l.created {
		if err := u.checkInside(l.inside, l.byServer, "exec", l.name()); err != nil {
			return err
		}
	}
	if err := l.take(ending, len(work), count); err != nil {
		return err
	}
	if err := u.settle(l.struck); err != nil {
		return err
	}
	if l.struck && l.commits {
		u.noteKeptAside(u.ledger[earlier:])
	}
	return u.checkProject(u.ledger[earlier:])
}

// take goes on after a step that a fault has failed, as a script would. It mends the fault at the end.
func (l *life) take(steps []step, first, count int) error {
	for i, s := range steps {
		r := l.perform(s, first+i, count)
		if r.err != nil && (!l.struck || errors.Is(r.err, errHung) || strings.Contains(r.err.Error(), "goroutine ")) {
			return r.err
		}
		if r.err != nil {
			l.u.counts.add("commands cut short", s.args[0], 1)
		}
		if s.acknowledge != nil {
			s.acknowledge(r)
		}
	}
	return l.mend()
}

func (l *life) hutch(acknowledge func(result), args ...string) step {
	return step{call{program: "hutch", args: args, byServer: l.byServer}, acknowledge}
}

// onSuccess takes status 0 as the acknowledgement of an item.
func (l *life) onSuccess(it item) func(result) {
	return func(r result) {
		if r.err == nil {
			l.enter(it)
		}
	}
}

// enter notes where an item must be found.
func (l *life) enter(it item) {
	if l.lasting {
		l.inside = append(l.inside, it)
	}
	if kept := it.kind == secret && !l.lasting || it.kind != secret && l.workspace != "private" && !it.inHome(); kept {
		l.u.ledger = append(l.u.ledger, it)
	}
}

func (l *life) newItem(kind, name string) item {
	return item{kind: kind, name: name, value: fmt.Sprintf("%s-%s-%x", kind, l.name(), int(1e12*l.kill.within))}
}

// script is the agent. It acknowledges each thing on a line of its own, once that is done.
func (l *life) script() (script string, acknowledge func(result)) {
	files := []item{l.newItem(file, l.name())}
	if l.lasting {
		files = append(files, l.newItem(file, "~/"+l.name()))
	}
	// Without a namespace, only the guest can end a process.
	if l.background && (l.victim != guest || l.backend != "host" && l.backend != "landlock") {
		script = "sleep 3600 >/dev/null 2>&1 & "
	}
	for i, it := range files {
		script += fmt.Sprintf("echo %s > %s; echo wrote %d; ", it.value, it.name, i)
	}
	if l.commits {
		script += fmt.Sprintf("git add %s; git commit -qm %[1]s; git log -1 --format='committed %%H'", l.name())
	}
	return script, func(r result) {
		for i, it := range files {
			if strings.Contains(r.stdout, fmt.Sprintln("wrote", i)) {
				l.enter(it)
			}
		}
		if _, id, found := strings.Cut(r.stdout, "committed "); found && strings.HasSuffix(id, "\n") {
			l.enter(item{kind: commit, name: strings.TrimSpace(id), value: l.name()})
		}
	}
}

// work returns the steps up to where a lasting sandbox is looked into.
func (l *life) work() (steps []step) {
	name, flags := l.name(), []string{"--backend=" + l.backend, "--workspace=" + l.workspace}
	if l.workspace != "private" {
		flags = append(flags, "-C", l.u.project)
	}
	if l.capped {
		flags = append(flags, "--disk=64m")
	}
	if l.lasting {
		steps = append(steps, l.hutch(func(r result) { l.created = r.err == nil }, append([]string{"create", name}, flags...)...))
	}
	if l.storesSecret {
		it, scope := l.newItem(secret, fmt.Sprint("SECRET_", l.number)), "user"
		if l.lasting {
			scope = "sandbox:" + name
		}
		set := l.hutch(l.onSuccess(it), "secret", "set", it.name, "--scope="+scope)
		set.stdin = it.value
		steps = append(steps, set)
	}
	script, acknowledge := l.script()
	if !l.lasting {
		if l.workspace == "copy" || l.u.hasEngine() {
			flags = append(flags, "--name="+name)
		}
		return append(steps, l.hutch(acknowledge, slices.Concat([]string{"run"}, flags, []string{"sh", "-ec", script})...))
	}
	steps = append(steps, l.hutch(acknowledge, "exec", name, "sh", "-ec", script))
	if l.copiesIn {
		it := l.newItem(file, name+"-copied")
		steps = append(steps, l.hutch(l.onSuccess(it), "cp", testkit.Write(l.u.t, l.u.root+"/outgoing", it.value+"\n"), name+":"+it.name))
	}
	if l.sleeps {
		steps = append(steps, l.hutch(nil, "sleep", name))
	}
	if l.restarts {
		steps = append(steps, l.hutch(nil, "stop", name))
	}
	return steps
}

// ending returns the steps that bring the work home and remove the sandbox. None uses force.
func (l *life) ending() (steps []step) {
	if l.workspace == "copy" {
		if l.lasting {
			steps = append(steps, l.hutch(nil, "stop", l.name()))
		}
		steps = append(steps, l.hutch(nil, "merge", l.name()))
	}
	if l.lasting || l.byServer && l.workspace == "copy" {
		steps = append(steps, l.hutch(nil, "rm", l.name()))
	}
	return steps
}

// settle waits until nothing is left. Only after a fault may that take more commands.
func (u *user) settle(struck bool) error {
	for wait := time.Millisecond; ; wait *= 2 {
		var err error
		if struck {
			err = u.finishListed()
		}
		left := u.census()
		if len(left) == 0 && err == nil {
			return nil
		}
		if wait > lingering/2 || errors.Is(err, errHung) {
			return errors.Join(err, u.report(left))
		}
		time.Sleep(wait)
	}
}

// finishListed ends the life of whatever `hutch ls` shows. A command whose client was killed may still be at work on it.
func (u *user) finishListed() error {
	var listed []struct {
		Name, Workspace string
		Lasting         bool
	}
	r := u.try("hutch", "ls", "--json")
	if err := cmp.Or(r.err, json.Unmarshal([]byte(r.stdout), &listed)); err != nil {
		return err
	}
	var err error
	for _, s := range listed {
		if s.Lasting {
			err = errors.Join(err, u.try("hutch", "stop", s.Name).err)
		}
		// A lasting one may have no work that waits. If it has, rm refuses.
		if merged := u.try("hutch", "merge", s.Name); s.Lasting {
			err = errors.Join(err, u.try("hutch", "rm", s.Name).err)
		} else {
			err = errors.Join(err, merged.err)
		}
	}
	return err
}
