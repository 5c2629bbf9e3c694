//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hutch/hutch/internal/plan"
	"github.com/hutch/hutch/internal/testkit"
)

func newPlanner(t *testing.T) *user {
	u := newOwner(t)
	u.write("a", "1\n2\n3\n4\n5\n6\n7\n8\n9\n")
	u.gitInit()
	return u
}

// plan runs one named p.
func (u *user) plan(text string, flags ...string) result {
	u.t.Helper()
	return u.call(append([]string{"plan", u.write("~/p.toml", text)}, flags...)...)
}

func (u *user) taskStates() string {
	u.t.Helper()
	var status plan.Status
	_ = json.Unmarshal([]byte(u.call("plan", "status", "p", "--json").stdout), &status) // it may have yet to begin
	var states []string
	for _, l := range status.Tasks {
		states = append(states, l.ID+":"+l.State)
	}
	return strings.Join(states, " ")
}

func (u *user) awaitTasks(want string) {
	u.t.Helper()
	testkit.Eventually(u.t, want, func() bool { return u.taskStates() == want })
}

func TestExamplePlans(t *testing.T) {
	u := newPlanner(t)
	wanted := map[string][2]string{
		"spawn": {"cat CHANGES.md", "- first"}, "chain": {"git show HEAD:SIZE.md", "This project has 1 files."}, "dag": {"cat INDEX", "Ada\na"},
		"batch": {"cat notes/*", "# api\n# web\n# it's $(only) text"}, "verified": {"cat NOTES.md", "# Notes"},
		"swarm": {"cat guide/install.md guide/use.md", "# Guide\n# Guide"}, "alternatives": {"cat LIST", "1\n2"},
	}
	for _, mode := range plan.Modes {
		path, err := filepath.Abs("../examples/" + mode + ".toml")
		testkit.Check(t, err)
		u.must("plan", path, "--dry-run")
		equal(t, u.states(), "")
		u.must("plan", path)
		u.must("plan", "status", "--wait", mode)
		equal(t, u.outside("git status --short")+u.states(), mode+":stopped")
		equal(t, u.outside("hutch merge "+mode+"; "+wanted[mode][0]), wanted[mode][1])
		equal(t, u.outside("hutch undo "+mode+"; hutch discard "+mode+"; "+allRefs+"; "+cleanFsck), "refs/heads/main")
	}
}

func TestThreeRealPiAgentsShareARepository(t *testing.T) {
	u := newPlanner(t)
	u.needs("Node.js 24", "node")
	u.needs("npm's @earendil-works/pi-coding-agent", "pi")
	u.setenv("ANTHROPIC_API_KEY="+realKey, "SHELL=/bin/bash", "PI_OFFLINE=1")
	edits, text := [][2]string{{"1", "one"}, {"9", "nine"}, {"1", "uno"}}, ""
	// No agent is answered until all three have asked.
	var arrivals [3]sync.Once
	var all sync.WaitGroup
	all.Add(len(edits))
	m := newModel(t)
	m.choose = func(request string) []toolCall {
		for i, edit := range edits {
			if strings.Contains(request, "write "+edit[1]) {
				arrivals[i].Do(all.Done)
				all.Wait()
				return []toolCall{
					{"edit", map[string]any{"path": "a", "edits": []any{map[string]any{"oldText": edit[0], "newText": edit[1]}}}},
					{"bash", map[string]any{"command": "git commit -qam " + edit[1]}},
				}
			}
		}
		return nil
	}
	for i, edit := range edits {
		defer arrivals[i].Do(all.Done)
		text += fmt.Sprintf("[[task]]\nid = %q\ncommand = \"pi --provider anthropic --model sonnet -p 'write %[1]s'\"\n", edit[1])
	}
	r := u.plan(text, m.Flags("api.anthropic.com")...)
	contains(t, fmt.Sprint(r.status, " ", r.stdout, r.stderr), "1 one running", "uno conflict: conflict in a; kept as p.uno", "1 conflict, 2 done")
	equal(t, fmt.Sprint(m.keys, u.must("plan", "output", "p", "nine")), "map["+realKey+":true]all done")
	equal(t, u.outside("hutch merge p; sed -n '1p;9p' a; git status --short; git log --no-merges --format=%s | sort"), "one\nnine\nfirst\nnine\none")
	contains(t, u.must("diff", "p.uno"), "+uno")
	equal(t, u.outside("hutch merge p.uno --to-branch third; git show third:a | head -1"), "uno")
}

