package cli

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

func (a *app) psCommand() *cobra.Command {
	command := &cobra.Command{Use: "ps NAME", Short: "List a sandbox's commands and services", Example: "  hutch ps dev"}
	return a.workCommand(command, func(client *hutch.Client, name string, asJSON bool) (any, error) {
		list, err := client.Processes(command.Context(), name)
		if err != nil || asJSON || len(list) == 0 {
			return list, err
		}
		out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(out, "ID\tSTATE\tSINCE\tRESTARTS\tMEMORY\tCOMMAND")
		for _, p := range list {
			state, words := p.State, make([]string, len(p.Args))
			if p.State != "running" {
				state += fmt.Sprintf(" (%d)", p.Status)
			}
			for i, arg := range p.Args {
				words[i] = hint.ShellWord(arg)
			}
			line := fmt.Sprintf("%.80s", printable(strings.Join(words, " ")))
			if p.Service != "" {
				line = "[service " + printable(p.Service) + "] " + line
			}
			if p.NeedsYou {
				line += "  " + paint(os.Stdout, red, "needs you")
			} else if p.Reason != "" {
				line += "  (" + printable(p.Reason) + ")"
			}
			fmt.Fprintf(out, "%d\t%s\t%s\t%d\t%s\t%s\n", p.ID, state, ago(cmp.Or(p.Ended, p.Started)), p.Restarts, policy.FormatSize(p.RSS), line)
		}
		return nil, out.Flush()
	})
}
