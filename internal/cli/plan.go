package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/plan"
	"github.com/hutch/hutch/internal/policy"
)

// planFlags are those of every way to begin a plan.
type planFlags struct {
	policy                 hutch.Policy
	limits                 plan.Limits
	name                   string
	asJSON, dryRun, detach bool
}

func addPlanFlags(command *cobra.Command) *planFlags {
	f, flags, usual := &planFlags{}, command.Flags(), plan.DefaultLimits
	flags.StringVar(&f.name, "name", "", "the `NAME` of the plan, and of its copy")
	flags.BoolVar(&f.dryRun, "dry-run", false, "check the tasks and their policies, print the graph, and run nothing")
	flags.BoolVarP(&f.detach, "detach", "d", false, "run it in the background, and print its name")
	flags.BoolVar(&f.asJSON, "json", false, "print each change of a task, and then the plan, as one JSON object a line")
	flags.IntVarP(&f.limits.Running, "max-running", "j", 0, fmt.Sprintf("run `N` tasks of each kind at once (default %d)", usual.Running))
	flags.IntVar(&f.limits.Delegations, "max-delegations", 0, fmt.Sprintf("let a task split into `N` (default %d)", usual.Delegations))
	flags.IntVar(&f.limits.Depth, "max-depth", 0, fmt.Sprintf("let sub-tasks go `N` deep (default %d)", usual.Depth))
	flags.IntVar(&f.limits.Tasks, "max-tasks", 0, fmt.Sprintf("allow `N` tasks in all (default %d)", usual.Tasks))
	flags.DurationVar(&f.limits.Step, "step", 0, fmt.Sprintf("end each command after a `TIME` (default %v)", usual.Step))
	flags.DurationVar(&f.limits.Wall, "wall", 0, fmt.Sprintf("cancel what is left after a `TIME` (default %v)", usual.Wall))
	refuseZero(command, "max-running", "max-delegations", "max-depth", "max-tasks", "step", "wall")
	addPolicyFlags(command, &f.policy)
	for _, name := range []string{"workspace", "copy", "checkpoint", "publish", "timeout"} {
		_ = flags.MarkHidden(name)
	}
	flags.Lookup("pids").Usage = "limit each task's processes and threads to `N` (default 512)"
	return f
}

// refuseZero is for the flags of plan.Limits, where a zero would pass for one that is not given.
func refuseZero(command *cobra.Command, names ...string) {
	command.Args = cobra.MatchAll(command.Args, func(*cobra.Command, []string) error {
		for _, name := range names {
			if f := command.Flags().Lookup(name); f.Changed && slices.Contains([]string{"0", "0s"}, f.Value.String()) {
				return fmt.Errorf("--%s must be above 0", name)
			}
		}
		return nil
	})
}

func (a *app) onHost(do func(ctx context.Context, host keeper.Host, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if a.usesServer() {
			return hint.Wrap(errors.New("a plan runs on this machine, and HUTCH_SERVER names another"), "add --local, or use `hutch task`")
		}
		host, err := a.host()
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		// A reader that has left must not cut the keeping of work short.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		return do(ctx, host, args)
	}
}

// usualLimits are config.toml's, over the defaults.
func usualLimits(host keeper.Host) (plan.Limits, error) {
	settings, err := config.Load(host.ConfigFile())
	l := settings.Plans
	return plan.Limits{Delegations: l.Delegations, Running: l.Running, Depth: l.Depth, Tasks: l.Tasks, Step: l.Step.Duration, Wall: l.Wall.Duration}.Over(plan.DefaultLimits), err
}

