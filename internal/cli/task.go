package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/plan"
	"github.com/hutch/hutch/internal/throwaway"
)

// taskFlags are those of a policy that give no file and no secret.
var taskFlags = strings.Fields("backend isolation user env net allow deny no-presets cpus memory disk pids timeout")

// finishedTask is one line of --json.
type finishedTask struct {
	Input *string `json:"input,omitempty"`
	throwaway.Outcome
	Error string `json:"error,omitempty"`
}

func (a *app) taskCommand() *cobra.Command {
	var asked hutch.Policy
	command := &cobra.Command{
		Use: "task [FLAGS] [--] COMMAND...", DisableFlagsInUseLine: true, Short: "Run a throwaway command on a server", Args: cobra.MinimumNArgs(1),
		Long: "Run a command in a fresh sandbox on the hutchd of HUTCH_TASK_SERVER, or else of HUTCH_SERVER. It has no project and no\n" +
			"credential, and nothing is kept. The last MiB of each output is printed when it ends. With inputs, it runs once for each,\n" +
			"as in `hutch plan batch`, and the status is the first that is not 0.",
		Example: "  hutch task python3 -c 'print(2**100)'\n  seq 100 | hutch task --inputs - -j 20 --json factor",
	}
	flags, whole := command.Flags(), &cobra.Command{}
	flags.SetInterspersed(false)
	readInputs := addInputFlags(command)
	jobs := flags.IntP("max-running", "j", plan.DefaultLimits.Running, "run `N` at once")
	refuseZero(command, "max-running")
	asJSON := flags.Bool("json", false, "print one JSON object a line, in the order of the inputs")
	addPolicyFlags(whole, &asked)
	whole.Flags().VisitAll(func(f *pflag.Flag) {
		if slices.Contains(taskFlags, f.Name) {
			flags.AddFlag(f)
		}
	})
	flags.Lookup("timeout").Usage += fmt.Sprintf(" (default %v)", throwaway.UsualTimeout)
	command.RunE = func(command *cobra.Command, args []string) error {
		a.status = hutch.StatusFailed
		server, serverErr := throwaway.Open(a.options)
		inputs, err := readInputs("")
		if err = cmp.Or(serverErr, err); err != nil {
			return err
		}
		batch := plan.Plan{Limits: plan.Limits{Running: *jobs, Tasks: plan.MostTasks}.Over(plan.DefaultLimits), Tasks: []plan.Task{{ID: "task", Command: plan.Command{Args: args}, Inputs: inputs}}}
		if err := batch.Check(); err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		a.status = 0
		for ended := range startTasks(ctx, server, asked, batch.Tasks[0], batch.Limits.Running) {
			task := <-ended
			a.status = cmp.Or(a.status, task.Status)
			printTask(task, *asJSON)
		}
		if ctx.Err() != nil {
			a.status = 128 + int(syscall.SIGINT)
		}
		return nil
	}
	return command
}

// startTasks runs no further ahead of the reader than jobs, so that the outputs that wait are bounded too.
func startTasks(ctx context.Context, server *hutch.Client, asked hutch.Policy, t plan.Task, jobs int) <-chan chan finishedTask {
	all := make(chan chan finishedTask, jobs-1)
	go func() {
		defer close(all)
		for i := 0; i < max(len(t.Inputs), 1) && ctx.Err() == nil; i++ {
			task, ended, stdin, own := finishedTask{}, make(chan finishedTask, 1), io.Reader(nil), asked
			if len(t.Inputs) > 0 {
				task.Input, own.Env = &t.Inputs[i], append(slices.Clip(own.Env), "HUTCH_INPUT="+t.Inputs[i])
			} else if !console.IsTerminal(os.Stdin) {
				stdin = os.Stdin
			}
			all <- ended
			go func() {
				var err error
				if task.Outcome, err = throwaway.Run(ctx, server, own, t.Command.Argv(task.Input, true), stdin); err != nil {
					task.Error, task.Status = strings.Join(append([]string{err.Error()}, hint.Of(err)...), "; "), cmp.Or(task.Status, hutch.StatusFailed)
				}
				ended <- task
			}()
		}
	}()
	return all
}

func printTask(task finishedTask, asJSON bool) {
	if asJSON {
		_ = printLine(task)
		return
	}
	_, _ = io.WriteString(textOnly(os.Stdout), task.Stdout)
	_, _ = io.WriteString(textOnly(os.Stderr), task.Stderr)
	which := "the task"
	if task.Input != nil {
		which = fmt.Sprintf("%.60q", *task.Input)
	}
	switch {
	case task.Error != "":
		say(which + ": " + task.Error)
	case task.TimedOut:
		say(which + " was ended by --timeout")
	case task.Status != 0 && task.Input != nil:
		say(fmt.Sprint(which, " ended with status ", task.Status))
	}
	if task.Truncated {
		say(fmt.Sprintf("of what %s printed, only the last %d MiB is shown", which, throwaway.MaxOutput>>20))
	}
}
