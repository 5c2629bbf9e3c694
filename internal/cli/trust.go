package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/starter"
)

func (a *app) initCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "init", Short: "Write a hutch.toml that fits the project", Args: cobra.NoArgs, Example: "  hutch init",
		Long: "Write a hutch.toml whose suggestions, all comments, fit the project.",
	}
	dir := command.Flags().StringP("project", "C", "", "the project's `DIR` (default: the current folder)")
	command.RunE = a.action(func(ctx context.Context, _ *hutch.Client, _ []string) error {
		host, err := a.host()
		if err != nil {
			return err
		}
		project, err := keeper.ProjectAt(host, *dir)
		if err != nil {
			return err
		}
		path, err := starter.Write(project, keeper.RemoteOf(ctx, host, project))
		if err == nil {
			say("wrote " + path + "; uncomment what you want, then run `hutch trust`")
		}
		return err
	})
	return command
}

func (a *app) trustCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "trust", Short: "Approve what the project's hutch.toml grants", Args: cobra.NoArgs, Example: "  hutch trust\n  hutch trust --check --json",
		Long: "Show what the project's hutch.toml grants, and approve it, after asking if there is a terminal. From then on,\n" +
			"no sandbox starts in the project if the file has changed or gone, until you trust it again.",
	}
	flags := command.Flags()
	dir, yes := flags.StringP("project", "C", "", "the project's `DIR` (default: the current folder)"), flags.BoolP("yes", "y", false, "do not ask")
	check, asJSON := flags.Bool("check", false, "approve nothing; the status is 1 unless all is trusted"), flags.Bool("json", false, "print one JSON document")
	command.RunE = a.action(func(ctx context.Context, client *hutch.Client, _ []string) error {
		review, err := client.Review(ctx, *dir)
		if err == nil && *asJSON {
			err = printJSON(review)
		} else if err == nil {
			err = printReview(review)
		}
		switch {
		case err != nil:
			return err
		case review.Trusted:
			say("there is nothing new to trust")
		case *check:
			a.status = statusError
		case !*yes && console.IsTerminal(os.Stdin) && console.IsTerminal(os.Stderr) && !confirm("Trust this?"):
			return errors.New("nothing was trusted")
		default:
			if err = client.Trust(ctx, review); err == nil {
				say("trusted; a sandbox that is running keeps its policy until it next starts")
			}
		}
		return err
	})
	return command
}

func printReview(r hutch.Review) error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if !r.Exists {
		fmt.Fprintf(out, "There is no %s.\n", printable(r.File))
	} else if len(r.Grants) == 0 {
		fmt.Fprintf(out, "%s grants nothing.\n", printable(r.File))
	}
	if r.Exists && len(r.Added) == len(r.Grants)+len(r.Restrictions) && len(r.Dropped) == 0 && !slices.ContainsFunc(r.Added, func(s hutch.Setting) bool { return !strings.HasPrefix(s.From, r.File) }) {
		r.Added = nil // all of it is
	}
	// The most important comes last, where a long list cannot push it off the screen.
	for _, section := range []struct {
		title    string
		settings []hutch.Setting
	}{{"Restricts", r.Restrictions}, {"Grants", r.Grants}, {"New since it was last trusted", r.Added}, {"Gone since it was last trusted", r.Dropped}} {
		if len(section.settings) > 0 {
			fmt.Fprintln(out, paint(os.Stdout, bold, section.title))
		}
		printSettings(out, section.settings)
	}
	if len(r.Remotes) > 0 {
		fmt.Fprintf(out, "%s\n  %s\n", paint(os.Stdout, bold, "The remote, where --push and --github use your login"), printable(strings.Join(r.Remotes, ", ")))
	}
	return out.Flush()
}

func schemaCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "schema", Short: "Print the JSON schema of hutch.toml", Args: cobra.NoArgs,
		Long:    "Print it for an editor. Those that use Taplo find it by a first line like #:schema ./hutch.schema.json.",
		Example: "  hutch schema > hutch.schema.json",
	}
	forUser := command.Flags().Bool("config", false, "print that of your config.toml")
	command.RunE = func(*cobra.Command, []string) error {
		run, create := &cobra.Command{}, &cobra.Command{}
		addPolicyFlags(run, new(hutch.Policy))
		addLastingFlags(create, new(hutch.Policy))
		run.Flags().AddFlagSet(create.Flags())
		return printJSON(config.Schema(*forUser, func(flag string) string { return strings.ReplaceAll(run.Flags().Lookup(flag).Usage, "`", "") }))
	}
	return command
}
