//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// atEveryStep kills a command at its first step, then afresh at its second, and so on until it gets through.
// The short form takes every third of the first ten steps, and then every seventh.
func atEveryStep(t *testing.T, setUp string, command []string, check func(u *user, r result)) {
	crashing := testkit.Build(t, "cmd/hutch", false, "crashtest")
	u := newCopyUser(t)
	u.outside(setUp + "; cp -a ~ ../../saved")
	for step, stride := 1, testkit.Rounds(3, 1); ; step += stride {
		u.outside("cd /; rm -rf ~; cp -a " + u.root + "/saved ~")
		killed := u.command(crashing, command...)
		killed.Env = append(killed.Env, fmt.Sprint("HUTCH_CRASH_AT=", step))
		r := u.finish(killed)
		check(u, r)
		equal(t, u.outside(cleanFsck+"; find .git -name '*.lock'; ls ~/.local/state/hutch/work/active"), "")
		if t.Failed() {
			t.Fatalf("after a kill at step %d: %+v", step, r)
		}
		if r.status != -1 {
			u.succeeded("the whole command", r)
			equal(t, step > 10, true)
			return
		}
		if step == 10 {
			stride = testkit.Rounds(7, 1)
		}
	}
}

const crashWork = "git switch -qc topic; git rm -q sub/b; echo one > one; git add one; git commit -qm one; echo s > s; git add s; sed -i s/^1$/x/ a; echo done"

func TestKilledRunLosesNoCommit(t *testing.T) {
	atEveryStep(t, "true", []string{"run", "sh", "-ec", crashWork}, func(u *user, r result) {
		want := "first\n## main\nrefs/heads/main"
		if strings.Contains(r.stdout, "done") {
			want = "one\nfirst\n## topic\n M a\nA  s\nrefs/heads/main\nrefs/heads/topic"
		}
		equal(t, u.outside("hutch ls; "+subjects+"; git status --short --branch; "+allRefs), want)
	})
}

func TestKilledCopyLosesNoWork(t *testing.T) {
	atEveryStep(t, "true", []string{"run", "--copy", "--name", "job", "sh", "-ec", crashWork}, func(u *user, r result) {
		equal(t, u.outside("git status --short"), "")
		if u.outside("hutch ls"); strings.Contains(r.stdout, "done") {
			equal(t, u.outside("hutch merge job; "+subjects+"; git status --short"), "one\nfirst\n M a\nA  s")
		}
	})
}

func TestKilledMergeIsAllOrNothing(t *testing.T) {
	setUp := "hutch run --copy --name job sh -ec '" + crashWork + "'; sed -i s/^9$/y/ a; git commit -qam mine"
	atEveryStep(t, setUp, []string{"merge", "job"}, func(u *user, _ result) {
		if u.outside("hutch ls") != "" {
			equal(t, u.outside(subjects+"; git status --short; hutch merge job"), "mine\nfirst")
		}
		equal(t, u.outside(subjects+" | sort; git status --short; ls -A; tr -d '\n' < a; echo; "+allRefs),
			"Merge job from hutch\nfirst\nmine\none\n M a\n?? s\n.git\na\none\ns\nx2345678y\nrefs/heads/main\nrefs/heads/topic")
	})
}

func TestKilledKeeperMidRun(t *testing.T) {
	u := newRepository(t)
	s := u.start()
	s.ask(commit("saved") + "touch .git/index.lock")
	testkit.Check(t, s.hutch.Process.Kill())
	s.end()
	equal(t, u.inside(subjects), "saved\nfirst")
	equal(t, u.outside("git status --short; "+allRefs+"; "+cleanFsck), "refs/heads/main")
}
