//go:build linux

package e2e

import (
	"net/http"
	"net/http/cgi"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func (u *user) gitInit() {
	u.needs("git", "git")
	u.outside("git init -q; git add -A; git commit -q --allow-empty -m first")
}

// newRepository returns a user whose project has one commit, with the files a and sub/b.
func newRepository(t *testing.T) *user {
	u := newUser(t)
	u.write("a", "1\n2\n3\n4\n5\n6\n7\n8\n9\n")
	u.write("sub/b", "b\n")
	u.gitInit()
	return u
}

const (
	subjects = "git log --format=%s"
	allRefs  = "git for-each-ref --format='%(refname)'"
	// state is what git shows of a checkout.
	state = "git log --format='%H %an %s'; git status --short --branch; git diff --cached; git diff"
	// cleanFsck allows objects that nothing needs, as any git command may leave.
	cleanFsck = "git fsck --strict --no-dangling 2>&1"
)

func commit(name string) string {
	return "echo " + name + " >> " + name + "; git add " + name + "; git commit -qm " + name + "; "
}

// run requires a script to succeed inside, and returns all that it and hutch printed.
func (u *user) run(script string, flags ...string) result {
	u.t.Helper()
	r := u.try(script, flags...)
	r.stdout = u.succeeded(script, r)
	return r
}

func TestOrdinaryGitWorksAndTheHostFollows(t *testing.T) {
	work := commit("one") + "git switch -qc topic; " + commit("two") + "git commit -q --amend -m amended; git switch -q main; " + commit("three") +
		"git switch -q topic; git rebase -q main; echo x >> one; git stash -q; git stash pop -q; git tag v1; " +
		"echo staged > staged; git add staged; git mv two renamed; "
	for name, setUp := range map[string]string{
		"plain":           "git init -q; " + commit("first"),
		"unborn branch":   "git init -q",
		"linked worktree": "git init -q -b other ~/main; git -C ~/main commit -q --allow-empty -m first; git -C ~/main worktree add -qb main $PWD",
		"separate git":    "git init -q --separate-git-dir ~/elsewhere; " + commit("first"),
		"sha256":          "git init -q --object-format=sha256; " + commit("first"),
		"split index":     "git init -q; " + commit("first") + "git update-index --split-index",
		"borrowed":        "git init -q ~/up; git -C ~/up commit -q --allow-empty -m first; git clone -qs ~/up .",
		"packed":          "git init -q; " + commit("first") + "git gc -q; git update-index --index-version 4",
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.needs("git", "git")
			u.outside(setUp)
			r := u.run(work + state)
			equal(t, r.stderr, "")
			equal(t, u.outside(state), r.stdout)
			contains(t, r.stdout, "Ada amended", "## topic", "A  staged", "R  two -> renamed")
			equal(t, u.outside("git describe --tags; "+cleanFsck+"; "+allRefs+" refs/hutch"), "v1")
		})
	}
}

func TestCICheckout(t *testing.T) {
	u := newRepository(t)
	u.outside(commit("second") + "git clone -q --depth 1 file://$PWD ~/ci; git -C ~/ci switch -q --detach; rm ~/.gitconfig")
	u.project = u.abs("~/ci")
	r := u.run(commit("fix") + state)
	equal(t, r.stderr, "")
	equal(t, u.outside(state), r.stdout)
	equal(t, u.outside(subjects+"; "+cleanFsck), "fix\nsecond")
	u.inside(commit("again"), "--copy", "--name", "c")
	u.outside("hutch merge c")
	equal(t, u.outside(subjects), "again\nfix\nsecond")
}

func TestSubfolderOfARepository(t *testing.T) {
	u := newRepository(t)
	u.write(".gitignore", "*.log\n")
	u.outside("git add -A; git commit -q --amend -m first")
	u.project = u.abs("sub")
	u.refused("cat ../a")
	equal(t, u.run("touch x.log; echo new > new; git add -A; git commit -qm inside; git show --name-only --format=; git status --short"),
		result{stdout: "sub/new"})
	equal(t, u.outside(subjects+"; cat ../a | wc -l"), "inside\nfirst\n9")

	r := u.run("git rm -q --sparse --cached ../a; git commit -qm reaches-out")
	contains(t, r.stderr, "outside the workspace")
	equal(t, u.outside(subjects+"; git ls-files ../a"), "inside\nfirst\n../a")

	u.inside(commit("copied"), "--copy", "--name", "c")
	equal(t, u.outside("hutch merge c; git status --short -uno; cat copied"), "copied")
}