func TestATaskHasNoMoreThanItsParent(t *testing.T) {
	u := newPlanner(t)
	u.needs("curl", "curl")
	u.setenv("ANTHROPIC_API_KEY=" + realKey)
	private := u.write("~/tools/private", "#!/bin/sh\n")
	route := "--route=api.test:80=" + testkit.ServeHTTP(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "reached") })
	split := func(id, own, subtasks string) string {
		return fmt.Sprintf("[[task]]\nid = %q\nsplit = true\n%s\nenv.SUB = %q\ncommand = 'printf %%s \"$SUB\" > \"${HUTCH_SUBTASKS:-.hutch-task/subtasks.toml}\"'\n", id, own, subtasks)
	}
	const fetch, again = "[[task]]\ncommand = 'curl -fsS http://api.test/'\n", `command = 'printf %s "$SUB" > .hutch-task/subtasks.toml'`
	r := u.plan("[limits]\ndepth = 2\n"+split("open", "", fetch)+split("shut", "policy.net = 'off'", fetch)+
		split("wider", "policy.net = 'off'", "\n"+fetch+"policy.net = 'list'")+split("many", "", strings.Repeat(fetch, 4))+
		split("poor", "tasks = 2", fetch+fetch)+split("deep", "", "[[task]]\nsplit = true\n"+again)+split("broken", "", fetch+"needs = 'other'")+
		split("path", "", fmt.Sprintf("[[task]]\ncommand = [%q]\n[[task]]\ncommand = 'pi 2>/dev/null; echo key=$ANTHROPIC_API_KEY'", private))+
		"[[task]]\nid = 'slow'\nstep = '100ms'\ncommand = 'sleep 60'\n[[task]]\nid = 'late'\nwall = '100ms'\ncommand = 'sleep 60'\n"+
		"[[task]]\nid = 'asks'\ncommand = 'curl -fsS http://other.test/'", route, "--net=ask")
	contains(t, r.stdout, "open.task1 done", "shut.task1 failed", `wider failed: subtasks.toml of wider:2: net = "list" is wider`, "many failed: subtasks.toml of many:7: there may be 3",
		"subtasks.toml of poor:3: that is over the 2 tasks that poor may have", "deep.task1 merged", "deep.task1.task1 failed", "may be split 2 deep",
		`subtasks.toml of broken:1: task1 needs "other"`, "path.task1 failed", "slow failed: it took over its step of 100ms", "late cancelled: late ran out of its 100ms", "asks failed")
	lacks(t, r.stdout, "wider.task1", "many.task1", "poor.task1", "broken.task1")
	equal(t, u.must("plan", "output", "p", "open.task1")+" "+u.must("plan", "output", "p", "path.task2")+" "+u.states(), "reached key= p:stopped")
	contains(t, u.call("plan", "--retry", "p", "--max-delegations=4").stdout, "many.task4 done")
	u.must("discard", "p")
	contains(t, u.plan(fetch+"policy.memory = '2g'", "--memory=1g").stderr, `p.toml:1: memory = "2g" is wider`)
	equal(t, u.states(), "")
}

func TestADryRunChecksLimitsAndPolicies(t *testing.T) {
	u := newPlanner(t)
	const task = "[[task]]\ncommand = 'true'\npolicy.memory = '200m'"
	equal(t, u.plan(task, "--dry-run", "--memory=300m", "-j", "1").status, 0)
	contains(t, u.plan(task, "--dry-run", "--memory=100m").stderr, `p.toml:1: memory = "200m" is wider`)
	for _, flag := range []string{"--max-running", "--max-delegations", "--max-depth", "--max-tasks", "--step", "--wall"} {
		r := u.plan(task, flag+"=0")
		equal(t, r.status, 2)
		contains(t, r.stderr, flag+" must be above 0")
	}
	contains(t, u.call("task", "-j", "0", "true").stderr, "--max-running must be above 0")
	equal(t, u.states(), "")
}

