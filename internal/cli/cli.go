// Package cli is the hutch command: it parses, calls package hutch, and prints.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/console"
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
	// loggedIn is the server of the login that the command has used, if any.
	loggedIn string
}

// Main runs the command line and returns the exit status.
func Main(args []string, options hutch.Options) int {
	console.Prepare(os.Stdout, os.Stderr)
	options.Notify = say
	a := &app{options: options}
	root := a.rootCommand(args)
	root.SetArgs(args)

	command, err := root.ExecuteC()
	if err == nil {
		return a.status
	}
	if !a.parsed {
		err = usageError(command, err)
	}
	err = a.sayWhere(err)
	printError(err)
	if asJSON, _ := command.Flags().GetBool("json"); asJSON {
		printErrorJSON(err)
	}
	switch {
	case a.status != 0:
		return a.status
	case command.Name() == "run" || command.Name() == "exec" || command.Name() == "attach":
		return hutch.StatusFailed // any other could be the command's own
	case !a.parsed:
		return statusUsage
	}
	return statusError
}

// Commands returns the whole tree, for the manual to describe.
func Commands() *cobra.Command { return new(app).rootCommand(nil) }

func (a *app) rootCommand(args []string) *cobra.Command {
	root := &cobra.Command{
		Use:   "hutch",
		Short: "Run AI agents in a sandbox",
		Long: "hutch gives a command your project, a private home, a list of hosts and stand-ins\n" +
			"for its secrets, and nothing else of yours.",
		Example: `  hutch run claude         # an agent, in this project
  hutch run --copy claude  # the same in a copy, to review and merge
  hutch run                # a shell, to look around
  hutch create box         # a lasting sandbox, to exec commands in
  hutch explain claude     # what it would get
  hutch events --denied    # what was refused`,
		Version:          hutch.Version(),
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { a.parsed = true },
	}
	root.PersistentFlags().BoolVar(&a.options.Local, "local", a.options.Local || !slices.Contains([]string{"", "0", "false"}, os.Getenv(localVariable)), "act on this machine, and not on the server of a login or of HUTCH_SERVER")
	a.addCommands(root, args)
	return root
}

// addCommands builds only the one that is asked for, if it is one whose start is a budget.
func (a *app) addCommands(root *cobra.Command, args []string) {
	budgeted := map[string]func() *cobra.Command{"run": a.runCommand, "exec": a.execCommand, "version": versionCommand}
	if only := budgeted[strings.Join(args[:min(len(args), 1)], "")]; only != nil {
		root.AddCommand(only())
		return
	}
	cobra.EnableCommandSorting = false
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Run:", []*cobra.Command{a.runCommand(), a.createCommand(), a.execCommand(), a.codeCommand(), a.attachCommand(), a.cpCommand()}},
		{"Many at once:", []*cobra.Command{a.planCommand(), a.taskCommand(), a.delegateCommand()}},
		{"Look:", []*cobra.Command{a.lsCommand(), a.psCommand(), a.logsCommand(), a.statsCommand(), a.eventsCommand(), a.explainCommand()}},
		{"Policy:", []*cobra.Command{a.allowCommand(), a.denyCommand(), a.initCommand(), a.trustCommand(), a.verifyCommand(), a.secretCommand(), schemaCommand()}},
		{"Review a copy:", []*cobra.Command{a.diffCommand(), a.mergeCommand(), a.discardCommand(), a.undoCommand()}},
		{"Change and end:", []*cobra.Command{
			a.setCommand(), a.boostCommand(), a.forkCommand(), a.killCommand(), a.sleepCommand(), a.wakeCommand(), a.stopCommand(), a.rmCommand(),
		}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	root.AddCommand(a.loginCommand(), a.logoutCommand(), a.mcpCommand(), a.imageCommand(), a.pruneCommand(), a.doctorCommand(), versionCommand())
}

// action makes do a command's RunE.
func (a *app) action(do func(ctx context.Context, client *hutch.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		client, err := a.open(command)
		if err != nil {
			return err
		}
		return do(command.Context(), client, args)
	}
}

// completeNames offers sandboxes' names for the first most arguments.
func (a *app) completeNames(most int) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if client, err := a.client(); err == nil && len(args) < most {
			all, _ := client.List(command.Context())
			for _, sandbox := range all {
				names = append(names, sandbox.Name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// open also finishes what a killed hutch began.
func (a *app) open(command *cobra.Command) (*hutch.Client, error) {
	client, err := a.client()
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
		next = "did you mean `hutch " + strings.Join(strings.Fields(suggestions), "` or `hutch ") + "`?"
	} else if flag, unknown := strings.CutPrefix(cause, "unknown flag: --"); unknown {
		var names []string
		command.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
		if nearest := hint.Nearest(fmt.Sprintf("%.80s", flag), names); nearest != "" {
			next = "did you mean --" + nearest + "? " + next
		}
	} else if strings.Contains(cause, " arg(s), ") {
		cause = "usage: " + strings.TrimSuffix(command.UseLine(), " [flags]")
	} else if strings.HasPrefix(cause, "unknown command") && !command.HasParent() {
		next = "to run a program in a sandbox, put `hutch run` before it; " + next
	} else if strings.Contains(cause, `" flag: time: `) {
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
