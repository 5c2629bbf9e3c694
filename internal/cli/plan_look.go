package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/plan"
)

func (a *app) planStatusCommand() *cobra.Command {
	command := &cobra.Command{Use: "status [NAME]", Short: "Show a plan's tasks, or list the plans", Args: cobra.MaximumNArgs(1)}
	wait := command.Flags().BoolP("wait", "w", false, "follow it to its end; the status is then 0 only if every task is done")
	asJSON := command.Flags().Bool("json", false, "print one JSON document")
	command.RunE = a.onHost(func(ctx context.Context, host keeper.Host, args []string) error {
		if len(args) == 0 {
			return listPlans(host, *asJSON)
		}
		name, view := plan.Find(host, args[0]), newPlanView(host, *asJSON)
		look := func() (plan.Status, error) { return plan.Look(host, name) }
		status, err := look()
		if err == nil && *wait {
			stop := view.follow(look)
			for ctx.Err() == nil && status.State == plan.Running && host.Store.Folder(name).IsHeld() {
				time.Sleep(100 * time.Millisecond)
			}
			stop()
			status, err = look()
		}
		if view.lists = true; err != nil {
			return err
		} else if *wait {
			a.concludePlan(view, status)
		} else {
			view.conclude(status)
		}
		return nil
	})
	return command
}

func listPlans(host keeper.Host, asJSON bool) error {
	all := []plan.Status{}
	for _, name := range plan.Names(host) {
		if status, err := plan.Look(host, name); err == nil {
			all = append(all, status)
		}
	}
	if asJSON {
		return printJSON(all)
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, status := range all {
		fmt.Fprintf(out, "%s\t%s\t%s\n", printable(status.Name), status.State, tallyWithCopy(status))
	}
	return out.Flush()
}

func (a *app) planOutputCommand() *cobra.Command {
	return &cobra.Command{
		Use: "output NAME TASK", Short: "Print what a task has printed, once it has ended", Args: cobra.ExactArgs(2),
		RunE: a.onHost(func(_ context.Context, host keeper.Host, args []string) error {
			name := plan.Find(host, args[0])
			ids, err := plan.OutputsOf(host, name, args[1])
			for _, id := range ids {
				output, log, readErr := plan.Output(host, name, id)
				_, outErr := textOnly(os.Stdout).Write(output)
				_, logErr := textOnly(os.Stderr).Write(log)
				err = cmp.Or(err, readErr, outErr, logErr)
			}
			return err
		}),
	}
}

func (a *app) planCancelCommand() *cobra.Command {
	return &cobra.Command{
		Use: "cancel NAME [TASK]", Short: "End a task and all beneath it, or every task", Args: cobra.RangeArgs(1, 2),
		RunE: a.onHost(func(ctx context.Context, host keeper.Host, args []string) error {
			return plan.Cancel(ctx, host, plan.Find(host, args[0]), cmp.Or(args[1:]...))
		}),
	}
}
