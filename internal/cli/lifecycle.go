package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

func (a *app) createCommand() *cobra.Command {
	var policy hutch.Policy
	var options hutch.CreateOptions
	command := &cobra.Command{
		Use: "create NAME", Short: "Make a lasting sandbox", Args: cobra.ExactArgs(1),
		Long: "Make a sandbox that keeps its files, and start it. It sleeps when idle, and wakes when used.\n" +
			"Without -C it has no project, but an empty /workspace of its own.",
		Example: `  hutch create dev -C . --agent claude -p 3000
  hutch create chat-42 --if-missing --ro ~/skills:/skills --memory 1g`,
		RunE: a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
			return client.Create(ctx, args[0], policy, options)
		}),
	}
	command.Flags().BoolVar(&options.IfMissing, "if-missing", false, "do nothing if it exists")
	command.Flags().StringVar(&options.Seed, "seed", "", "copy the secrets of a `SCOPE` like shared:team into its own")
	addLastingFlags(command, &policy)
	command.ValidArgsFunction = cobra.NoFileCompletions
	return command
}

func (a *app) setCommand() *cobra.Command {
	var change hutch.Policy
	var options hutch.SetOptions
	var force bool
	command := &cobra.Command{
		Use: "set NAME", Short: "Change a lasting sandbox", Args: cobra.ExactArgs(1),
		Long: "Change a sandbox's policy. Lists add up; --reset empties one. Limits, times, ports, variables, hosts\n" +
			"and secrets change live. Anything else starts the sandbox anew. Going from a copy to live merges it.",
		Example: `  hutch set dev --memory 12g --allow docs.example.com
  hutch set dev --reset allow --workspace copy`,
		RunE: a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
			if len(options.Reset) == 0 && reflect.ValueOf(change).IsZero() {
				a.status = statusUsage
				return hint.Wrap(errors.New("no change is named"), "`hutch set --help` lists them, and `hutch explain NAME` shows what it has")
			}
			options.Approve = func(flags []hutch.Flag) bool { return force || askToApprove(flags) }
			return client.Set(ctx, args[0], change, options)
		}),
	}
	command.Flags().StringSliceVar(&options.Reset, "reset", nil, "first put a `FLAG` back to its default")
	command.Flags().BoolVar(&force, "force", false, "approve a merge's flagged changes without asking")
	addLastingFlags(command, &change)
	_ = command.Flags().MarkHidden("project")
	_ = command.Flags().MarkHidden("policy")
	command.ValidArgsFunction = a.completeNames(1)
	return command
}

func (a *app) boostCommand() *cobra.Command {
	return &cobra.Command{
		Use: "boost NAME", Short: "Raise a sandbox's limits until it next stops", Example: "  hutch boost dev",
		Long: "Raise a sandbox's limits to the ceiling under [boost] in config.toml, until it next stops.",
		Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeNames(1),
		RunE: a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
			if err := client.Boost(ctx, args[0]); err != nil {
				return err
			}
			stats, err := client.Stats(ctx, args[0])
			l := stats.Limits
			say(fmt.Sprintf("until it stops: --cpus %v, --memory %s, --disk %s, --pids %d", l.CPUs, policy.FormatSize(l.Memory), policy.FormatSize(l.Disk), l.Pids))
			return err
		}),
	}
}

func (a *app) forkCommand() *cobra.Command {
	return &cobra.Command{
		Use: "fork NAME NEW", Short: "Duplicate a sandbox", Example: "  hutch fork dev experiment",
		Long: "Make a stopped duplicate, with the files, the copy, the secrets and the commands that restart.",
		Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeNames(1),
		RunE: a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
			return client.Fork(ctx, args[0], args[1])
		}),
	}
}

// forEach goes on after a name that fails, so that it does not hold up the others.
func (a *app) forEach(names []string, do func(name string) error) {
	for _, name := range names {
		if err := do(name); err != nil {
			printError(err)
			a.status = statusError
		}
	}
}

func (a *app) eachCommand(verb, short string, do func(*hutch.Client, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use: verb + " NAME...", Short: short, Example: "  hutch " + verb + " dev", Args: cobra.MinimumNArgs(1), ValidArgsFunction: a.completeNames(math.MaxInt),
		RunE: a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
			a.forEach(args, func(name string) error { return do(client, ctx, name) })
			return nil
		}),
	}
}

func (a *app) sleepCommand() *cobra.Command {
	return a.eachCommand("sleep", "Freeze sandboxes, with their processes and memory", (*hutch.Client).Sleep)
}

func (a *app) wakeCommand() *cobra.Command {
	command := a.eachCommand("wake", "Thaw sandboxes, or start them", (*hutch.Client).Wake)
	command.SuggestFor = []string{"start", "resume", "unpause", "restart"}
	return command
}

func (a *app) stopCommand() *cobra.Command {
	command := a.eachCommand("stop", "End sandboxes' processes, and keep their files", (*hutch.Client).Stop)
	command.SuggestFor = []string{"restart"}
	all, stopNamed := command.Flags().Bool("all", false, "stop every sandbox and every run"), command.RunE
	command.Args = func(_ *cobra.Command, args []string) error {
		if *all == (len(args) > 0) {
			return errors.New("name the sandboxes, or else give --all")
		}
		return nil
	}
	stopAll := a.action(func(ctx context.Context, client *hutch.Client, _ []string) error {
		var names []string
		all, err := client.List(ctx)
		if err != nil {
			return err
		}
		for _, s := range all {
			if s.Lasting || s.State != "stopped" {
				names = append(names, s.Name)
			}
		}
		a.forEach(names, func(name string) error {
			err := client.Stop(ctx, name)
			if reason, _ := hutch.Reason(err); reason == hutch.ReasonNotFound {
				return nil // a run that has ended meanwhile
			}
			return err
		})
		return nil
	})
	command.RunE = func(command *cobra.Command, args []string) error {
		if *all {
			return stopAll(command, nil)
		}
		return stopNamed(command, args)
	}
	return command
}

func (a *app) rmCommand() *cobra.Command {
	var options hutch.RemoveOptions
	command := a.eachCommand("rm", "Delete sandboxes, with their files and secrets", func(client *hutch.Client, ctx context.Context, name string) error {
		return client.Remove(ctx, name, options)
	})
	command.Flags().BoolVarP(&options.Force, "force", "f", false, "also discard work that is not merged")
	return command
}
