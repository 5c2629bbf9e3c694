package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/secret"
)

func (a *app) secretCommand() *cobra.Command {
	var secret hutch.Secret
	parent := &cobra.Command{
		Use: "secret", Short: "Keep secrets in the vault", Args: cobra.NoArgs,
		Long: "Keep secrets in the vault. A sandbox gets a stand-in for one that --secret names, or that its agent needs.",
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	parent.PersistentFlags().StringVar(&secret.Scope, "scope", "", "`SCOPE`: user (default), project, project:DIR, sandbox:NAME, container-NAME, or shared:NAME to seed new sandboxes")
	set := &cobra.Command{
		Use: "set NAME", Short: "Store a value from standard input", Args: cobra.ExactArgs(1),
		Example: `  printenv GH_TOKEN | hutch secret set GH_TOKEN --host api.github.com --scope sandbox:dev
  hutch secret set KUBE --file '~/.kube/config' < kubeconfig`,
		RunE: a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
			value, err := readSecret()
			if secret.Name = args[0]; err != nil {
				return err
			}
			return client.SetSecret(ctx, secret, value)
		}),
	}
	set.Flags().StringArrayVar(&secret.Hosts, "host", nil, "a `HOST` that it may be sent to")
	set.Flags().StringVar(&secret.File, "file", "", "keep it as a file, which --reveal puts at this `PATH` inside")
	remove := &cobra.Command{
		Use: "rm NAME", Short: "Remove one", Args: cobra.ExactArgs(1), Example: "  hutch secret rm GH_TOKEN --scope sandbox:dev",
		RunE: a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
			secret.Name = args[0]
			return client.RemoveSecret(ctx, secret)
		}),
	}
	list := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List them, without their values", Args: cobra.NoArgs, Example: "  hutch secret ls"}
	asJSON := list.Flags().Bool("json", false, "print one JSON array")
	list.RunE = a.action(func(ctx context.Context, client *hutch.Client, _ []string) error {
		secrets, err := client.Secrets(ctx, secret.Scope)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(secrets)
		}
		out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		for i, s := range secrets {
			if i == 0 {
				fmt.Fprintln(out, "NAME\tSCOPE\tHOSTS OR FILE")
			}
			fmt.Fprintf(out, "%s\t%s\t%s\n", printable(s.Name), printable(s.Scope), printable(strings.Join(s.Hosts, ", ")+s.File))
		}
		return out.Flush()
	})
	parent.AddCommand(set, list, remove, a.importCommand(&secret))
	return parent
}

func (a *app) importCommand(like *hutch.Secret) *cobra.Command {
	command := &cobra.Command{
		Use: "import FILE", Short: "Store the variables of a .env file, or of standard input for -", Args: cobra.ExactArgs(1),
		Example: "  hutch secret import .env --scope project",
	}
	command.Flags().StringArrayVar(&like.Hosts, "host", nil, "a `HOST` that they may be sent to")
	asJSON := command.Flags().Bool("json", false, "print one JSON document")
	command.RunE = a.action(func(ctx context.Context, client *hutch.Client, args []string) (err error) {
		file := os.Stdin
		if args[0] != "-" {
			if file, err = os.Open(args[0]); err != nil {
				return hint.Wrap(err, "it takes a file with one NAME=VALUE on each line")
			}
			defer file.Close()
		}
		imported, err := client.ImportSecrets(ctx, *like, file)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", args[0], err)
		case *asJSON:
			return printJSON(imported)
		case len(imported.Skipped) > 0:
			say("skipped, as under 6 bytes or over 16 KiB: " + hint.List(imported.Skipped))
		}
		say(strings.TrimSuffix("stored "+hint.Count(len(imported.Stored), "secret")+": "+hint.List(imported.Stored), ": "))
		return nil
	})
	return command
}

func readSecret() (string, error) {
	if !console.IsTerminal(os.Stdin) {
		value, err := io.ReadAll(io.LimitReader(os.Stdin, secret.MaxFile+1))
		return string(value), err
	}
	fmt.Fprint(os.Stderr, "Value (not shown): ")
	defer fmt.Fprintln(os.Stderr)
	value, err := term.ReadPassword(int(os.Stdin.Fd()))
	return string(value), err
}
