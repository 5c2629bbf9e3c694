package cli

import (
	"bufio"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/work"
)

// workCommand is a command that takes the name of some work. do returns the document for --json.
func (a *app) workCommand(command *cobra.Command, do func(client *hutch.Client, name string, asJSON bool) (any, error)) *cobra.Command {
	asJSON := command.Flags().Bool("json", false, "print one JSON document")
	command.Args = cobra.ExactArgs(1)
	command.RunE = func(_ *cobra.Command, args []string) error {
		client, err := a.open(command)
		if err != nil {
			return err
		}
		document, err := do(client, args[0], *asJSON)
		if err == nil && *asJSON {
			err = printJSON(document)
		}
		return err
	}
	command.ValidArgsFunction = a.completeNames(1)
	return command
}

func (a *app) mergeCommand() *cobra.Command {
	var options hutch.MergeOptions
	command := &cobra.Command{
		Use:   "merge NAME",
		Short: "Bring a copy's work into the project",
		Long: "Join a copy's commits and uncommitted changes with the project as it is now.\n" +
			"On a conflict nothing changes. Flagged changes need a yes, or --force.",
		Example: `  hutch merge fix-login
  hutch merge fix-login --squash
  hutch merge fix-login --to-branch agent/fix-login`,
	}
	command.Flags().BoolVar(&options.Squash, "squash", false, "make one commit of all the work")
	command.Flags().StringVar(&options.ToBranch, "to-branch", "", "only create `BRANCH`, for a pull request")
	command.Flags().StringVar(&options.CopyLimit, "copy-limit", "", "take files and commits up to this `SIZE` (default: the run's)")
	force := command.Flags().Bool("force", false, "approve the flagged changes without asking")
	return a.workCommand(command, func(client *hutch.Client, name string, _ bool) (any, error) {
		options.Approve = func(flags []hutch.Flag) bool { return *force || askToApprove(flags) }
		merged, err := client.Merge(command.Context(), name, options)
		if err != nil {
			return nil, err
		}
		sayAll(merged.Notices)
		if word := hint.ShellWord(name); options.ToBranch != "" {
			say(fmt.Sprintf("created the branch %s; the copy waits until `hutch discard %s`", options.ToBranch, word))
		} else if merged.Commits+merged.Files == 0 {
			say("done; no file needed to change")
		} else {
			say(fmt.Sprintf("merged %s and %s; `hutch undo %s` takes that back", hint.Count(merged.Commits, "commit"), hint.Count(merged.Files, "file"), word))
		}
		return merged, nil
	})
}

func askToApprove(flags []hutch.Flag) bool {
	if !console.IsTerminal(os.Stdin) || !console.IsTerminal(os.Stderr) {
		return false
	}
	printFlags(os.Stderr, os.Stderr, flags)
	return confirm("Merge these too?")
}

func confirm(question string) bool {
	fmt.Fprint(os.Stderr, question+" [y/N] ")
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}

func (a *app) discardCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "discard NAME...", Short: "Drop copies' work", Example: "  hutch discard fix-login",
		Long: "Drop copies' work. A plan's copy takes those of its tasks with it. For seven days, `hutch undo` brings it back.",
	}
	gone := map[string]bool{} // with their plan's
	discardOne := a.workCommand(command, func(client *hutch.Client, name string, _ bool) (any, error) {
		if gone[name] {
			return nil, nil
		}
		var tasks []string
		if !a.usesServer() {
			if host, err := a.host(); err == nil {
				tasks = work.TaskCopies(host.Machine(command.Context()), name)
			}
		}
		err := client.Discard(command.Context(), name)
		if err == nil && len(tasks) > 0 {
			for _, task := range tasks {
				gone[task] = true
			}
			say(fmt.Sprintf("discarded, with %s; for seven days, `hutch undo %s` brings them back", hint.List(tasks), hint.ShellWord(name)))
		} else if err == nil {
			say(fmt.Sprintf("discarded; for seven days, `hutch undo %s` brings it back", hint.ShellWord(name)))
		}
		return map[string]string{"name": name}, err
	}).RunE
	command.Args, command.ValidArgsFunction = cobra.MinimumNArgs(1), a.completeNames(math.MaxInt)
	command.RunE = func(_ *cobra.Command, names []string) error {
		if asJSON, _ := command.Flags().GetBool("json"); asJSON && len(names) > 1 {
			a.status = statusUsage
			return hint.Wrap(errors.New("--json takes one name"), "discard them one at a time")
		}
		for _, name := range names {
			if err := discardOne(command, []string{name}); err != nil {
				return err
			}
		}
		return nil
	}
	return command
}

func (a *app) undoCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "undo NAME", Short: "Take back a merge, a discard or a checkpointed run", Example: "  hutch undo fix-login",
		Long: "Take back a merge, a discard, or a live run that was started with --checkpoint, for seven days.\n" +
			"After `merge --to-branch` it only deletes that branch.\n" +
			"If that would lose a later change of yours, nothing changes.",
	}
	return a.workCommand(command, func(client *hutch.Client, name string, _ bool) (any, error) {
		undone, err := client.Undo(command.Context(), name)
		if sayAll(undone.Notices); err == nil {
			say("took back the " + undone.What)
		}
		return undone, err
	})
}
