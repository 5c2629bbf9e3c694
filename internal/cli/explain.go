package cli

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/agent"
)

func (a *app) explainCommand() *cobra.Command {
	var policy hutch.Policy
	var asJSON bool
	command := &cobra.Command{
		Use:                   "explain [NAME | [FLAGS] [--] [COMMAND...]]",
		DisableFlagsInUseLine: true,
		Short:                 "Show what a sandbox would get, and what it would not stop",
		Long:                  "Show what `hutch run` would give a command with the same flags, or what a lasting sandbox has. Nothing is run.",
		Example: `  hutch explain claude
  hutch explain --json --allow example.com --hide secrets`,
		RunE: func(command *cobra.Command, args []string) error {
			client, err := a.open(command)
			if err != nil {
				return err
			}
			var explained hutch.Explanation
			named := len(args) > 0 && command.ArgsLenAtDash() < 0 && reflect.ValueOf(policy).IsZero() && (len(args) == 1 || slices.Equal(args[1:], []string{"--json"}))
			if named {
				explained, err = client.ExplainSandbox(command.Context(), args[0])
			}
			if reason, _ := hutch.Reason(err); !named || reason == hutch.ReasonNotFound && !isMistypedName(args[0], err) {
				explained, err = client.Explain(command.Context(), policy, args...)
			} else if len(args) > 1 {
				asJSON = true
			}
			if err != nil {
				a.status = statusUsage
				return err
			}
			if asJSON {
				return printJSON(explained)
			}
			return printExplanation(explained)
		},
	}
	addPolicyFlags(command, &policy)
	command.Flags().BoolVar(&asJSON, "json", false, "print one JSON document")
	return command
}

// isMistypedName is true of a word that is near a sandbox's name, and is no program.
func isMistypedName(word string, unknown error) bool {
	_, err := exec.LookPath(word)
	return err != nil && !slices.Contains(agent.Names(), word) &&
		slices.ContainsFunc(hutch.Hints(unknown), func(next string) bool { return strings.HasPrefix(next, "did you mean") })
}

func printExplanation(e hutch.Explanation) error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "hutch\t%s\nbackend\t%s\nworkspace\t%s, at %s\nagent\t%s\nnetwork\t%s\n",
		e.Version, e.Backend, e.Workspace, printable(e.Dir), cmp.Or(e.Agent, "none"), e.Net)
	if e.Home != "" {
		fmt.Fprintf(out, "home\tkept in %s\n", printable(e.Home))
	}
	heading := func(title string) { fmt.Fprintf(out, "\n%s\n", paint(os.Stdout, bold, title)) }
	for _, section := range []struct {
		title  string
		grants []hutch.Grant
		always bool
	}{
		{"Writable", e.Writable, true}, {"Readable", e.Readable, false}, {"Hidden", e.Hidden, false},
		{"Reachable", e.Reachable, true}, {"Denied", e.Denied, false}, {"Secrets", e.Secrets, true}, {"Limits", e.Limits, false},
	} {
		if len(section.grants) > 0 || section.always {
			heading(section.title)
		}
		if len(section.grants) == 0 && section.always {
			fmt.Fprintln(out, "  none")
		}
		for _, grant := range section.grants {
			fmt.Fprintf(out, "  %s\t%s\n", printable(grant.What), printable(grant.Why))
		}
	}
	heading("Variables")
	for _, line := range wrap(e.Env, 100) {
		fmt.Fprintf(out, "  %s\n", printable(line))
	}
	heading("Not enforced")
	for _, caveat := range e.NotEnforced {
		fmt.Fprintf(out, "  - %s\n", printable(caveat))
	}
	return out.Flush()
}

func wrap(words []string, width int) []string {
	var lines []string
	for _, word := range words {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+len(word) < width {
			lines[last] += " " + word
		} else {
			lines = append(lines, strings.TrimSpace(word))
		}
	}
	return lines
}
