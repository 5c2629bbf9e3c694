//go:build linux

package e2e

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/plan"
	"github.com/hutch/hutch/internal/testkit"
)

// drawnTask writes a file of its own, which lists those that it sees, and then meets its fate.
type drawnTask struct {
	id, parent, kind, fate string
	needs                  []string
	subtasks               []*drawnTask
}

// drawTasks lets a task need only earlier ones, and then shuffles them.
func drawTasks(random *rand.Rand, parent *drawnTask, count int, all map[string]*drawnTask) (tasks []*drawnTask) {
	for i := range count {
		d := &drawnTask{id: fmt.Sprint("t", i), kind: fmt.Sprint("k", random.IntN(2))}
		if parent != nil {
			d.id, d.parent, d.kind = parent.id+"."+d.id, parent.id, parent.kind
		}
		d.fate = []string{"pass", "pass", "pass", "commit", "commit", "commit", "fail", "clash", "clash", "hang"}[random.IntN(10)]
		for _, earlier := range tasks {
			if random.IntN(2*count) == 0 {
				d.needs = append(d.needs, earlier.id)
			}
		}
		if all[d.id] = d; strings.Count(d.id, ".") < 2 && random.IntN(3) == 0 {
			d.subtasks = drawTasks(random, d, 1+random.IntN(3), all)
		}
		tasks = append(tasks, d)
	}
	random.Shuffle(len(tasks), func(i, j int) { tasks[i], tasks[j] = tasks[j], tasks[i] })
	return tasks
}

func (u *user) spellTasks(random *rand.Rand, tasks []*drawnTask) (text string) {
	short := func(id string) string { return id[strings.LastIndexByte(id, '.')+1:] }
	for _, d := range tasks {
		script := fmt.Sprintf(`ls > "file-$HUTCH_TASK"; echo "+ %s $HUTCH_TASK" >> %s; sleep 0.0%d; `, d.kind, u.abs("~/shared/log"), random.IntN(10))
		if d.subtasks != nil {
			script += fmt.Sprintf(`cp %s "$HUTCH_SUBTASKS"; `, u.write("~/shared/"+d.id, u.spellTasks(random, d.subtasks)))
		}
		script += fmt.Sprintf(`echo "- %s $HUTCH_TASK" >> %s; `, d.kind, u.abs("~/shared/log")) + map[string]string{
			"pass": "", "commit": `git add "file-$HUTCH_TASK"; git commit -qm "$HUTCH_TASK"`, "fail": "false", "clash": `echo "$HUTCH_TASK" > a`, "hang": "sleep 200",
		}[d.fate]
		var needs []string
		for _, id := range d.needs {
			needs = append(needs, fmt.Sprintf("%q", short(id)))
		}
		if text += fmt.Sprintf("[[task]]\nid = %q\nsplit = true\nneeds = [%s]\ncommand = %q\n", short(d.id), strings.Join(needs, ", "), script); d.parent == "" {
			text += fmt.Sprintf("kind = %q\n", d.kind)
		}
	}
	return text
}

// mergeOrder is the order that the manual gives, for tasks that have come to these states.
func mergeOrder(top []*drawnTask, all map[string]*drawnTask, state map[string]string) (order []string) {
	settled, queued, queue := map[string]bool{}, map[string]bool{}, []*drawnTask(nil)
	var complete func(id string) bool
	complete = func(id string) bool {
		return settled[id] && state[id] == plan.Done && !slices.ContainsFunc(all[id].subtasks, func(d *drawnTask) bool { return !complete(d.id) })
	}
	release := func(tasks []*drawnTask) {
		for _, d := range tasks {
			if !queued[d.id] && !slices.ContainsFunc(d.needs, func(id string) bool { return !complete(id) }) {
				queued[d.id], queue = true, append(queue, d)
			}
		}
	}
	for release(top); len(queue) > 0; {
		d := queue[0]
		if queue, settled[d.id] = queue[1:], true; state[d.id] == plan.Done || state[d.id] == plan.Merged {
			order = append(order, d.id)
			release(d.subtasks)
		}
		for ; d.parent != ""; d = all[d.parent] {
			release(all[d.parent].subtasks)
		}
		release(top)
	}
	return order
}

