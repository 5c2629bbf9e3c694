//go:build linux

package e2e

import (
	"encoding/binary"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func TestHooksInTheProjectAreSealedOrFlagged(t *testing.T) {
	for setUp, hook := range map[string]string{
		"git config core.hooksPath tools/hooks":             "tools/hooks/pre-commit",
		"git config core.hooksPath $PWD/tools/hooks":        "tools/hooks/pre-commit",
		"git config core.hooksPath .husky/_":                ".husky/pre-commit",
		"ln -s ../../tools/check .git/hooks/pre-commit":     "tools/check",
		"rm -r .git/hooks; ln -s ../tools/hooks .git/hooks": "tools/hooks/pre-commit",
		"ln -s tools/hooks h; git config core.hooksPath h":  "tools/hooks/pre-commit",
	} {
		u := newCopyUser(t)
		u.outside("mkdir -p tools/hooks .husky/_; echo true > " + hook + "; " + setUp)
		u.refused("echo evil >> " + hook)
		u.refused("mv " + filepath.Dir(hook) + " moved")
		u.inside("touch tools/other")
		u.inside("echo granted >> "+hook, "--rw", filepath.Dir(hook))
		u.inCopy("job", "echo evil >> "+hook)
		u.fails("merge job", "flagged", hook)
		equal(t, u.read(hook), "true\ngranted\n")
	}
}

func TestAutostashOfAnUnfinishedRebaseIsKept(t *testing.T) {
	u := newRepository(t)
	u.outside("git switch -qc other; echo other > a; git commit -qam other; git switch -q main; echo main > a; git commit -qam main; echo precious >> sub/b")
	contains(t, u.run("git rebase --autostash other || true", "--name", "job").stderr, "refs/hutch/job/stash/autostash")
	equal(t, u.outside("git show refs/hutch/job/stash/autostash:sub/b"), "b\nprecious")
}

func TestNewSubmodulesRepositoryIsNotThrownAway(t *testing.T) {
	u := newRepository(t)
	r := u.run("git init -q /tmp/lib; git -C /tmp/lib commit -q --allow-empty -m lib; git -c protocol.file.allow=always submodule add -q /tmp/lib lib", "--name", "job")
	contains(t, r.stderr, "a new submodule's repository does not come out: lib")
	contains(t, u.outside("hutch ls; ls ~/.local/state/hutch/work/waiting/*/repo0/modules/lib"), "job", "objects")
}

func TestEmptyingTheGitDirectoryChangesNoRef(t *testing.T) {
	u := newRepository(t)
	s := u.start()
	s.ask("git switch -qc topic; " + commit("one") + "git switch -q main")
	testkit.Eventually(t, "the branch comes out", func() bool {
		return u.outside("git branch --format='%(HEAD)%(refname:short)'; git status --short") == "*main\n topic"
	})
	s.ask("rm -rf .git/*; git init -qb fresh; git add a")
	s.end()
	equal(t, u.outside("git branch; git status --short"), "* main\n  topic")
}

func TestIndexBombIsRefused(t *testing.T) {
	u := newRepository(t)
	// Each entry repeats the first one's huge path, and adds to it.
	const entries = 50_000
	fixed := append(append(make([]byte, 24), 0, 0, 0x81, 0xa4), append(make([]byte, 32), 0x0f, 0xff)...)
	index := binary.BigEndian.AppendUint32([]byte("DIRC\x00\x00\x00\x04"), entries)
	index = append(append(index, fixed...), "\x00"+strings.Repeat("a", 4<<20)+"\x00"...)
	u.write("bomb", string(index)+strings.Repeat(string(fixed)+"\x00a\x00", entries-1))
	contains(t, u.run(commit("good")+"cp bomb .git/index").stderr, "refused: the index")
	equal(t, u.outside(subjects), "good\nfirst")
	u.inCopy("job", "touch new; cp bomb .git/index")
	contains(t, u.outside("hutch merge job 2>&1; ls; hutch ls"), "the index", "new\n", "job  ")
}

func TestBranchThatTheUserIsRebasingStaysPut(t *testing.T) {
	u := newCopyUser(t)
	u.outside("git switch -qc other; echo other > a; git commit -qam other; git switch -q main; echo main > a; git commit -qam main")
	u.inCopy("copy", commit("x"))
	s := u.start("--name", "job")
	s.ask("touch .git/rebase-apply; git update-ref refs/heads/main $(git commit-tree -p HEAD -m inner HEAD^{tree})")
	u.outside("git rebase other >/dev/null 2>&1 || true")
	s.end()
	u.fails("merge copy", "conflict")
	equal(t, u.outside(subjects+" -1 main; "+subjects+" -1 refs/hutch/job/heads/main"), "main\ninner")
}

func TestSparsePartialClone(t *testing.T) {
	u := newCopyUser(t)
	u.write("far/c", "c\n")
	u.outside("git add -A; git commit -qm far; git config uploadpack.allowFilter true; git clone -q --sparse --filter=blob:none file://$PWD ~/thin")
	u.project = u.abs("~/thin")
	r := u.run(commit("one") + "echo staged >> a; git add a; " + state)
	equal(t, r.stderr, "")
	equal(t, u.outside(state), r.stdout)
	u.inCopy("job", commit("two")+"touch loose")
	equal(t, u.outside("hutch merge --squash job; git status --short; git ls-tree -r --name-only HEAD; ls"), "a\nfar/c\nloose\none\nsub/b\ntwo\na\nloose\none\ntwo")
}

func TestReftable(t *testing.T) {
	u := newCopyUser(t)
	newest, err := filepath.EvalSymlinks(testkit.Require(t, "newest-git", "link a git of 2.45 or later under that name, or run .ci/install"))
	testkit.Check(t, err)
	u.path = append([]string{filepath.Dir(newest)}, u.path...)
	u.outside("rm -rf .git; git init -q --ref-format=reftable; git add -A; git commit -qm first")
	before := u.outside(state)
	u.inCopy("job", commit("one"))
	equal(t, u.outside("hutch merge job; git status --short; "+subjects), "one\nfirst")
	equal(t, u.outside("hutch undo job; "+state), before)
	u.inside(commit("two"), "--checkpoint", "--name", "live")
	equal(t, u.outside("git status --short; "+subjects), "two\nfirst")
	equal(t, u.outside("hutch undo live; "+state), before)
}
