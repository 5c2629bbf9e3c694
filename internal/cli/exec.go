package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
)

func (a *app) execCommand() *cobra.Command {
	var exec hutch.Exec
	var detach bool
	command := &cobra.Command{
		Use: "exec NAME [FLAGS] [--] [COMMAND...]", DisableFlagsInUseLine: true, Short: "Run a command in a lasting sandbox",
		Long: "Run a command in a sandbox, or a shell if none is given, and wake the sandbox first. Flags end at the\n" +
			"command. What the command leaves in the background goes on. The exit status is as for `hutch run`.",
		Example: `  hutch exec dev npm test
  hutch exec dev -d --restart -- npm run dev`,
		Args: cobra.MinimumNArgs(1), ValidArgsFunction: a.completeNames(1),
	}
	flags := command.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	flags.BoolVarP(&detach, "detach", "d", false, "let it go on by itself, and print its id")
	flags.BoolVar(&exec.Restart, "restart", false, "with -d, bring it back after it fails, and after a stop")
	flags.StringVar(&exec.Dir, "cwd", "", "start in `DIR` (default: the workspace)")
	flags.StringVar(&exec.User, "user", "", "run as `USER`, such as root, in a sandbox on an image")
	flags.StringArrayVarP(&exec.Env, "env", "e", nil, "set `NAME[=VALUE]`")
	flags.StringArrayVar(&exec.Secrets, "secret", nil, "give a stand-in for a secret of the vault while it runs: `NAME[@HOST,...]`")
	flags.StringArrayVar(&exec.Reveal, "reveal", nil, "give it the real value of the vault's secret `NAME`, masked in output and logs")
	flags.DurationVar(&exec.Timeout, "timeout", 0, "end it, and all that it started, after a `TIME` like 90s")
	command.RunE = func(_ *cobra.Command, args []string) error {
		// Parsing has stopped at the name.
		if err := flags.Parse(args[1:]); err != nil {
			return usageError(command, err)
		}
		if help, _ := flags.GetBool("help"); help {
			return command.Help()
		}
		client, err := a.client()
		if err != nil {
			return err
		}
		if exec.Args = flags.Args(); detach {
			id, err := client.Start(command.Context(), args[0], exec)
			if err == nil {
				fmt.Println(id)
			} else if failed, is := errors.AsType[*keeper.StartError](err); is {
				a.status = failed.Status
			}
			return err
		}
		exec.Stdin, exec.Stdout, exec.Stderr, exec.Foreground = os.Stdin, os.Stdout, os.Stderr, true
		result, err := client.Exec(command.Context(), args[0], exec)
		for i, refusal := range result.Refusals {
			if rule, isRule := strings.CutPrefix(refusal.Remedy, "--allow "); isRule {
				result.Refusals[i].Remedy = "hutch allow " + hint.ShellWord(result.Name) + " " + rule // exec has no such flag
			}
		}
		a.report(result, exec.Timeout)
		return err
	}
	return command
}

// processID reads the argument after the name, or returns 0 if there is none.
func (a *app) processID(args []string) (int, error) {
	if len(args) < 2 {
		return 0, nil
	}
	id, err := strconv.Atoi(args[1])
	if err != nil || id < 1 {
		a.status = statusUsage
		return 0, hint.Wrap(fmt.Errorf("%.40q is not a process's id", args[1]), "`hutch ps "+hint.ShellWord(args[0])+"` lists them")
	}
	return id, nil
}

// resetTerminal undoes what a full-screen program that goes on without us has set: the
// second screen, a hidden cursor, colours, and reports of the mouse, the focus, pastes and keys.
const resetTerminal = "\x1b7\x1b[?1049l\x1b8\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l\x1b[<u\x1b[>4m"

func (a *app) attachCommand() *cobra.Command {
	return &cobra.Command{
		Use: "attach NAME [ID]", Short: "Join a terminal that can be left and rejoined",
		Long: "Join the terminal of a command that was started with `exec -d`, or with no ID the sandbox's own shell.\n" +
			"Ctrl-] leaves it running.",
		Example: "  hutch attach dev\n  hutch attach dev $(hutch exec dev -d claude)",
		Args:    cobra.RangeArgs(1, 2), ValidArgsFunction: a.completeNames(1),
		RunE: a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
			id, err := a.processID(args)
			if err != nil {
				return err
			}
			if console.IsTerminal(os.Stdin) {
				say("Ctrl-] leaves it running")
			}
			result, left, err := client.Attach(ctx, args[0], id, hutch.Terminal{Stdin: os.Stdin, Stdout: os.Stdout, Foreground: true})
			if a.status = result.Status; left && console.IsTerminal(os.Stdout) {
				fmt.Println(resetTerminal)
				say("left; `hutch attach " + strings.Join(append([]string{hint.ShellWord(args[0])}, args[1:]...), " ") + "` rejoins it")
			}
			return err
		}),
	}
}

func (a *app) killCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "kill NAME ID", Short: "End a command, and all that it started", Example: "  hutch kill dev 3\n  hutch kill dev 3 --signal HUP",
		Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeNames(1),
	}
	name := command.Flags().StringP("signal", "s", "", "only send a `SIGNAL`")
	command.RunE = a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
		id, err := a.processID(args)
		if err != nil {
			return err
		}
		if *name == "" {
			return client.Kill(ctx, args[0], id)
		}
		number, _ := strconv.Atoi(*name)
		signal := cmp.Or(syscall.Signal(number), signalNamed("SIG"+strings.TrimPrefix(strings.ToUpper(*name), "SIG")))
		if signal == 0 {
			return hint.Wrap(fmt.Errorf("there is no signal %.40q", *name), "`kill -l` lists them")
		}
		return client.Signal(ctx, args[0], id, signal)
	})
	return command
}
