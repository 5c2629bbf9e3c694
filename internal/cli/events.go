package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/policy"
)

func (a *app) eventsCommand() *cobra.Command {
	var filter hutch.EventFilter
	var asJSON bool
	command := &cobra.Command{
		Use:   "events [NAME]",
		Short: "List what sandboxes tried to reach",
		Long: "List the gate's decisions for one sandbox, or for all. A run's events are kept for seven days.\n" +
			"With -f at a terminal, it also puts the questions of --net ask to you.",
		Example: `  hutch events --denied
  hutch events -f --json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, args []string) error {
			client, err := a.open(command)
			if err != nil {
				return err
			}
			if len(args) > 0 {
				filter.Sandbox = args[0]
			}
			encoder := json.NewEncoder(os.Stdout)
			var asking *asker
			if filter.Follow && !asJSON && console.IsTerminal(os.Stdin) && console.IsTerminal(os.Stdout) {
				asking = &asker{client: client, keys: bufio.NewReader(os.Stdin)}
			}
			for event, err := range client.Events(command.Context(), filter) {
				if err == nil && asJSON {
					err = encoder.Encode(event)
				} else if err == nil {
					_, err = fmt.Println(describe(event))
				}
				if err != nil {
					return err
				}
				if asking != nil && event.Kind == "ask" {
					asking.ask(command.Context(), event)
				}
			}
			return nil
		},
	}
	command.Flags().BoolVar(&filter.Denied, "denied", false, "list only refusals")
	command.Flags().BoolVarP(&filter.Follow, "follow", "f", false, "wait for more")
	command.Flags().BoolVar(&asJSON, "json", false, "print one JSON object on each line")
	return command
}

func describe(event hutch.Event) string {
	if event.Kind == "limit" {
		return fmt.Sprintf("%s  %s  %s  %s", event.Time.Local().Format(time.DateTime), printable(event.Sandbox), paint(os.Stdout, red, "limit  "), printable(event.Reason))
	}
	verdict, detail := paint(os.Stdout, green, "allowed"), event.Rule
	switch {
	case event.Kind == "ask":
		verdict = paint(os.Stdout, yellow, "waiting")
	case !event.Allowed:
		verdict = paint(os.Stdout, red, "refused")
	case event.Reason != "":
		verdict = paint(os.Stdout, yellow, "failed ")
	}
	if event.Status != 0 {
		detail = fmt.Sprintf("%d, %s up, %s down  %s", event.Status, policy.FormatSize(event.Sent), policy.FormatSize(event.Received), detail)
	}
	if event.Reason != "" {
		detail += ": " + event.Reason
	}
	if event.Remedy != "" {
		detail += "; to allow it: " + event.Remedy
	}
	return fmt.Sprintf("%s  %s  %s  %-7s  %s  %s", event.Time.Local().Format(time.DateTime), printable(event.Sandbox),
		verdict, printable(event.Kind), printable(subject(event.Host, event.Port, event.Method, event.Path)), printable(detail))
}
