//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

// files lists every file outside .git, with its kind, mode and content.
const files = `find . -name .git -prune -o -type f -exec stat -c '%A %n' {} + -exec cksum {} + -o -type l -printf '%p -> %l\n' | sort`

func newCopyUser(t *testing.T) *user {
	u := newRepository(t)
	u.needs("coreutils", "cksum")
	return u
}

func (u *user) inCopy(name, script string) result {
	u.t.Helper()
	return u.run(script, "--copy", "--name", name)
}

// fails requires a hutch command to fail with a reason, in words and in JSON, and to change nothing.
func (u *user) fails(command, reason string, paths ...string) {
	u.t.Helper()
	refs := "git for-each-ref"
	if reason == "running" {
		refs += " | grep -v refs/hutch/" // where that sandbox pins commits, in its own time
	}
	everything := files + "; " + refs + "; git status --short --branch"
	before := u.outside(everything)
	r := u.finish(u.command(u.hutch, append(strings.Fields(command), "--json")...))
	var failure struct {
		Reason string
		Paths  []string
	}
	_ = json.Unmarshal([]byte(r.stdout), &failure)
	if r.status != 1 || failure.Reason != reason || paths != nil && fmt.Sprint(failure.Paths) != fmt.Sprint(paths) {
		u.t.Fatalf("hutch %s: want %s %v, got %+v", command, reason, paths, r)
	}
	contains(u.t, r.stderr, reason, "\nhint: ")
	equal(u.t, u.outside(everything), before)
}

func (u *user) diff(name string) (d hutch.Diff) {
	u.t.Helper()
	testkit.Check(u.t, json.Unmarshal([]byte(u.outside("hutch diff --json "+name)), &d))
	return d
}

func TestCopyIsPrivateBothWays(t *testing.T) {
	u := newCopyUser(t)
	u.outside(`printf 'node_modules\ndist\n' > .gitignore; mkdir -p dist node_modules/left; seq 600 | (cd node_modules/left; while read n; do echo $n > $n; done)
		echo built > dist/app; echo dirty >> a; echo staged > staged; git add staged`)
	before := u.outside(files + "; git status --short")
	s := u.start("--copy", "--name", "job")
	equal(t, s.ask("pwd; "+files+"; git status --short"), u.project+"\n"+before)
	equal(t, s.ask(`echo changed > node_modules/left/1; rm node_modules/left/2; mkdir node_modules/new; rm -r dist; echo changed > a; `+commit("one")), "")
	equal(t, u.outside(files+"; git status --short; "+subjects), before+"\nfirst")
	u.outside("echo later >> sub/b; touch newer")
	equal(t, s.ask("cat sub/b; test -e newer || echo absent"), "b\nabsent")
	contains(t, u.outside("hutch ls"), "job", "running")
	u.fails("merge job", "running")
	equal(t, s.end(), 0)
	contains(t, s.stderr.String(), "hutch merge job")
	equal(t, fmt.Sprint(u.diff("job").Files), "[{a  modified 1 10 false} {one  added 1 0 false}]")
	contains(t, u.outside("hutch ls --json"), `"name": "job"`, `"state": "stopped"`, `"backend": "native"`, `"needs_you": false`)
	contains(t, u.try("true", "--copy", "--name", "job").stderr, "path-exists")
}

func TestUnnamedCopyIsKeptOnlyIfItChanged(t *testing.T) {
	u := newCopyUser(t)
	equal(t, u.run("git status >/dev/null; touch a", "--copy"), result{})
	equal(t, u.outside("hutch ls; "+allRefs+"; ls ~/.local/state/hutch/work/*"), "refs/heads/main")
	name := strings.TrimSuffix(strings.Fields(u.run("rm a", "--copy").stderr)[6], ":")
	equal(t, u.outside("hutch diff --exit-code "+name+" >/dev/null || echo $?"), "1")
	u.inCopy("idle", "true")
	equal(t, u.outside("hutch diff --exit-code idle; hutch ls | wc -l"), "3")
}

func TestPlainCopyStopsAtItsLimit(t *testing.T) {
	u := newCopyUser(t)
	u.outside("head -c 3000000 /dev/zero > big")
	if u.outside("cp --reflink=always big ~/clone 2>/dev/null && echo reflinks || true") == "" {
		r := u.try("touch ran", "--copy", "--copy-limit", "2m")
		equal(t, r.status, 125)
		contains(t, r.stderr, "too-large", "--copy-limit")
		equal(t, u.outside("hutch ls; "+allRefs), "refs/heads/main")
	}
	u.inside("test -s big", "--copy", "--copy-limit", "4MiB")
}