func TestRandomPlansKeepTheirOrderTheirCapsAndAllWork(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(5) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			for _, state := range checkRandomPlan(t, rand.New(rand.NewPCG(seed, 1))) {
				seen[state] = true
			}
		})
	}
	equal(t, fmt.Sprint(seen), "map[cancelled:true conflict:true done:true failed:true merged:true skipped:true]")
}

func checkRandomPlan(t *testing.T, random *rand.Rand) (state map[string]string) {
	u, all, most := newPlanner(t), map[string]*drawnTask{}, 1+random.IntN(3)
	top := drawTasks(random, nil, 8, all)
	u.write("~/shared/log", "")
	running := u.command(u.hutch, "plan", u.write("~/p.toml", u.spellTasks(random, top)), "--json", "--rw="+u.abs("~/shared"), fmt.Sprint("--max-running=", most))
	stdout, err := running.StdoutPipe()
	testkit.Check(t, err)
	testkit.Check(t, running.Start())
	var merged, cancelled []string
	state, copies := map[string]string{}, map[string][]string{}
	lines := bufio.NewScanner(stdout)
	for lines.Buffer(nil, 1<<20); lines.Scan(); {
		var l plan.Line
		if testkit.Check(t, json.Unmarshal(lines.Bytes(), &l)); l.ID == "" {
			continue
		}
		if state[l.ID], copies[l.ID] = l.State, l.Copies; (l.State == plan.Merged || l.State == plan.Done) && !slices.Contains(merged, l.ID) {
			merged = append(merged, l.ID)
		}
		// One that hangs is cancelled, by itself or through its parent.
		if d := all[l.ID]; l.State == plan.Running && d.fate == "hang" {
			target := []string{d.id, cmp.Or(d.parent, d.id)}[random.IntN(2)]
			testkit.Eventually(t, "it hangs", func() bool {
				return strings.Contains(u.read("~/shared/log"), "- "+d.kind+" "+d.id+"\n") || slices.ContainsFunc(cancelled, func(id string) bool { return strings.HasPrefix(d.id, id+".") })
			})
			cancelled = append(cancelled, target)
			u.call("plan", "cancel", "p", target) // it may have ended with its parent
		}
	}
	_ = running.Wait()

	equal(t, fmt.Sprint(merged), fmt.Sprint(mergeOrder(top, all, state)))
	ran, live := map[string]bool{}, map[string]int{}
	for line := range strings.Lines(u.read("~/shared/log")) {
		words := strings.Fields(line)
		if ran[words[2]] = true; words[0] == "-" {
			live[words[1]]--
		} else if state[words[2]] == plan.Cancelled && !strings.Contains(u.read("~/shared/log"), "-"+line[1:]) {
			continue // it never said that it had ended
		} else if live[words[1]]++; live[words[1]] > most {
			t.Errorf("over %d ran at once:\n%s", most, u.read("~/shared/log"))
		}
	}
	u.must("merge", "p")
	waiting := []string{}
	for id, d := range all {
		_, absent := os.Stat(u.abs("file-" + id))
		equal(t, absent == nil, slices.Contains(merged, id))
		switch beneath := slices.ContainsFunc(cancelled, func(above string) bool { return strings.HasPrefix(id+".", above+".") }); {
		case absent == nil:
			for _, needed := range slices.DeleteFunc(append([]string{d.parent}, d.needs...), func(id string) bool { return id == "" }) {
				contains(t, u.read("file-"+id), "file-"+needed+"\n")
			}
			equal(t, d.fate == "fail" || d.fate == "hang", false)
			equal(t, slices.Contains(strings.Fields(u.outside(subjects)), id), d.fate == "commit")
		case ran[id]:
			contains(t, u.must("diff", "p."+id, "--stat"), "file-"+id)
			equal(t, state[id] == plan.Cancelled, beneath && state[id] != plan.Failed && state[id] != plan.Conflict)
		case !beneath:
			equal(t, state[id] == plan.Skipped || state[id] == "" && !slices.Contains(merged, d.parent), true)
		}
		for _, name := range copies[id] {
			waiting = append(waiting, name+":stopped")
		}
	}
	slices.SortFunc(waiting, func(a, b string) int {
		return strings.Compare(strings.TrimSuffix(a, ":stopped"), strings.TrimSuffix(b, ":stopped"))
	})
	equal(t, u.states(), strings.Join(waiting, " "))
	equal(t, u.outside(cleanFsck+"; ls ~/.local/state/hutch/work/active"), "")
	return state
}