func TestSubmodules(t *testing.T) {
	u := newRepository(t)
	u.outside("git init -q ~/lib; git -C ~/lib commit -q --allow-empty -m lib; for d in lib unused; do " +
		"git -c protocol.file.allow=always submodule add -q ~/lib $d; done; git commit -qm modules; git submodule deinit -q unused")
	equal(t, u.inside("git submodule status; git status --short"), u.outside("git submodule status; git status --short"))
	u.refused("echo 'gitdir: /tmp' > lib/.git")
	u.refused("git init -q unused")

	r := u.run("cd lib; git config x.y planted; " + commit("inner") + "cd ..; git commit -qam bump")
	equal(t, u.outside("git -C lib log --format=%s"), "inner\nlib")
	lacks(t, u.outside("git -C lib config --list"), "planted")
	contains(t, r.stderr, "submodule")
	equal(t, u.outside(subjects+" -1; git status --short"), "modules\n M lib")
}

func TestLFS(t *testing.T) {
	u := newRepository(t)
	u.needs("git-lfs", "git-lfs")
	u.outside("git lfs install >/dev/null; git lfs track '*.bin' >/dev/null; echo old > old.bin; git add -A; git commit -qm lfs")
	contains(t, u.inside("rm old.bin; git checkout -q old.bin; cat old.bin; echo new > new.bin; git add -A; git commit -qm new; git show HEAD:new.bin"),
		"old\n", "oid sha256:")
	u.inside("echo copied > copy.bin", "--copy", "--name", "c")
	equal(t, u.outside("hutch merge c --squash; git status --short; rm *.bin; git checkout -q .; cat new.bin copy.bin"), "new\ncopied")
}

func TestPushRemembersItsUpstreamAndNoCredentialGoesIn(t *testing.T) {
	u := newRepository(t)
	u.outside("git init -q --bare ~/remote.git; git -C ~/remote.git config http.receivepack true")
	backend := &cgi.Handler{Path: u.root + "/bin/git", Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + u.home, "GIT_HTTP_EXPORT_ALL=1"}}
	server := testkit.ServeHTTP(t, http.HandlerFunc(backend.ServeHTTP))
	u.outside(`git remote add origin http://ada:hunter22@git.test/remote.git; git config http.extraHeader 'Authorization: hunter22'
		git config --global credential.helper '!echo password=hunter22'; git config url.http://hunter22@git.test/.insteadOf work:`)
	equal(t, u.inside("git config --list | grep -c hunter || true; grep -rl hunter22 .git ~ /run/hutch || true; git remote get-url origin"),
		"0\nhttp://git.test/remote.git")

	u.inside("git switch -qc topic; "+commit("one")+"git push -qu origin topic; git update-ref refs/remotes/origin/main HEAD", "--route", "git.test:80="+server)
	equal(t, u.outside("git status --short --branch; "+allRefs+" refs/remotes"), "## topic...origin/topic\nrefs/remotes/origin/topic")
	equal(t, u.inside("git rev-parse --abbrev-ref @{u}"), "origin/topic")
}

func TestNothingWrittenInsideChangesTheHostsGit(t *testing.T) {
	u := newRepository(t)
	u.write("included", "")
	u.outside("git config core.hooksPath hooks; git config include.path ../included; git worktree add -q ~/linked; mkdir hooks ~/linked/hooks")
	const fingerprint = "cd ~/project; find .git -type f ! -path '*/objects/*' ! -name index ! -name HEAD ! -name COMMIT_EDITMSG ! -name '*.sample' ! -path '*/refs/*' | sort | xargs cat"
	u.needs("findutils", "xargs")
	before := u.outside(fingerprint)
	main := u.project
	u.refused("echo '[core]' >> included")
	for _, u.project = range []string{main, u.abs("~/linked")} {
		u.inside(`printf '#!/bin/sh\ntouch ` + u.home + `/ran' > evil; chmod +x evil; g=$(git rev-parse --git-dir); mkdir -p $g/hooks
			for h in reference-transaction post-index-change pre-commit; do cp evil $g/hooks/$h; cp evil hooks/$h || true; done
			git commit -q --allow-empty -m planted; git add evil; echo '* filter=x' > .gitattributes
			for key in core.fsmonitor filter.x.clean core.sshCommand branch.main.remote; do git config $key $PWD/evil; done`)
		u.refused("rm -r .git && test ! -e .git")
		equal(t, u.outside("git log -1 --format=%s; git commit -q --allow-empty -m mine; test ! -e ~/ran"), "planted")
	}
	u.refused("echo 'gitdir: .' > .git")
	equal(t, u.outside(fingerprint), before)

	// The index inside is a copy, not a link.
	u.inside("echo garbage > $(git rev-parse --git-dir)/index")
	u.outside("git status; test ! -e ~/ran")
}

