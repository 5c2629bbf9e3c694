package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
)

func (a *app) verifyCommand() *cobra.Command {
	var policy hutch.Policy
	command := &cobra.Command{
		Use: "verify", Short: "Prove that the policy holds on this machine", Args: cobra.NoArgs, Example: "  hutch verify\n  hutch verify --policy ci.toml --json",
		Long: "Start a sandbox with the policy, and try each boundary from both sides, against files and servers of hutch's own.\nThe status is 1 if anything is a surprise.",
	}
	addPolicyFlags(command, &policy)
	asJSON := command.Flags().Bool("json", false, "print one JSON array")
	command.ValidArgsFunction = cobra.NoFileCompletions
	command.RunE = a.action(func(ctx context.Context, client *hutch.Client, _ []string) error {
		proofs, err := client.Verify(ctx, policy)
		if err != nil {
			return err
		}
		surprises := len(slices.DeleteFunc(slices.Clone(proofs), func(p hutch.Proof) bool { return p.Got == p.Expected }))
		if surprises > 0 {
			a.status = statusError
			defer say("the policy does not hold: " + hint.Count(surprises, "surprise"))
		}
		if *asJSON {
			return printJSON(proofs)
		}
		return printProofs(proofs)
	})
	return command
}

func printProofs(proofs []hutch.Proof) error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, "BOUNDARY\tACTION\tMUST\tRESULT")
	for _, p := range proofs {
		result := paint(os.Stdout, green, "ok")
		if p.Got != p.Expected {
			result = paint(os.Stdout, red, strings.TrimSuffix("SURPRISE: it "+p.Got+": "+printable(p.Detail), ": "))
		}
		fmt.Fprintf(out, "%s\t%s\t%s\t%s\n", p.Boundary, p.Action, strings.TrimSuffix(p.Expected, "s"), result)
	}
	return out.Flush()
}
