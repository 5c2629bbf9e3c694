package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/plan"
)

func (a *app) delegateCommand() *cobra.Command {
	const maxTasks = 256 << 10
	return &cobra.Command{
		Use: "delegate NAME", Short: "Run the [[task]]s on stdin for a lasting sandbox, and give it their work", Args: cobra.ExactArgs(1),
		Long: "Run tasks side by side, under a lasting sandbox's policy and on copies of its workspace, and give it their work.\n" +
			"This is the delegate tool of `hutch mcp` and of the Pi extension.",
		Example: `  printf '[[task]]\ncommand = "make lint"\n' | hutch delegate dev`,
		RunE: a.onHost(func(ctx context.Context, host keeper.Host, args []string) error {
			if err := a.refuseLogin("delegating"); err != nil {
				return err
			}
			limits, limitsErr := usualLimits(host)
			data, err := io.ReadAll(io.LimitReader(os.Stdin, maxTasks+1))
			if err = cmp.Or(err, limitsErr); err != nil {
				return err
			}
			tasks, err := plan.ParseSubtasks("tasks", data[:min(len(data), maxTasks)], limits.Delegations)
			if len(data) > maxTasks || err == nil && len(tasks) == 0 {
				err = hint.Wrap(fmt.Errorf("the tasks are none, or over %d KiB", maxTasks>>10), "give one or more, and keep long text in a file")
			}
			if err != nil {
				return err
			}
			report, succeeded, err := plan.Delegate(ctx, lasting.Sandbox{Host: host, Name: args[0], Notify: say}, tasks, limits)
			if _, _ = io.WriteString(textOnly(os.Stdout), report); !succeeded {
				a.status = statusError
			}
			return err
		}),
	}
}