// waitFor is a script that ends once a file is in the shared folder.
func (u *user) waitFor(name string) string {
	return fmt.Sprintf("echo $HUTCH_TASK >> %s/ran; until [ -e %[1]s/%s ]; do sleep 0.02; done", u.abs("~/shared"), name)
}

func TestAPlanGoesOnWhereItWasInterrupted(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		u := newPlanner(t)
		u.write("~/shared/now", "")
		text := ""
		for _, task := range [][2]string{{"first", "now"}, {"slow", "later"}, {"quick", "now"}} {
			text += fmt.Sprintf("[[task]]\nid = %q\ncommand = 'echo $HUTCH_TASK > %[1]s; git add .; git commit -qm %[1]s; %s'\n", task[0], u.waitFor(task[1]))
		}
		running := u.command(u.hutch, "plan", u.write("~/p.toml", text), "--rw="+u.abs("~/shared"))
		testkit.Check(t, running.Start())
		u.awaitTasks("first:done slow:running quick:finished")
		testkit.Eventually(t, "slow has committed", func() bool { return strings.Contains(u.read("~/shared/ran"), "slow") })
		contains(t, u.must("diff", "p"), "+first")
		contains(t, u.rejects("plan", "--resume", "p"), "running")
		testkit.Check(t, running.Process.Signal(signal))
		_ = running.Wait()
		equal(t, u.taskStates(), "first:done slow:waiting quick:finished")
		contains(t, u.must("diff", "p.slow"), "+slow")

		u.write("~/shared/later", "")
		contains(t, u.call("plan", "--resume", u.abs("~/p.toml")).stderr, "hutch undo p.slow.1", "3 done")
		equal(t, u.outside("hutch merge p; cat first slow quick; sort ~/shared/ran | tr '\n' ' '; "+allRefs+"; hutch ls"), "first\nslow\nquick\nfirst quick slow slow refs/heads/main")
	}
}

func TestKilledPlanMergesEachTaskOnce(t *testing.T) {
	const tasks = `hutch run true; printf '[[task]]\ncommand = "echo one >> a; git commit -qam one"\n[[task]]\nneeds = "task1"\ncommand = "echo two >> a"\n' > ~/p.toml`
	atEveryStep(t, tasks, []string{"plan", "../p.toml"}, func(u *user, _ result) {
		if u.call("plan", "--resume", "p").status != 0 { // it had not been recorded
			u.outside("hutch discard p || true; hutch plan ../p.toml")
		}
		equal(t, u.outside("hutch merge p; tail -3 a; "+subjects+"; hutch ls"), "9\none\ntwo\none\nfirst")
	})
}

func TestAlternativesAreKeptUntilOneIsChosen(t *testing.T) {
	u := newPlanner(t)
	r := u.plan("[[task]]\nid = 'try'\nattempts = 2\nkeep = 'chosen'\ncommand = 'echo $HUTCH_ATTEMPT > n; cat n'\n[[task]]\nneeds = 'try'\ncommand = 'cat n $HUTCH_OUTPUTS/try > m'")
	contains(t, r.stderr, "--choose try@N")
	equal(t, u.taskStates()+" "+u.states(), "try:choose task2:waiting p:stopped p.try@1:stopped p.try@2:stopped")
	contains(t, u.rejects("plan", "p", "--choose=try@3"), "no attempt")
	u.must("run", "--copy", "--name=p.mine", "true")
	contains(t, u.outside("hutch discard p p.try@2 2>&1"), "with p.try@1, p.try@2;")
	equal(t, u.states()+" "+u.outside("hutch plan status; hutch discard p.mine; hutch undo p"), "p.mine:stopped p  waiting  1 choose, 1 waiting; its copy is discarded")
	equal(t, u.outside("hutch plan p --choose try@2 >&2; hutch merge p; cat m; hutch ls; hutch undo p.try@1; hutch diff p.try@1 | tail -1"), "2\n2\n+1")
	equal(t, u.must("plan", "status"), "p  done  2 done; its copy is merged")

	// The first that passes ends the others.
	u.must("plan", "alternatives", "--name=race", "--check=grep -x 3 won", "sh", "-c", "echo $HUTCH_ATTEMPT > won; [ $HUTCH_ATTEMPT != 1 ] || sleep 200")
	equal(t, u.outside("hutch merge race; cat won"), "3")
}

