package cli

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

const maxRefusalsShown = 8

func (a *app) runCommand() *cobra.Command {
	var policy hutch.Policy
	var name, reportPath string
	command := &cobra.Command{
		Use:                   "run [FLAGS] [--] [COMMAND...]",
		DisableFlagsInUseLine: true,
		Short:                 "Run a command in a new sandbox",
		Long: "Run a command in a new sandbox, or a shell if none is given. Flags end at the command.\n\n" +
			"The exit status is the command's own, or 128+n for signal n, 124 for a timeout,\n" +
			"125 if hutch failed, 126 if the command is not executable, 127 if it is not found.",
		Example: `  hutch run claude -p 'fix the failing test'
  hutch run --net off npm test
  hutch run --allow docs.example.com --ro ~/notes pi
  hutch run --secret GH_TOKEN@api.github.com gh issue list
  hutch run --route localhost:5432=127.0.0.1:5432 psql -h localhost`,
		RunE: func(command *cobra.Command, args []string) error {
			client, err := a.client()
			if err != nil {
				return err
			}
			file, err := a.openReport(reportPath)
			if err != nil {
				return err
			}
			result, err := client.Run(command.Context(), policy, hutch.Command{
				Args: args, Name: name, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Foreground: true, Report: reportPath != "",
			})
			if failure := file.write(result, err); failure != nil {
				result.Status, err = hutch.StatusFailed, cmp.Or(err, failure)
			}
			a.report(result, policy.Timeout)
			return err
		},
	}
	addPolicyFlags(command, &policy)
	command.Flags().StringVar(&name, "name", "", "the sandbox's `NAME`, for its events and its copy")
	command.Flags().StringVar(&reportPath, "report", "", "write the changes, the refusals and the usage to `FILE`, as JSON")
	return command
}

// report takes a command's status, and says what else there is to say of its end.
func (a *app) report(result hutch.Result, timeout time.Duration) {
	if a.status = result.Status; result.TimedOut && timeout > 0 {
		say(fmt.Sprintf("the command was ended after %v (--timeout)", timeout))
	} else if result.TimedOut {
		say("the command was ended by the sandbox's --timeout")
	}
	summarise(result)
	warnOfFlags(result.Flags)
	if result.Interrupted {
		console.PassOnInterrupt()
	}
}

func summarise(result hutch.Result) {
	result.Refusals = slices.DeleteFunc(slices.Clone(result.Refusals), func(r hutch.Refusal) bool { return r.Rule == policy.TelemetryRule })
	for _, refusal := range result.Refusals[:min(len(result.Refusals), maxRefusalsShown)] {
		line := "refused " + subject(refusal.Host, refusal.Port, refusal.Method, refusal.Path)
		if refusal.Count > 1 {
			line += fmt.Sprintf(" (%d times)", refusal.Count)
		}
		if line += ": " + refusal.Reason; refusal.Remedy != "" {
			line += "; to allow it: " + refusal.Remedy
		}
		say(line)
	}
	if len(result.Refusals) > maxRefusalsShown {
		sayHint("there were more: `hutch events --denied " + hint.ShellWord(result.Name) + "` lists them all")
	}
}

// subject names what an event is about: a host, a request, a ref or a file.
func subject(host string, port int, method, path string) string {
	if port != 0 {
		host = net.JoinHostPort(host, strconv.Itoa(port))
	}
	if strings.HasPrefix(path, "refs/") {
		return "a push of " + path
	}
	return strings.TrimSpace(method + " " + host + path)
}

func warnOfFlags(flags []hutch.Flag) {
	var items []string
	for _, flag := range flags {
		items = append(items, flag.Path+" ("+flag.Kind+")")
	}
	if len(items) > 0 {
		say("changed during this run, and worth a look before you use it: " + hint.List(items))
	}
}
