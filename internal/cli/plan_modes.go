package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/plan"
)

// addCheckFlags returns what fills in a task.
func addCheckFlags(command *cobra.Command) func(*plan.Task) {
	check := command.Flags().String("check", "", "merge only what passes this `SCRIPT`, in a fresh sandbox")
	retries := command.Flags().Int("retries", 0, "after a failed check, try `N` more times, with its output in $HUTCH_FEEDBACK")
	return func(t *plan.Task) { t.Check, t.Retries = plan.Command{Script: *check}, *retries }
}

func (a *app) batchCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "batch [FLAGS] [--] COMMAND...", DisableFlagsInUseLine: true, Short: "Run one command for each line of stdin", Args: cobra.MinimumNArgs(1),
		Long:    "Run one command for each input. That takes the place of an argument {}, or else comes last. It is also $HUTCH_INPUT.",
		Example: "  git ls-files -z '*.go' | hutch plan batch -0 gofmt -w {}\n  hutch plan batch --agent claude -i api -i web -- sh -c 'claude --dangerously-skip-permissions -p \"update the docs of $1\"'",
	}
	readInputs, fillCheck, f := addInputFlags(command), addCheckFlags(command), addPlanFlags(command)
	command.RunE = a.onHost(func(ctx context.Context, host keeper.Host, args []string) (err error) {
		t := plan.Task{ID: "batch", Command: plan.Command{Args: args}}
		if t.Inputs, err = readInputs("-"); err != nil {
			return err
		}
		fillCheck(&t)
		return a.beginPlan(ctx, host, plan.Plan{Name: t.ID, Tasks: []plan.Task{t}}, f)
	})
	return command
}

func (a *app) alternativesCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "alternatives [FLAGS] [--] COMMAND...", DisableFlagsInUseLine: true, Short: "Try one command several times, and keep one attempt", Args: cobra.MinimumNArgs(1),
		Example: "  hutch plan alternatives --check 'npm test' claude --dangerously-skip-permissions -p 'fix the login bug'\n  hutch plan alternatives -n 5 --score ./speed.sh pi -p 'make parse() faster'",
	}
	t := plan.Task{ID: "attempt"}
	command.Flags().IntVarP(&t.Attempts, "attempts", "n", plan.UsualAttempts, "make `N` attempts")
	command.Flags().StringVar(&t.Keep, "keep", "", "`WHICH` to keep: the first that passes (default), the best by --score, or the one that is chosen by you")
	command.Flags().StringVar(&t.Score.Script, "score", "", "keep the attempt for which this `SCRIPT` prints the highest number")
	fillCheck, f := addCheckFlags(command), addPlanFlags(command)
	command.RunE = a.onHost(func(ctx context.Context, host keeper.Host, args []string) error {
		t.Command.Args = args
		fillCheck(&t)
		return a.beginPlan(ctx, host, plan.Plan{Name: "alternatives", Tasks: []plan.Task{t}}, f)
	})
	return command
}