func (a *app) planCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "plan FILE", Short: "Run many tasks, each in its own copy, and merge their work", Args: cobra.ExactArgs(1),
		Long: "Run the tasks of a TOML file, each in a sandbox on its own copy. Their work is merged, in a fixed order, into the\n" +
			"plan's copy, for `hutch diff` and `hutch merge`. The status is 0 only if every task is done.",
		Example: `  hutch plan refactor.toml
  hutch plan --resume refactor.toml
  git ls-files -z '*.py' | hutch plan batch -0 --agent claude sh -c 'claude --dangerously-skip-permissions -p "add types to $1"'
  hutch plan alternatives -n 3 --check 'npm test' -- claude --dangerously-skip-permissions -p 'fix the login bug'`,
	}
	flags := command.Flags()
	resume := flags.Bool("resume", false, "go on with the plan that has this name, or was last read from this file")
	retry := flags.Bool("retry", false, "resume, and also run the tasks that did not succeed again")
	chosen := flags.StringArray("choose", nil, "resume, and keep the attempt `ID@N`")
	f := addPlanFlags(command)
	flags.SetInterspersed(true)
	command.ValidArgsFunction = cobra.FixedCompletions([]string{"toml"}, cobra.ShellCompDirectiveFilterFileExt)
	command.RunE = a.onHost(func(ctx context.Context, host keeper.Host, args []string) error {
		if !*resume && !*retry && len(*chosen) == 0 {
			p, err := plan.Read(args[0])
			if err != nil {
				return err
			}
			return a.beginPlan(ctx, host, p, f)
		}
		if f.dryRun || f.name != "" || len(policy.Policy(f.policy).Differences(policy.Policy{})) > 0 {
			return hint.Wrap(errors.New("a plan keeps the name and the policy that it began with"), "drop those; hutch.toml and `hutch allow --always` still count")
		}
		view := newPlanView(host, f.asJSON)
		e, err := plan.Resume(ctx, host, plan.Find(host, args[0]), f.limits, view.say)
		if err != nil {
			return err
		}
		if *retry {
			err = e.Retry()
		}
		for _, attempt := range *chosen {
			err = cmp.Or(err, e.Choose(attempt))
		}
		if err != nil {
			_, _ = e.Close()
			return err
		}
		return a.runPlan(ctx, e, view, f.detach)
	})
	command.AddCommand(a.batchCommand(), a.alternativesCommand(), a.planStatusCommand(), a.planOutputCommand(), a.planCancelCommand())
	return command
}

func (a *app) beginPlan(ctx context.Context, host keeper.Host, p plan.Plan, f *planFlags) error {
	usual, err := usualLimits(host)
	f.limits.Step, f.policy.Timeout = cmp.Or(f.limits.Step, f.policy.Timeout), 0
	p.Limits = f.limits.Over(p.Limits).Over(usual)
	if err = cmp.Or(err, p.Check()); err != nil {
		return err
	}
	mandate, err := keeper.NewMandate(host, policy.Policy(f.policy))
	if err != nil {
		return err
	}
	if f.dryRun {
		if err := p.CheckPolicies(ctx, host, mandate); err != nil {
			return err
		}
		return printGraph(plan.Describe(p), p.Limits, f.asJSON)
	}
	view := newPlanView(host, f.asJSON)
	e, err := plan.Create(ctx, host, mandate, p, f.name, view.say)
	if err != nil {
		return err
	}
	return a.runPlan(ctx, e, view, f.detach || p.Background)
}

func (a *app) runPlan(ctx context.Context, e *plan.Engine, view *planView, detach bool) error {
	if detach {
		if _, err := e.Close(); err != nil {
			return err
		} else if err := plan.Detach(view.host, e.Name); err != nil {
			return err
		}
		say("it runs in the background; `hutch plan status --wait " + hint.ShellWord(e.Name) + "` follows it")
		if view.asJSON {
			return printLine(map[string]string{"name": e.Name, "state": plan.Running})
		}
		_, err := fmt.Println(e.Name)
		return err
	}
	e.Changed = view.changed
	stop := view.follow(func() (plan.Status, error) { return e.Status(), nil })
	runErr := e.Run(ctx, func() {})
	stop()
	status, err := e.Close()
	if a.concludePlan(view, status); ctx.Err() != nil {
		a.status = 128 + int(syscall.SIGINT)
	}
	return cmp.Or(runErr, err)
}

func (a *app) concludePlan(view *planView, status plan.Status) {
	if view.conclude(status); status.State != plan.Done {
		a.status = statusError
	}
}
