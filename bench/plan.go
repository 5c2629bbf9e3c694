package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

const (
	planFiles, fewTasks, manyTasks = 1000, 200, 2000
	loopTarget, scaleTarget        = 1.2, 12
	// trivialTask changes the file that is its input.
	trivialTask = `echo "// seen" >> "$1"`
	// worktreeLoop does what a batch does, with git alone.
	worktreeLoop = `while read -r file; do
	git worktree add -q -b task "$TREE"
	(cd "$TREE"; sh -c "$TASK" sh "$file"; git commit -qam task)
	git merge -q task
	git worktree remove "$TREE"
	git branch -qd task
done < "$INPUTS"`
	batchAndMerge = `"$HUTCH" plan batch --name tasks --max-tasks 2000 --inputs "$INPUTS" sh -c "$TASK" && "$HUTCH" merge tasks`
)

func benchPlan(ctx context.Context, l lab) error {
	timed := func(name, script string, tasks int) *series {
		return &series{name: name, once: func() (time.Duration, error) { return timeTasks(ctx, l, script, tasks) }}
	}
	loop, few, many := timed("git worktree", worktreeLoop, fewTasks), timed("200 tasks", batchAndMerge, fewTasks), timed("2,000 tasks", batchAndMerge, manyTasks)
	if err := cmp.Or(interleave([]*series{loop, few}, 3, 0, 1), interleave([]*series{many}, 1, 0, 1)); err != nil {
		return err
	}
	all := []*series{loop, few, many}
	return errors.Join(report(all, loop, few, loopTarget), report(all, few, many, scaleTarget))
}

// timeTasks takes a new repository, and fails unless each task's line has arrived in it.
func timeTasks(ctx context.Context, l lab, script string, tasks int) (time.Duration, error) {
	p, err := l.newProject(ctx)
	if err != nil {
		return 0, err
	}
	inputs := p.output + ".inputs"
	p.env = append(p.env, "HUTCH="+l.program("hutch"), "TASK="+trivialTask, "INPUTS="+inputs, "TREE="+p.output+".tree",
		"GIT_AUTHOR_NAME=Bench", "GIT_AUTHOR_EMAIL=bench@example.test", "GIT_COMMITTER_NAME=Bench", "GIT_COMMITTER_EMAIL=bench@example.test")
	if err := p.fill(ctx, planFiles); err != nil {
		return 0, err
	}
	// The first run asks the package managers for their registries.
	if _, err := p.time(ctx, []string{"sh", "-ec", fmt.Sprintf(`"$HUTCH" run true; (git ls-files '*.ts'; git ls-files '*.ts') | head -%d > "$INPUTS"`, tasks)}); err != nil {
		return 0, err
	}
	took, err := p.time(ctx, []string{"sh", "-ec", script})
	if err == nil {
		_, err = p.time(ctx, []string{"git", "grep", "-h", "// seen"})
	}
	if found, _ := os.ReadFile(p.output); err == nil && strings.Count(string(found), "\n") != tasks {
		err = fmt.Errorf("%d of %d tasks' lines have arrived", strings.Count(string(found), "\n"), tasks)
	}
	return took, err
}
