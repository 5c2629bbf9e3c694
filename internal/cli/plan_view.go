package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"golang.org/x/term"

	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/plan"
	"github.com/hutch/hutch/internal/pulse"
	"github.com/hutch/hutch/internal/work"
)

const taskBars = 12

// planView shows a plan: as a tree that is drawn again and again, or as a line for each change.
type planView struct {
	host           keeper.Host
	asJSON, redraw bool
	// lists means that the end shows every task.
	lists bool

	mu sync.Mutex
	// drawn counts the lines that the next drawing replaces.
	drawn int
}

func newPlanView(host keeper.Host, asJSON bool) *planView {
	return &planView{host: host, asJSON: asJSON, redraw: !asJSON && console.IsTerminal(os.Stdout) && os.Getenv("TERM") != "dumb"}
}

func printLine(v any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

// draw replaces the last drawing. Lines do not wrap, or they could not be counted.
func (v *planView) draw(lines []string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.drawn+len(lines) == 0 {
		return
	}
	text := strings.Repeat("\x1b[A", v.drawn) + "\r\x1b[?7l"
	for _, line := range lines {
		text += "\x1b[K" + line + "\n"
	}
	fmt.Print(text + "\x1b[J\x1b[?7h")
	v.drawn = len(lines)
}

func (v *planView) say(notice string) {
	v.draw(nil)
	say(notice)
}

func (v *planView) changed(l plan.Line) {
	switch {
	case v.asJSON:
		_ = printLine(l)
	case !v.redraw && l.State != plan.Finished:
		fmt.Println(strings.TrimSuffix(l.ID+" "+l.State+": "+remark(l), ": "))
	}
}

// follow draws until the result is called.
func (v *planView) follow(look func() (plan.Status, error)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for tick := time.Tick(500 * time.Millisecond); v.redraw && ctx.Err() == nil; {
			if status, err := look(); err == nil {
				_, rows, _ := term.GetSize(int(os.Stdout.Fd()))
				v.draw(append(tree(mostNotable(status.Tasks, max(rows-3, 1)), v.pulseOf), printable(status.Name)+": "+cmp.Or(status.Held, tally(status))))
			}
			select {
			case <-ctx.Done():
			case <-tick:
			}
		}
	})
	return func() {
		cancel()
		drawing.Wait()
		v.draw(nil)
	}
}

func (v *planView) pulseOf(l plan.Line) string {
	var status control.Status
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	if len(l.Sandboxes) == 0 || control.Ask(ctx, v.host.Store.Folder(l.Sandboxes[0]), control.Request{Op: control.OpStatus, Points: taskBars}, nil, &status) != nil {
		return ""
	}
	var cpu, output []float64
	for _, point := range status.History {
		cpu, output = append(cpu, point.CPU), append(output, float64(point.Output))
	}
	return fmt.Sprintf("cpu %-*s out %-*s", taskBars, pulse.Bars(cpu, 1), taskBars, pulse.Bars(output, 1000))
}

// mostNotable keeps the order, and drops first what is done, and then what waits.
func mostNotable(lines []plan.Line, most int) []plan.Line {
	for _, states := range [][]string{{plan.Done}, {plan.Waiting, plan.Skipped}, {plan.Finished, plan.Cancelled, plan.Failed, plan.Conflict}} {
		extra := len(lines) - most
		if states[0] == plan.Waiting {
			slices.Reverse(lines) // those that start next stay
		}
		lines = slices.DeleteFunc(lines, func(l plan.Line) bool {
			drops := extra > 0 && !l.Group && slices.Contains(states, l.State)
			if drops {
				extra--
			}
			return drops
		})
		if states[0] == plan.Waiting {
			slices.Reverse(lines)
		}
	}
	return lines[:min(len(lines), most)]
}

func indented(l plan.Line) string {
	return strings.Repeat("  ", strings.Count(l.ID, ".")) + l.ID
}

func tree(lines []plan.Line, pulseOf func(plan.Line) string) []string {
	var text strings.Builder
	out := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, l := range lines {
		var took string
		if end := l.Changed; !l.Began.IsZero() {
			if l.State == plan.Running || l.State == plan.Checking {
				end = time.Now()
			}
			took = end.Sub(l.Began).Round(time.Second).String()
		}
		fmt.Fprintf(out, "%s\t%s\t%s\t%s\n", indented(l), l.State, took, strings.TrimSpace(pulseOf(l)+" "+remark(l)))
	}
	_ = out.Flush()
	rows := strings.Split(text.String(), "\n")[:len(lines)]
	// Only now, since colours would upset the widths.
	colours := map[string]string{plan.Done: green, plan.Running: cyan, plan.Checking: cyan, plan.Choose: yellow, plan.Failed: red, plan.Conflict: red}
	for i, l := range lines {
		if rows[i] = strings.TrimRight(rows[i], " "); colours[l.State] != "" {
			rows[i] = indented(l) + strings.Replace(rows[i][len(indented(l)):], l.State, paint(os.Stdout, colours[l.State], l.State), 1)
		}
	}
	return rows
}