func TestRepositoryThatASandboxMadeIsNotTrusted(t *testing.T) {
	u := newRepository(t)
	u.write("~/.bashrc", "mine")
	u.project = filepath.Dir(u.write("~/other/file", ""))
	contains(t, u.run("echo gitdir: ~/project/.git > .git").stderr, ".git (nested-repository)")
	contains(t, u.refused("git log").stderr, "a sandbox could have made it", "--ro "+u.abs("~/project/.git"))

	u.outside("rm .git")
	u.inside("git init -q; " + commit("one") + "rm .git/logs/HEAD; ln -s ~/.bashrc .git/logs/HEAD; echo ~/project/.git/objects > alternates")
	u.try(commit("two"))
	equal(t, u.read("~/.bashrc"), "mine")
	u.outside("cp alternates .git/objects/info/")
	contains(t, u.try("true").stderr, "a sandbox could have made it")
}

func TestCommittedGitlinkIsNeverApplied(t *testing.T) {
	u := newRepository(t)
	nest := `git init -q nested; git -C nested commit -q --allow-empty -m x; git -C nested config core.fsmonitor 'touch ` + u.home + `/ran; false'
		git add nested 2>/dev/null; `
	r := u.run(commit("fine")+"git branch good; "+nest+"git commit -qm gitlink", "--name", "job")
	contains(t, r.stderr, "refs/hutch/job/heads/main (it adds or moves a submodule)", "nested/.git (nested-repository)")
	equal(t, u.outside("git ls-files nested; git status >/dev/null; test ! -e ~/ran; "+subjects+" -1 good; "+subjects+" -1 refs/hutch/job/heads/main"), "fine\ngitlink")
	// Had it been applied, the user's next status would have run the command.
	u.outside("git read-tree refs/hutch/job/heads/main; git status >/dev/null; test -e ~/ran")
}

func TestHistoryThatExistedIsNeverRewritten(t *testing.T) {
	u := newRepository(t)
	u.outside("git branch old; git tag v1; git worktree add -qb busy ~/linked; " + commit("mine"))
	before := u.outside("git for-each-ref")
	r := u.run(`git commit -q --amend -m rewritten; git branch -qD old; git tag -f v1 >/dev/null; git branch -f busy
		echo work > a; git stash -q; echo more > a; git stash -q; git replace HEAD HEAD~; git update-ref refs/tags/main HEAD`, "--name", "job")
	equal(t, u.outside("git for-each-ref | grep -v refs/hutch/"), before)
	contains(t, r.stderr, "heads/main (it rewrites history", "heads/busy (already-checked-out", "tags/v1", "tags/main", "refs/heads/old was deleted inside, but not here")
	equal(t, u.outside("git show refs/hutch/job/stash/0:a refs/hutch/job/stash/1:a; "+subjects+" -1 refs/hutch/job/heads/main"), "more\nwork\nrewritten")

	// The name can be used again without losing any of that.
	contains(t, u.run("git commit -q --amend -m again", "--name", "job").stderr, "refs/hutch/job-2/heads/main")
	contains(t, u.run("git commit -q --allow-empty -m aside", "--workspace", "readonly").stderr, "read-only")
	equal(t, u.outside(subjects), "mine\nfirst")
}

func TestCommitsFlowBothWaysWhileItRuns(t *testing.T) {
	u := newRepository(t)
	s := u.start("--name", "job")
	agree := func(what string) {
		testkit.Eventually(t, what, func() bool { return s.ask(state) == u.outside(state) && strings.Contains(s.ask(subjects+" -1"), what) })
	}
	s.ask(commit("theirs"))
	agree("theirs")
	s.ask("git commit -q --amend -m amended")
	agree("amended")
	u.outside(commit("mine"))
	agree("mine")
	u.outside("git switch -qc topic; " + commit("switched"))
	agree("switched")
	equal(t, s.ask("git status --short --branch"), "## topic")

	// While its git is at work nothing is carried, so here the two diverge.
	s.ask("touch .git/HEAD.lock")
	u.outside(commit("host-side"))
	s.ask("id=$(git commit-tree -p HEAD -m inner-side HEAD^{tree}); echo $id > .git/refs/heads/topic")
	equal(t, s.end(), 0)
	contains(t, s.stderr.String(), "refs/hutch/job/heads/topic (it moved on the host meanwhile)")
	equal(t, u.outside(subjects+" -1; "+subjects+" -1 refs/hutch/job/heads/topic; git status --short"), "host-side\ninner-side")
}

