//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// randomWork is a script of edits and git commands. Those that do not apply fail alike on both sides.
func randomWork(random *rand.Rand) string {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	path := func() string { return pick("a", "sub/b", "sub", "'c d'", "é", "x/y/z", "x", "x/y") }
	branch := func() string { return pick("topic", "fix/one", "other") }
	var steps []string
	for i := range 25 {
		p := path()
		steps = append(steps, pick(
			fmt.Sprintf("echo line %d >> %s", i, p), fmt.Sprintf("mkdir -p $(dirname %s); echo new %d > %[1]s", p, i),
			fmt.Sprintf(`printf '\0\r\n%d' > %s`, i, p), "rm -r "+p, "mv "+p+" "+path(), "test -f "+p+" && chmod +x "+p, "ln -s nowhere "+p,
			"git add "+p, "git add -A", "git rm -rq --cached "+p, fmt.Sprintf("git commit -m c%d", i), fmt.Sprintf("git add -A; git commit -m all%d", i),
			fmt.Sprintf("git commit -am tracked%d", i), "git switch -c "+branch(), "git switch "+pick(branch(), "main"), "git branch -D "+branch(),
			"git merge --no-edit "+branch()+" || git merge --abort", "git rebase main || git rebase --abort", fmt.Sprintf("git tag t%d", i),
			fmt.Sprintf("git rev-parse HEAD~ && git commit --amend -m amended%d", i), "git rev-parse HEAD~ && git reset --soft HEAD~",
			"git stash && git stash pop", "git checkout -- .",
		))
	}
	// Fixed dates make both sides' commits the same objects.
	return "set +e; export GIT_AUTHOR_DATE='2020-01-01T00:00:00Z' GIT_COMMITTER_DATE='2020-01-01T00:00:00Z'; {\n" +
		strings.Join(steps, "\n") + "\n} >/dev/null 2>&1; true"
}

func TestWorkThroughHutchEqualsWorkDoneDirectly(t *testing.T) {
	const outcome = files + "; git for-each-ref refs/heads refs/tags; git symbolic-ref HEAD; git ls-files --stage; git status --short; " + cleanFsck
	for seed := range uint64(testkit.Rounds(5, 24)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			u := newCopyUser(t)
			work := randomWork(rand.New(rand.NewPCG(seed, 0)))
			u.outside("echo dirty >> a; touch untracked; cp -a . ~/direct; cp -a . ~/live")
			want := u.outside("cd ~/direct; " + work + "; " + outcome)
			before := u.outside(outcome)

			u.inCopy("job", work)
			equal(t, u.outside(outcome), before)
			equal(t, u.outside("hutch merge --force job; "+outcome), want)
			equal(t, u.outside("hutch undo job; "+outcome), before)

			u.project = u.abs("~/live")
			u.inside(work)
			if equal(t, u.outside(outcome), want); t.Failed() {
				t.Log(work)
			}
		})
	}
}
