//go:build linux

package e2e

import (
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func TestUndoOfARunLosesNothing(t *testing.T) {
	u := newCopyUser(t)
	u.outside("printf 'data\n*.key\n' > .gitignore; mkdir data; echo rows > data/db; echo k > my.key; git add -A; git commit -qm ignore")
	before := u.outside(files + "; " + state)
	s := u.start("--checkpoint", "--name", "live")
	s.ask("git rm -q .gitignore; " + commit("one"))
	testkit.Check(t, s.hutch.Process.Kill())
	s.end()
	u.outside("echo mine >> a; echo mine > notes")
	contains(t, u.outside("hutch ls 2>&1"), "whatever you changed after it was killed")
	after := u.outside(files + "; " + state)

	equal(t, u.outside("hutch undo live; "+files+"; "+state), before)
	equal(t, u.outside("hutch undo live; "+files+"; "+state), after)
}

func TestMergeAndUndoRespectWhatTheUserStaged(t *testing.T) {
	u := newCopyUser(t)
	u.inCopy("job", "sed -i s/^1$/one/ a; git commit -qam theirs")
	u.outside("sed -i s/^9$/nine/ a; git add a")
	u.fails("merge job", "conflict", "a")
	u.outside("git commit -q --allow-empty --only -m moved")
	u.fails("merge job", "conflict", "a")
	equal(t, u.outside("git restore --staged a; hutch merge job; git status --short; git diff --shortstat"), "M a\n 1 file changed, 1 insertion(+), 1 deletion(-)")

	u.outside("git add a")
	u.fails("undo job", "conflict", "a")
	u.outside("git restore --staged a; git switch -qc elsewhere")
	u.fails("undo job", "conflict", "HEAD")
	u.outside("git switch -q main; hutch undo job")
}

func TestSquashLeavesOutWhatWasCommittedAndRemoved(t *testing.T) {
	u := newCopyUser(t)
	u.inCopy("job", commit("kept")+commit("gone")+"rm gone")
	equal(t, u.outside("hutch merge job --squash; git status --short; git ls-files"), "a\nkept\nsub/b")
}

func TestUndoOutlastsAGcAndTheNamesReuse(t *testing.T) {
	u := newCopyUser(t)
	u.inCopy("job", commit("one"))
	u.outside("hutch discard job; git gc -q --prune=now")
	u.inCopy("job", commit("two"))
	contains(t, u.finish(u.command(u.hutch, "undo", "job")).stderr, "job.1")
	equal(t, u.outside("hutch undo job.1; hutch merge job; hutch merge job.1; "+subjects+" | sort; "+allRefs), "Merge job.1 from hutch\nfirst\none\ntwo\nrefs/heads/main")
}

func TestWorkOutlastsItsProject(t *testing.T) {
	t.Parallel()
	u := newCopyUser(t)
	u.inCopy("job", commit("one"))
	contains(t, u.outside("mv ~/project ~/moved; hutch merge job 2>&1 || mv ~/moved ~/project"), "is gone", "move it back")

	// A merge that cannot be completed says so, and can be given up.
	contains(t, u.outside("touch .git/index.lock; hutch merge job 2>&1 || hutch diff job 2>&1 || true"), "cannot be completed", "`hutch discard job` gives it up")
	equal(t, u.outside("hutch discard job; rm .git/index.lock; hutch ls; hutch undo job; hutch merge job; git status --short; "+subjects), "one\nfirst")
}
