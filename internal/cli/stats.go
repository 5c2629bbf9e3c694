package cli

import (
	"context"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/remote"
)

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