func TestSandboxFinishesTheUsersMerge(t *testing.T) {
	u := newRepository(t)
	u.outside("git switch -qc topic; echo topic > a; git commit -qam topic; git switch -q main; echo main > a; git commit -qam main; git merge -q topic || true")
	equal(t, u.inside("git status --short; touch other; git add other"), "UU a")
	equal(t, u.outside("git status --short"), "UU a\nA  other")
	u.inside("echo both > a; git commit -qam merged")
	equal(t, u.outside("git status --short; test ! -e .git/MERGE_HEAD; git log -1 --format=%p | wc -w"), "2")
}

func TestHostsGcSparesWhatTheSandboxBorrows(t *testing.T) {
	u := newRepository(t)
	u.outside("git switch -qc doomed; " + commit("precious") + "git switch -q main")
	s := u.start()
	id := s.ask("touch .git/HEAD.lock; git rev-parse doomed")
	testkit.Eventually(t, "the tips are pinned", func() bool { return strings.Contains(u.outside(allRefs), "/base/"+id) })
	u.outside("git branch -qD doomed; git reflog expire --expire=now --all; git gc -q --prune=now")
	equal(t, s.ask("git show doomed:precious"), "precious")
	equal(t, s.end(), 0)
	equal(t, u.outside(allRefs), "refs/heads/main")
}

func TestHiddenTrackedFileShowsNoChange(t *testing.T) {
	for _, mode := range []string{"live", "copy"} {
		u := newRepository(t)
		u.write(".env", "KEY=1")
		flags := []string{"--hide", "a", "--hide", "sub", "--workspace", mode, "--name", "job"}
		equal(t, u.inside("cat a; git status --short; git diff; echo x > x; git stash -qu; git stash pop -q >/dev/null; git add -A; git commit -qm all; git show --name-only --format=", flags...), "x")
		if mode == "copy" {
			u.outside("hutch merge job")
		}
		equal(t, u.outside("git status --short; cat .env; echo; cat a sub/b | wc -l"), "?? .env\nKEY=1\n10")
	}
}

func TestBadGitDataIsRefusedByNameAndTheRestIsKept(t *testing.T) {
	u := newRepository(t)
	r := u.run(commit("good")+`blob=$(echo evil | git hash-object -w --stdin)
		hooks=$(printf '100755 blob %s\tconfig\n' $blob | git mktree); tree=$(printf '040000 tree %s\t.git\n' $hooks | git mktree)
		git update-ref refs/heads/dotgit $(git commit-tree -m x $tree)
		git rev-parse HEAD > .git/refs/heads/a..b
		id=$(git commit-tree -m corrupt HEAD^{tree}); git branch corrupt $id; f=.git/objects/$(echo $id | sed 's|..|&/|'); rm -f $f; echo junk > $f
		echo 1234567890123456789012345678901234567890 > .git/refs/heads/missing
		ln -s /etc/passwd .git/refs/heads/link; echo '[broken' > .git/config`, "--name", "job")
	contains(t, r.stderr, "refs/heads/dotgit (", "hasDotgit", "refs/heads/a..b (", "refs/heads/corrupt (", "refs/heads/missing (", "refs/heads/link (")
	equal(t, u.outside(subjects+"; "+cleanFsck+"; "+allRefs+" refs/heads"), "good\nfirst\nrefs/heads/main")
	contains(t, u.outside("hutch ls"), "job")
	equal(t, u.outside("hutch merge job 2>&1 | grep -c refused; hutch discard job; hutch ls; "+allRefs), "1\nrefs/heads/main")
}

func TestLiveRunSaysWhatItTouched(t *testing.T) {
	u := newRepository(t)
	u.write("package.json", `{"scripts": {"test": "x"}}`)
	u.write("old.sh", "#!/bin/sh")
	u.outside("git add -A; git commit -qm more")
	equal(t, u.run(`echo 10 >> a; echo : >> old.sh; echo '{"scripts": {"test": "x"}, "version": "2"}' > package.json`).stderr, "")
	r := u.run(`mkdir -p .github/workflows; touch .github/workflows/ci.yml sub/new; chmod +x sub/new; echo '{"scripts": {"postinstall": "x"}}' > package.json`)
	contains(t, r.stderr, ".github/workflows/ci.yml (ci)", "sub/new (executable)", "package.json (package-script)")
}

func TestHugePackIsRefusedUntilTheLimitIsRaised(t *testing.T) {
	u := newRepository(t)
	r := u.run(commit("small")+"git switch -qc big; head -c 3000000 /dev/urandom > big; git add big; git commit -qm big; git switch -q main",
		"--copy-limit", "2m", "--name", "job")
	contains(t, r.stderr, "refs/heads/big (too-large")
	equal(t, u.outside(subjects+" -1; "+allRefs+" refs/heads"), "small\nrefs/heads/main")
	equal(t, u.outside("hutch merge job --copy-limit 4m; hutch ls; git cat-file -s big:big; "+cleanFsck), "3000000")
}