func TestPlansWaitForMemoryAndShowATree(t *testing.T) {
	u := newPlanner(t)
	u.write("~/.config/hutch/config.toml", "[pressure]\nwarning = 0\ncritical = 0\n[plans]\nwall = '2s'")
	r := u.plan("[[task]]\ncommand = 'true'")
	contains(t, r.stdout+r.stderr, "memory is at the level critical", "task1 cancelled: the plan ran out of its 2s")
	lacks(t, r.stdout, "running")
	u.outside("rm ~/.config/hutch/config.toml; hutch discard p")

	term := u.openTerminal()
	term.enter(`printf 'x\033[2J\ny\n' | hutch plan batch --name p -j 1 sh -c 'while sleep 0.1; do echo $1; done'`)
	contains(t, term.see("cpu "), "batch.1  running", `"x\x1b[2J"`, "batch.2  waiting", "p: 1 running, 1 waiting")
	u.must("stop", "p.batch.1")
	u.awaitTasks("batch:running batch.1:cancelled batch.2:running")
	u.must("stop", "p")
	term.see("hutch plan --resume p")
	equal(t, u.states(), "p:stopped")
}

func TestABatchDoesNotWaitForAnEarlierTask(t *testing.T) {
	u := newPlanner(t)
	u.write("~/shared/ran", "")
	r := u.plan(fmt.Sprintf("[[task]]\nstep = '30s'\ncommand = '%s'\n[[task]]\ninputs = ['now', 'later']\ncommand = 'echo $1; touch %s/$1'", u.waitFor("later"), u.abs("~/shared")), "--rw="+u.abs("~/shared"))
	contains(t, r.stderr, "3 done", "no copy is kept")
	equal(t, u.must("plan", "output", "p", "task2")+u.states(), "now\nlater")
}

func TestAMergedTaskLosesNothing(t *testing.T) {
	u := newPlanner(t)
	u.write(".gitignore", "build/\n")
	u.write("~/shared/ran", "")
	r := u.plan("mode = 'chain'\n[[task]]\nid = 'fix'\ncommand = 'touch one; test -e "+u.abs("~/shared/now")+"'\n[[task]]\nid = 'fix-2'\ncommand = 'mkdir build; touch build/two build/junk; git add -f build/two'\n"+
		"[[task]]\nid = 'all'\ncommand = 'git add -Af; git commit -qm all'", "--ro="+u.abs("~/shared"))
	u.write("~/shared/now", "")
	contains(t, r.stdout+u.call("plan", "--retry", "p").stdout, "fix failed", "fix-2 done", "all failed: it has committed .hutch-task")
	equal(t, u.outside("hutch merge p; ls -A one build/*"), "build/two\none")

	// An attempt that has been worked on since is not taken for what it was.
	u.call("plan", "alternatives", "--name=alt", "--keep=chosen", "-n=2", "touch", "three")
	u.outside("hutch create alt.attempt@1 -C . --copy; hutch exec alt.attempt@1 touch four; hutch stop alt.attempt@1")
	contains(t, u.call("plan", "alt", "--choose=attempt@1").stdout, "has been used since")
	contains(t, u.must("diff", "alt.attempt@1", "--stat"), "three", "four")
}

func TestDelegatedTasksHaveTheirSandboxsIgnoredFiles(t *testing.T) {
	u := newPlanner(t)
	u.write(".gitignore", "build/\nlarge/\n")
	u.outside("mkdir large; cd large; touch $(seq 600); cd ..; hutch create dev -C . --copy")
	u.in("dev", "mkdir build; echo 0 > build/out; echo added > large/added")
	contains(t, u.outside(`printf '[[task]]\ncommand = "echo %s > build/out; cp large/added %s"\n' x x y y | hutch delegate dev`), "task1: done", "task2: done")
	equal(t, u.in("dev", "cat x y build/out"), "added\nadded\n0")
}

