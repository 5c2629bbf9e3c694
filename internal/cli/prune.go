package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
)

func (a *app) pruneCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "prune", Short: "Remove what killed sandboxes have left", Example: "  hutch prune", Args: cobra.NoArgs,
		Long: "Remove leftover cgroups, sockets and folders, and old runs' events. It never removes a sandbox or unmerged work.",
	}
	asJSON := command.Flags().Bool("json", false, "print one JSON document")
	command.RunE = a.action(func(ctx context.Context, client *hutch.Client, _ []string) error {
		pruned, err := client.Prune(ctx)
		if err != nil {
			return err
		}
		if len(pruned.Left) > 0 {
			a.status = statusError
			say("cannot remove " + hint.List(pruned.Left))
		}
		if *asJSON {
			return printJSON(pruned)
		}
		for _, path := range pruned.Removed {
			fmt.Println("removed", printable(path))
		}
		return nil
	})
	return command
}