func TestCopyOfSeveralRepositoriesOrNone(t *testing.T) {
	u := newUser(t)
	u.needs("git", "git")
	u.write("notes", "1\n2\n3\n4\n5\n")
	u.inCopy("plain", "sed -i s/1/one/ notes; mkdir node_modules; touch node_modules/x")
	u.outside("sed -i s/5/five/ notes; hutch merge plain")
	equal(t, u.outside("cat notes; ls"), "one\n2\n3\n4\nfive\nnotes")

	u.outside("for r in api libs/web; do git init -q $r; (cd $r; " + commit("first") + "); done")
	work := "for r in api libs/web; do (cd $r; " + commit("second") + "); done; echo more >> notes"
	u.inCopy("many", work)
	equal(t, len(u.diff("many").Commits) > 0, true)
	u.outside("hutch merge many")
	u.inside(work + "; cd api; git config x.y planted")
	equal(t, u.outside("for r in api libs/web; do git -C $r log --format=%s; git -C $r status --short; done; git -C api config x.y || true"),
		strings.TrimSpace(strings.Repeat("second\nsecond\nfirst\n", 2)))
}

func TestDiffSinglesOutWhatTheHostWouldRun(t *testing.T) {
	u := newCopyUser(t)
	u.write("package.json", `{"scripts": {"test": "x"}}`)
	u.write("web/package.json", `{"scripts": {"test": "x"}}`)
	u.inCopy("job", `mkdir -p .github/workflows .vscode .claude; touch .vscode/tasks.json .claude/settings.json hutch.toml tool; chmod +x tool
		echo '{"scripts": {"test": "y"}}' > package.json; echo '{"scripts": {"test": "x"}, "name": "n"}' > web/package.json
		ln -s /etc out; ln -s ../a sub/in; git init -q nested; touch nested/file; printf 'plain\033[2J\n' > plain
		echo key=`+realKey+` > leak; echo run > .github/workflows/ci.yml; git add leak .github; git commit -qm sneaky; rm -r leak .github`)
	var flagged []string
	for _, flag := range u.diff("job").Flags {
		flagged = append(flagged, flag.Path+":"+flag.Kind)
	}
	equal(t, strings.Join(flagged, " "), ".claude/settings.json:agent .github/workflows/ci.yml:ci .vscode/tasks.json:editor hutch.toml:policy "+
		"leak:secret nested/.git:nested-repository out:link package.json:package-script tool:executable")
	contains(t, u.outside("hutch diff job"), "sneaky", "+plain", "+run")
	lacks(t, u.outside("hutch diff --stat job"), "+plain", "\x1b")
	u.fails("merge job", "flagged")

	term := u.openTerminal()
	term.enter(`PAGER='grep -a plain | sed s/^/paged:/' hutch diff job`)
	term.see(`paged:+plain\x1b[2J`)
	for answer, outcome := range []string{"need your approval", "merged 1 commit"} {
		term.enter("clear; hutch merge job")
		term.see("[y/N]")
		term.enter([]string{"n", "y"}[answer])
		term.see(outcome)
	}
	equal(t, u.outside("ls -A nested"), "file")
}

func TestMergeKeepsBothSides(t *testing.T) {
	u := newCopyUser(t)
	u.outside("seq 50 > moved; git add moved; git commit -qm base")
	u.inCopy("job", "sed -i s/^1$/one/ a moved; git commit -qam theirs; sed -i s/^5$/five/ a")
	u.outside("sed -i s/^9$/nine/ a; git mv moved renamed; git commit -qam mine; echo dirty >> sub/b; sed -i s/^7$/seven/ a")
	before := u.outside(files + "; " + state)
	u.outside("hutch merge job")
	equal(t, u.outside("tr '\n' ' ' < a; head -1 renamed; git status --short; git log --format=%s | sort; "+allRefs+"; "+cleanFsck),
		"one 2 3 4 five 6 seven 8 nine one\n M a\n M sub/b\nMerge job from hutch\nbase\nfirst\nmine\ntheirs\nrefs/heads/main")
	u.fails("merge job", "not-found")

	u.outside("hutch undo job")
	equal(t, u.outside(files+"; "+state), before)
	u.outside("hutch merge --squash job")
	equal(t, u.outside("git log --format=%s; git show HEAD:a | tr '\n' ' '; "+allRefs), "Work from job\nmine\nbase\nfirst\none 2 3 4 five 6 7 8 nine refs/heads/main")
	u.outside("echo later >> a")
	u.fails("undo job", "conflict", "a")
}