func TestAPlanRunsOnLandlock(t *testing.T) {
	u := newPlanner(t)
	u.write(".env", "KEY=private")
	u.succeeded("plan", u.plan("mode = 'chain'\n[[task]]\ncommand = 'cat .env >> a; echo one >> a; git commit -qam one; echo said'\ncheck = 'git diff --quiet'\n"+
		"[[task]]\ncommand = 'cat $HUTCH_OUTPUTS/task1 >> a; git commit -qam two'", "--backend=landlock"))
	equal(t, u.outside("hutch merge p; tail -3 a; "+subjects+"; git status --short"), "9\none\nsaid\ntwo\none\nfirst\n?? .env")
}

func TestDelegatedWorkComesBackToItsSandbox(t *testing.T) {
	for _, mode := range []string{"live", "copy"} {
		u := newPlanner(t)
		u.setenv("ANTHROPIC_API_KEY=" + realKey)
		u.inside("echo private > ~/diary")
		c := u.mcp(nil, "--workspace="+mode)
		c.sh("sed -i s/^5$/five/ a")
		task := func(script string) arguments { return arguments{"command": script} }
		c.refused("delegate", arguments{"tasks": []arguments{task("true"), task("true"), task("true"), task("true")}}, "there may be 3")
		c.refused("delegate", arguments{"tasks": []arguments{
			task("sed -i s/^1$/one/ a; grep five a"), task("pi 2>/dev/null; echo key=$ANTHROPIC_API_KEY$(cat ~/diary) > b"), task("sed -i s/^1$/uno/ a"),
		}}, "task1: done\nfive", "task3: conflict", "now in your workspace")
		contains(t, c.sh("sed -n '1p;5p' a; cat b; echo end"), "one\nfive\nkey=\nend")
		equal(t, strings.Contains(u.read("a"), "one"), mode == "live")
		if mode == "live" {
			c.refused("delegate", arguments{"tasks": []arguments{task("mkdir -p .github/workflows; echo x > .github/workflows/ci.yml")}}, "need your approval")
			u.outside("test ! -e .github")
		}
	}
}

func TestAThrowawayTaskHasNothingAndLeavesNothing(t *testing.T) {
	u := newPiUser(t)
	contains(t, u.rejects("task", "true"), "HUTCH_TASK_SERVER")
	operator := newOwner(t)
	operator.outside("echo " + realKey + " | hutch secret set TOKEN --host api.test")
	operator.write("~/.config/hutch/config.toml", "secret = 'TOKEN'")
	d := operator.hutchd()
	contains(t, d.visitor().inside("echo $TOKEN"), "hutch")
	u.setenv("HUTCH_TASK_SERVER="+d.url, "HUTCH_TASK_TOKEN="+d.key)
	u.write("notes", "mine")

	equal(t, u.outside(`echo in | hutch task sh -c 'cat; ls -A; echo "[$TOKEN$ANTHROPIC_API_KEY]"'`), "in\n[]")
	r := u.call("task", "-j=3", "-i=0", "-i=7", "-i=$(0)", "sh", "-c", `echo "$1"; [ "$1" != 7 ] || exit 7`)
	equal(t, fmt.Sprint(r.status, " ", r.stdout), "7 0\n7\n$(0)\n")
	r = u.call("task", "head", "-c", "3000000", "/dev/zero")
	contains(t, fmt.Sprint(len(r.stdout), r.stderr), "1048576", "only the last 1 MiB")
	equal(t, u.call("task", "--timeout=100ms", "sleep", "60").status, 124)

	equal(t, u.mcp(nil).must("remote_task", arguments{"command": "cat; ls", "stdin": "sent"}), "sent")
	u.gitInit()
	u.play([]piStep{
		{"remote_task", `{"command": "ls -A; echo far"}`, `^far`},
		{"delegate", `{"tasks": [{"id": "x", "command": "echo \"made\" >> notes"}]}`, `x: done`},
		{"bash", `{"command": "cat notes"}`, `minemade`},
	})
	equal(t, operator.states()+operator.outside("ls ~/.local/state/hutch/sandboxes"), "")
}
