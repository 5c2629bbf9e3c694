package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/hint"
)

func (a *app) allowCommand() *cobra.Command {
	var options hutch.AllowOptions
	var forget bool
	command := &cobra.Command{
		Use: "allow NAME RULE", Short: "Allow a host or a request while a sandbox runs", Args: cobra.MinimumNArgs(1), ValidArgsFunction: a.completeNames(1),
		Long: "Add a rule to a sandbox or a run, at once. What waits for it under --net ask goes on. `hutch ls` lists the names.",
		Example: `  hutch allow dev docs.example.com
  hutch allow dev 'GET api.example.com/v1/**' --always
  hutch allow --forget 'GET api.example.com/v1/**'`,
		RunE: a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
			switch {
			case forget && len(args) == 1 && !options.Always:
				if err := client.Forget(ctx, "", args[0]); err != nil {
					return err
				}
				say("forgotten; a sandbox that was given it by name keeps it until `hutch set NAME --reset allow`")
				return nil
			case forget || len(args) != 2:
				a.status = statusUsage
				return hint.Wrap(errors.New("usage: hutch allow NAME RULE [--always], or hutch allow --forget RULE"), "`hutch ls` lists the names; quote a rule that has a method, like 'GET example.com/**'")
			}
			return client.Allow(ctx, args[0], args[1], options)
		}),
	}
	command.Flags().BoolVar(&options.Always, "always", false, "for every sandbox of its project too")
	command.Flags().BoolVar(&forget, "forget", false, "undo an --always, for the project in this folder")
	return command
}

func (a *app) denyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "deny NAME RULE", Short: "Deny one, and cut its connections", Args: cobra.ExactArgs(2), ValidArgsFunction: a.completeNames(1),
		Long:    "Add a deny to a sandbox or a run, at once. What waits for it is refused. A deny wins over any later allow.",
		Example: "  hutch deny dev telemetry.example.com",
		RunE: a.action(func(ctx context.Context, client *hutch.Client, args []string) error {
			return client.Deny(ctx, args[0], args[1])
		}),
	}
}

// asker puts the questions of --net ask to the person who follows the events.
type asker struct {
	client *hutch.Client
	keys   *bufio.Reader
}

func (k *asker) ask(ctx context.Context, event hutch.Event) {
	if strings.HasPrefix(event.Remedy, gate.InOrgPolicy) {
		return // a yes would be refused
	}
	waits := func() bool {
		questions, _ := k.client.Questions(ctx, event.Sandbox)
		return slices.Contains(questions, event.Rule)
	}
	for waits() {
		// What was typed before the question cannot be its answer.
		k.keys.Reset(os.Stdin)
		console.DropInput(os.Stdin)
		fmt.Fprintf(os.Stderr, "Allow %s for %s? [y]es, [a]lways in this project, [n]o: ", paint(os.Stderr, bold, printable(event.Rule)), printable(event.Sandbox))
		for !console.HasInput(os.Stdin, time.Second/2) {
			if !waits() {
				fmt.Fprintln(os.Stderr, "(it no longer waits)")
				return
			}
		}
		line, err := k.keys.ReadString('\n')
		if err != nil {
			return
		}
		switch answer := strings.ToLower(strings.TrimSpace(line)); answer {
		case "y", "yes", "a", "always":
			err = k.client.Allow(ctx, event.Sandbox, event.Rule, hutch.AllowOptions{Always: answer[0] == 'a'})
		case "n", "no":
			err = k.client.Decline(ctx, event.Sandbox, event.Rule)
		default:
			continue
		}
		if err == nil {
			return
		}
		printError(err)
	}
}
