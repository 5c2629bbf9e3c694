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
)

// maxSecretInput is more than any secret may be, so that the vault's own limit gives the error.
const maxSecretInput = 64 << 10

func (a *app) secretCommand() *cobra.Command {
	var secret hutch.Secret
	parent := &cobra.Command{
		Use: "secret", Short: "Keep secrets in the vault", Args: cobra.NoArgs,
		Long: "Keep secrets in the vault. A sandbox gets a stand-in for one that --secret names, or that its agent needs.",
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	parent.PersistentFlags().StringVar(&secret.Scope, "scope", "", "`SCOPE`: user (default), project, project:DIR or sandbox:NAME")
	set := &cobra.Command{
		Use: "set NAME", Short: "Store a value from standard input", Args: cobra.ExactArgs(1),
		Example: `  printenv GH_TOKEN | hutch secret set GH_TOKEN --host api.github.com --scope sandbox:dev`,
		RunE: a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
			value, err := readSecret()
			if secret.Name = args[0]; err != nil {
				return err
			}
			return client.SetSecret(ctx, secret, value)
		}),
	}
	set.Flags().StringArrayVar(&secret.Hosts, "host", nil, "a `HOST` that it may be sent to")
	remove := &cobra.Command{
		Use: "rm NAME", Short: "Remove one", Args: cobra.ExactArgs(1), Example: "  hutch secret rm GH_TOKEN --scope sandbox:dev",
		RunE: a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
			secret.Name = args[0]
			return client.RemoveSecret(ctx, secret)
		}),
	}
	list := &cobra.Command{Use: "ls", Short: "List them, without their values", Args: cobra.NoArgs, Example: "  hutch secret ls"}
	asJSON := list.Flags().Bool("json", false, "print one JSON array")
	list.RunE = a.action(func(_ context.Context, client *hutch.Client, _ []string) error {
		secrets, err := client.Secrets(secret.Scope)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(secrets)
		}
		out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		for i, s := range secrets {
			if i == 0 {
				fmt.Fprintln(out, "NAME\tSCOPE\tHOSTS")
			}
			fmt.Fprintf(out, "%s\t%s\t%s\n", printable(s.Name), printable(s.Scope), printable(strings.Join(s.Hosts, ", ")))
		}
		return out.Flush()
	})
	parent.AddCommand(set, list, remove)
	return parent
}

func readSecret() (string, error) {
	if !console.IsTerminal(os.Stdin) {
		value, err := io.ReadAll(io.LimitReader(os.Stdin, maxSecretInput))
		return strings.TrimRight(string(value), "\r\n"), err
	}
	fmt.Fprint(os.Stderr, "Value (not shown): ")
	defer fmt.Fprintln(os.Stderr)
	value, err := term.ReadPassword(int(os.Stdin.Fd()))
	return string(value), err
}
