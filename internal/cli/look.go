package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/remote"
)

func (a *app) psCommand() *cobra.Command {
	command := &cobra.Command{Use: "ps NAME", Short: "List a sandbox's commands", Example: "  hutch ps dev"}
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

func (a *app) statsCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "stats NAME", Short: "Show what a sandbox takes, and its limits", Example: "  hutch stats dev\n  hutch stats dev --heap keeper.pprof",
		Long: "Show a sandbox's use of the machine beside its limits. --json has its last 512 seconds.",
	}
	heap := command.Flags().String("heap", "", "also write a heap profile of its keeper to `FILE`")
	return a.workCommand(command, func(client *hutch.Client, name string, asJSON bool) (any, error) {
		stats, err := client.Stats(command.Context(), name)
		if err == nil && *heap != "" {
			err = a.writeHeapProfile(command.Context(), name, *heap)
		}
		if err != nil || asJSON {
			return stats, err
		}
		return nil, printStats(stats)
	})
}

func (a *app) writeHeapProfile(ctx context.Context, name, path string) error {
	if a.usesServer() {
		return remote.OnlyHere("a heap profile")
	}
	host, err := a.host()
	if err != nil {
		return err
	}
	var profile []byte
	if started, err := (lasting.Sandbox{Host: host, Name: name, Notify: say}).IfStarted(ctx, control.Request{Op: control.OpHeap}, &profile); err != nil {
		return err
	} else if !started {
		return hint.Wrap(fmt.Errorf("%q is stopped, so it has no keeper", name), "`hutch wake` starts it")
	}
	return hostpath.WriteFile(path, profile)
}

func printStats(s hutch.Stats) error {
	out, size := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0), policy.FormatSize
	fmt.Fprintf(out, "state\t%s\n", strings.TrimSuffix(stateOf(s.Sandbox)+" for "+ago(s.Changed)+", "+notes(s.Sandbox), ", "))
	if s.Limits.EnforcedBy == "" {
		return out.Flush()
	}
	var last hutch.Point
	if len(s.Pulse) > 0 {
		last = s.Pulse[len(s.Pulse)-1]
	}
	if s.State != "running" {
		last.CPU, last.Output = 0, 0
	}
	const width = 40
	l, cores := s.Limits, fmt.Sprintf("%.2f of %v cores", last.CPU, s.Limits.CPUs)
	if l.EnforcedBy == "watcher" {
		cores = fmt.Sprintf("%.2f cores, with no limit", last.CPU)
	}
	fmt.Fprintf(out, "cpu\t%s\t%s\n", cores, bars(s.Pulse, width, 1, cpuOf))
	fmt.Fprintf(out, "output\t%s/s\t%s\n", size(last.Output), bars(s.Pulse, width, 1000, outputOf))
	fmt.Fprintf(out, "memory\t%s of %s\t%s\n", size(last.RSS), size(l.Memory), bars(s.Pulse, width, 1, func(p hutch.Point) float64 { return float64(p.RSS) }))
	fmt.Fprintf(out, "virtual\t%s\t%s\n", size(last.VMS), bars(s.Pulse, width, 1, func(p hutch.Point) float64 { return float64(p.VMS) }))
	fmt.Fprintf(out, "pids\t%d of %d\ndisk\t%s of %s\n", s.Threads, l.Pids, size(s.Disk), size(l.Disk))
	fmt.Fprintf(out, "limits\tby %s, and disk by %s%s\n", l.EnforcedBy, l.DiskEnforcedBy, map[bool]string{true: "; boosted"}[s.Boosted])
	fmt.Fprintf(out, "keeper\tprocess %d\n", s.KeeperPID)
	return out.Flush()
}

func (a *app) logsCommand() *cobra.Command {
	var filter hutch.LogFilter
	command := &cobra.Command{
		Use: "logs NAME [ID]", Short: "Show what detached commands have printed", Example: "  hutch logs dev 3 -f",
		Long: "Show the last 1 to 2 MiB that a command of `exec -d` has printed, or that each has. The sandbox is not woken.",
		Args: cobra.RangeArgs(1, 2), ValidArgsFunction: a.completeNames(1),
	}
	command.Flags().BoolVarP(&filter.Follow, "follow", "f", false, "wait for more, until it ends")
	asJSON := command.Flags().Bool("json", false, "print one JSON object for each piece")
	command.RunE = a.action(func(ctx context.Context, client *hutch.Client, args []string) (err error) {
		if filter.ID, err = a.processID(args); err != nil {
			return err
		}
		list, _ := client.Processes(ctx, args[0])
		several := len(slices.DeleteFunc(list, func(p hutch.Process) bool { return !p.Detached })) > 1
		printer := logPrinter{labelled: several && filter.ID == 0, toTerminal: console.IsTerminal(os.Stdout)}
		for output, err := range client.Logs(ctx, args[0], filter) {
			text := strings.ReplaceAll(string(output.Data), "\r\n", "\n")
			if err == nil && *asJSON {
				err = json.NewEncoder(os.Stdout).Encode(map[string]any{"id": output.ID, "text": text})
			} else if err == nil {
				_, err = os.Stdout.WriteString(printer.format(output.ID, text))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	return command
}

// logPrinter keeps a log's bytes for a pipe. On a terminal it keeps only the text.
type logPrinter struct {
	labelled, toTerminal bool
	// unfinished is the id whose last line has no end yet.
	unfinished int
}

var escapes = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[ -/]*[0-Z\\^-~])|\x07`)
})

func (p *logPrinter) format(id int, text string) string {
	if p.toTerminal {
		text = strings.ReplaceAll(escapes().ReplaceAllString(text, ""), "\r", "\n")
	}
	var out strings.Builder
	for line := range strings.Lines(text) {
		if p.unfinished != id && p.unfinished != 0 {
			out.WriteByte('\n')
		}
		if p.unfinished != id && p.labelled {
			fmt.Fprintf(&out, "[%d] ", id)
		}
		line, ended := strings.CutSuffix(line, "\n")
		if p.toTerminal {
			line = printableWithTabs(line)
		}
		out.WriteString(line)
		if p.unfinished = id; ended {
			p.unfinished = 0
			out.WriteByte('\n')
		}
	}
	return out.String()
}
