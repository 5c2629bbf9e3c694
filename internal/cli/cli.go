// Package cli is the hutch command: it parses, calls package hutch, and prints.
package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
)

const (
	statusError = 1
	statusUsage = 2
)

// app is one invocation.
type app struct {
	options hutch.Options
	status  int
	// parsed is set once the command line has been accepted.
	parsed bool
}

// Main runs the command line and returns the exit status.
func Main(args []string, options hutch.Options) int {
	a := &app{options: options}
	root := &cobra.Command{
		Use:   "hutch",
		Short: "Run AI agents in a sandbox",
		Long: "hutch gives a command your project, a private home, a list of hosts and stand-ins\n" +
			"for its secrets, and nothing else of yours.",
		Example: `  hutch run claude         # an agent, in this project
  hutch run --copy claude  # the same in a copy, to review and merge
  hutch run                # a shell, to look around
  hutch explain claude     # what it would get
  hutch events --denied    # what was refused`,
		Version:          hutch.Version(),
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { a.parsed = true },
	}
	root.AddCommand(a.runCommand(), a.lsCommand(), a.diffCommand(), a.mergeCommand(), a.discardCommand(), a.undoCommand(),
		a.explainCommand(), a.eventsCommand(), a.doctorCommand(), versionCommand())
	root.SetArgs(args)

	command, err := root.ExecuteC()
	if err == nil {
		return a.status
	}
	if !a.parsed {
		err = usageError(command, err)
	}
	printError(err)
	if asJSON, _ := command.Flags().GetBool("json"); asJSON {
		printErrorJSON(err)
	}
	switch {
	case a.status != 0:
		return a.status
	case command.Name() == "run":
		return hutch.StatusFailed // any other could be the command's own
	case !a.parsed:
		return statusUsage
	}
	return statusError
}

// open also finishes what a killed hutch began.
func (a *app) open(command *cobra.Command) (*hutch.Client, error) {
	client, err := hutch.Open(a.options)
	if err == nil {
		sayAll(client.Recover(command.Context()))
	}
	return client, err
}

// usageError puts cobra's complaint on one line, and adds a hint.
func usageError(command *cobra.Command, err error) error {
	cause, rest, _ := strings.Cut(err.Error(), "\n")
	next := fmt.Sprintf("`%s --help` lists what it takes", command.CommandPath())
	if _, suggestions, found := strings.Cut(rest, "?"); found {
		next = "did you mean `hutch " + strings.Fields(suggestions)[0] + "`?"
	} else if strings.HasPrefix(cause, "unknown command") && !command.HasParent() {
		next = "to run a program in a sandbox, put `hutch run` before it; " + next
	} else if strings.Contains(cause, `"--timeout" flag`) {
		cause, _, _ = strings.Cut(cause, ": time: ")
		next = "write it with a unit, like 90s or 15m"
	}
	return hint.Wrap(errors.New(cause), next)
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print hutch's version", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprintln(os.Stdout, "hutch version", hutch.Version())
			return err
		},
	}
}