func remark(l plan.Line) string {
	var parts []string
	if l.Input != nil {
		parts = append(parts, fmt.Sprintf("%.60q", *l.Input))
	}
	if l.Try > 1 {
		parts = append(parts, fmt.Sprint("try ", l.Try))
	}
	if l.Why != "" {
		parts = append(parts, fmt.Sprintf("%.500s", l.Why))
	}
	if len(l.Copies) > 0 && l.State != plan.Finished {
		parts = append(parts, "kept as "+hint.List(l.Copies))
	}
	return printable(strings.Join(parts, "; "))
}

func tally(status plan.Status) string {
	counts, order := map[string]int{}, []string(nil)
	for _, l := range status.Tasks {
		if l.Group {
			continue
		} else if counts[l.State]++; counts[l.State] == 1 {
			order = append(order, l.State)
		}
	}
	slices.Sort(order)
	for i, state := range order {
		order[i] = fmt.Sprint(counts[state], " ", state)
	}
	return strings.Join(order, ", ")
}

func tallyWithCopy(status plan.Status) string {
	if status.Copy == "" {
		return tally(status)
	}
	return tally(status) + "; its copy is " + status.Copy
}

// conclude says what has come of a plan, and what to do next.
func (v *planView) conclude(status plan.Status) {
	const mostShown = 40
	switch lines := slices.Clone(status.Tasks); {
	case v.asJSON:
		_ = printLine(status)
		return
	case v.lists:
		fmt.Println(strings.Join(tree(lines, v.pulseOf), "\n"))
	case v.redraw:
		fmt.Println(strings.Join(tree(mostNotable(lines, mostShown), v.pulseOf), "\n"))
	}
	name := hint.ShellWord(status.Name)
	if say(status.Name + ": " + tallyWithCopy(status)); status.State == plan.Running || !work.IsWaiting(v.host.Machine(context.Background()), status.Name) {
		return
	}
	first := func(states ...string) *plan.Line {
		if i := slices.IndexFunc(status.Tasks, func(l plan.Line) bool { return !l.Group && slices.Contains(states, l.State) }); i >= 0 {
			return &status.Tasks[i]
		}
		return nil
	}
	if l := first(plan.Conflict); l != nil && len(l.Copies) > 0 {
		sayHint(fmt.Sprintf("`hutch diff %s` shows a task's work; `hutch plan --retry %s` runs it again, on the merged work", hint.ShellWord(l.Copies[0]), name))
	}
	if l := first(plan.Failed); l != nil {
		sayHint(fmt.Sprintf("`hutch plan output %s %s` shows what it printed; `hutch plan --retry %[1]s` runs it again", name, l.ID))
	}
	if l := first(plan.Choose); l != nil {
		sayHint(fmt.Sprintf("see `hutch diff %s` and the others, then `hutch plan %s --choose %s@N`", hint.ShellWord(l.Copies[0]), name, l.ID))
	} else if status.State == plan.Waiting {
		sayHint("`hutch plan --resume " + name + "` goes on")
	}
	if first(plan.Merged, plan.Done) == nil {
		say(fmt.Sprintf("no task's work is in its copy; `hutch discard %s` drops the plan", name))
		return
	}
	say(fmt.Sprintf("see `hutch diff %s`, then `hutch merge %[1]s` or `hutch discard %[1]s`", name))
}

func printGraph(status plan.Status, limits plan.Limits, asJSON bool) error {
	if asJSON {
		return printLine(status)
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, l := range status.Tasks {
		t, parts := l.Task, []string{fmt.Sprintf("%.200s", strings.TrimSpace(l.Command))}
		for _, part := range []struct {
			has  bool
			text string
		}{
			{len(l.Needs) > 0, "needs " + strings.Join(l.Needs, ", ")}, {t.Attempts > 1, fmt.Sprint(t.Attempts, " attempts")},
			{t.Check.String() != "", fmt.Sprintf("check: %.100s, with %d retries", t.Check, t.Retries)}, {t.Score.String() != "", fmt.Sprintf("score: %.100s", t.Score)}, {t.Split, "may split"},
		} {
			if part.has {
				parts = append(parts, "["+part.text+"]")
			}
		}
		if l.Input != nil {
			parts = []string{fmt.Sprintf("%.200q", *l.Input)}
		}
		fmt.Fprintf(out, "%s\t%s\n", indented(l), printable(strings.Join(parts, " ")))
	}
	defer say(fmt.Sprintf("at most %d running of each kind, %d sub-tasks each, %d deep, %d tasks, %v a step and %v in all", limits.Running, limits.Delegations, limits.Depth, limits.Tasks, limits.Step, limits.Wall))
	return out.Flush()
}
