package cli

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
)

func (a *app) cpCommand() *cobra.Command {
	var options hutch.CopyOptions
	command := &cobra.Command{
		Use: "cp FROM TO", Short: "Copy files into or out of a sandbox", Args: cobra.ExactArgs(2),
		Long: "Copy a file or a folder. One side is NAME:PATH, where a relative PATH starts at the workspace.\n" +
			"Links are copied as links, and no .git comes out. Write a host path that has a colon as ./PATH.",
		Example: "  hutch cp data.csv dev:\n  hutch cp dev:dist/. ./site",
	}
	command.Flags().StringVar(&options.Limit, "copy-limit", "", "the most to copy out, as a `SIZE` (default 1GiB)")
	command.RunE = a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
		fromName, from := splitPlace(ctx, client, args[0])
		toName, to := splitPlace(ctx, client, args[1])
		switch {
		case (fromName == "") == (toName == ""):
			a.status = statusUsage
			return hint.Wrap(errors.New("one side must be in a sandbox, and one on the host"), "write the first as NAME:PATH, and a host path that has a colon as ./PATH")
		case toName != "":
			return client.CopyIn(ctx, toName, from, to)
		}
		return client.CopyOut(ctx, fromName, from, to, options)
	})
	return command
}

// splitPlace returns no name for a path of the host. A name may itself have colons.
func splitPlace(ctx context.Context, client *hutch.Client, place string) (name, path string) {
	name, path, inside := strings.Cut(place, ":")
	// On Windows, C:\ and C:/ begin a path of the host's.
	if !inside || name == "" || filepath.IsAbs(place) || strings.HasPrefix(place, "/") || strings.HasPrefix(place, "./") || strings.HasPrefix(place, "../") {
		return "", place
	}
	if strings.Contains(path, ":") {
		all, _ := client.List(ctx) // the copy will meet the same failure
		for _, s := range all {
			if rest, found := strings.CutPrefix(place, s.Name+":"); found && len(s.Name) > len(name) {
				name, path = s.Name, rest
			}
		}
	}
	return name, path
}