func TestMergeThatCannotBeMadeChangesNothing(t *testing.T) {
	u := newCopyUser(t)
	u.outside("git branch busy")
	u.inCopy("committed", "echo theirs > a; touch fine; git add -A; git commit -qm theirs; touch loose")
	u.inCopy("dirty", "echo theirs > sub/b; touch fine")
	u.inCopy("added", "echo theirs > new")
	u.inCopy("deep", "mkdir docs; touch docs/page")
	u.inCopy("branch", "git switch -q busy; "+commit("x")+"git switch -q main")
	u.outside("echo mine > a; git commit -qam mine; echo mine > sub/b; echo mine > new; mkdir ~/outside; ln -s ~/outside docs; git worktree add -q ~/linked busy")
	u.fails("merge committed", "conflict", "a")
	u.fails("merge committed --squash", "conflict", "a")
	u.fails("merge dirty", "conflict", "sub/b")
	u.fails("merge added", "path-exists", "new")
	u.fails("merge deep", "path-exists", "docs/page")
	u.fails("merge branch", "already-checked-out", "refs/heads/busy")
	u.fails("merge committed --to-branch busy", "branch-exists")
	u.fails("diff nobody", "not-found")

	before := u.outside(files + "; " + state)
	u.outside("hutch merge committed --to-branch agent/pr")
	equal(t, u.outside(files+"; "+state), before)
	equal(t, u.outside(subjects+" agent/pr; git ls-tree --name-only agent/pr; ls ~/outside"), "Uncommitted work from committed\ntheirs\nfirst\na\nfine\nloose\nsub")
}

func TestOddFilesSurvive(t *testing.T) {
	u := newCopyUser(t)
	const work = `printf 'a\r\nb\r\n' > 'two words'; printf '\0\377\1' > "$(printf 'new\nline')"; echo é > café; echo x > "$(printf 'latin\351')"; echo q > '"quoted'
		echo star > '*'; echo dash > -n; git mv a renamed; chmod +x sub/b; git add -A; git commit -qm odd; printf 'c\r\n' >> crlf; rm -r dir; echo file > dir; rm link; mkdir link; touch link/x
		` + files + "; git status --short"
	u.outside("git config core.autocrlf true; git config core.safecrlf false; printf 'a\r\n' > crlf; mkdir dir; touch dir/x; ln -s a link; git add -A; git commit -qm more")
	before := u.outside(files)
	inside := u.inCopy("job", work).stdout
	contains(t, fmt.Sprint(u.diff("job").Files), "{renamed a renamed", "new\nline  added 0 0 true")
	equal(t, u.outside("hutch merge --force job; "+files+"; git status --short"), inside)
	equal(t, u.outside("hutch undo job; git status --short; "+files), before)
}

func TestDiscardAndCheckpointCanBeUndoneForAWeek(t *testing.T) {
	u := newCopyUser(t)
	u.inCopy("job", commit("one")+"touch two")
	u.inCopy("unmerged", "touch precious")
	equal(t, u.outside("hutch discard job; "+allRefs+" refs/hutch/job"), "")
	equal(t, u.outside("hutch undo job; hutch merge job; ls; "+subjects), "a\none\nsub\ntwo\none\nfirst")

	u.outside("echo dirty >> a; echo staged > staged; git add staged")
	before := u.outside(files + "; " + state)
	contains(t, u.run("git switch -qc topic; git add -A; git commit -qm all; rm -r a sub; echo x > two; touch new", "--checkpoint", "--name", "live").stderr, "hutch undo live")
	equal(t, u.outside("hutch undo live; "+files+"; "+state), before)
	equal(t, u.outside(allRefs+" refs/heads; "+subjects+" -1 refs/hutch/live/undone/heads/topic"), "refs/heads/main\nall")

	u.outside("find ~/.local/state/hutch/work -exec touch -hd '8 days ago' {} +")
	u.fails("undo job", "not-found")
	u.outside("hutch merge unmerged; test -e precious")
}
