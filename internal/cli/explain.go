package cli

import (
	"cmp"
	"fmt"
	"io"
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
	var path string
	command := &cobra.Command{
		Use:                   "explain [NAME | [FLAGS] [--] [COMMAND...]]",
		DisableFlagsInUseLine: true,
		Short:                 "Show what a sandbox would get, and what it would not stop",
		Long:                  "Show what `hutch run` would give a command with the same flags, or what a lasting sandbox has. Nothing is run.",
		Example: `  hutch explain claude
  hutch explain --path ~/.aws/credentials
  hutch explain --json --allow example.com --hide secrets`,
		RunE: func(command *cobra.Command, args []string) error {
			client, err := a.open(command)
			if err != nil {
				return err
			}
			var explained hutch.Explanation
			named := len(args) > 0 && command.ArgsLenAtDash() < 0 && reflect.ValueOf(policy).IsZero()
			if named {
				explained, err = client.ExplainSandbox(command.Context(), args[0])
			}
			if reason, _ := hutch.Reason(err); !named || reason == hutch.ReasonNotFound && (len(args) > 1 || !isMistypedName(args[0], err)) {
				explained, err = client.Explain(command.Context(), policy, args...)
			} else if err == nil {
				// Parsing has stopped at the name.
				if err = command.Flags().Parse(args[1:]); err == nil && (command.Flags().NArg() > 0 || !reflect.ValueOf(policy).IsZero()) {
					explained, err = client.Explain(command.Context(), hutch.Policy{}, args...)
				}
			}
			if err != nil {
				a.status = statusUsage
				return err
			}
			if path != "" {
				return printPath(explained, path, asJSON)
			}
			if asJSON {
				return printJSON(explained)
			}
			return printExplanation(explained)
		},
	}
	addPolicyFlags(command, &policy)
	command.Flags().StringVar(&path, "path", "", "name the rule for one `PATH`")
	command.Flags().BoolVar(&asJSON, "json", false, "print one JSON document")
	return command
}

// isMistypedName is true of a word that is near a sandbox's name, and is no program.
func isMistypedName(word string, unknown error) bool {
	_, err := exec.LookPath(word)
	return err != nil && !slices.Contains(agent.Names(), word) &&
		slices.ContainsFunc(hutch.Hints(unknown), func(next string) bool { return strings.HasPrefix(next, "did you mean") })
}

func printPath(e hutch.Explanation, path string, asJSON bool) error {
	access, err := e.Path(path)
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(access)
	}
	line := fmt.Sprintf("%s is %s (rule: %s)", access.Path, access.Access, access.Rule)
	if grant := map[string]string{"read-only": "to write it", "private": "to share the host's"}[access.Access]; access.Remedy != "" {
		line += fmt.Sprintf("; %s: %s", cmp.Or(grant, "to read it"), access.Remedy)
	}
	_, err = fmt.Println(printable(line))
	return err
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
	if len(e.Settings) > 0 {
		heading("Settings")
	}
	printSettings(out, e.Settings)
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

func printSettings(out io.Writer, settings []hutch.Setting) {
	for _, s := range settings {
		fmt.Fprintf(out, "  %s %s\t%s\n", s.Key, printable(s.Value), printable(s.From))
	}
}
