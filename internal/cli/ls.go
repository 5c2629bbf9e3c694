package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/pulse"
)

func (a *app) lsCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List sandboxes, runs, and copies that wait", Example: "  hutch ls --watch\n  hutch ls --json", Args: cobra.NoArgs}
	watch := command.Flags().BoolP("watch", "w", false, "draw each one's CPU and output live")
	asJSON := command.Flags().Bool("json", false, "print one JSON array; with --watch, one a second")
	command.RunE = a.action(func(ctx context.Context, client *hutch.Client, _ []string) error {
		if *watch {
			return watchList(ctx, client, *asJSON)
		}
		sandboxes, err := client.List(ctx)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(sandboxes)
		}
		if len(sandboxes) == 0 && console.IsTerminal(os.Stdout) {
			say("there are none; `hutch create NAME` makes one")
		}
		_, err = os.Stdout.WriteString(listTable(sandboxes, 0))
		return err
	})
	return command
}

func watchList(ctx context.Context, client *hutch.Client, asJSON bool) (err error) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	redraws := console.IsTerminal(os.Stdout) && !asJSON
	if redraws {
		// The second screen, with no cursor and no wrapping.
		fmt.Print("\x1b[?1049h\x1b[?25l\x1b[?7l")
		defer fmt.Print("\x1b[?7h\x1b[?25h\x1b[?1049l")
	}
	for tick := time.Tick(time.Second); err == nil; {
		switch sandboxes, failure := client.List(ctx); {
		case ctx.Err() != nil:
		case failure != nil:
			return failure
		case asJSON:
			err = json.NewEncoder(os.Stdout).Encode(sandboxes)
		case redraws:
			// Those that need a person must not be the ones that fall off the screen.
			slices.SortStableFunc(sandboxes, func(a, b hutch.Sandbox) int { return cmp.Or(b.Needs-a.Needs, stateOrder(a)-stateOrder(b)) })
			columns, rows, _ := term.GetSize(int(os.Stdout.Fd()))
			if rows > 2 {
				sandboxes = sandboxes[:min(len(sandboxes), rows-2)]
			}
			_, err = fmt.Print("\x1b[H" + strings.ReplaceAll(cmp.Or(listTable(sandboxes, barsThatFit(sandboxes, columns)), "no sandboxes yet\n"), "\n", "\x1b[K\n") + "\x1b[J")
		default:
			_, err = fmt.Println(listTable(sandboxes, maxBars))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
	}
	return err
}

func stateOrder(s hutch.Sandbox) int {
	return slices.Index([]string{"running", "asleep", "stopped"}, s.State)
}

const maxBars = 20

func barsThatFit(sandboxes []hutch.Sandbox, columns int) int {
	const otherColumns = 54
	name := 0
	for _, s := range sandboxes {
		name = max(name, len(s.Name))
	}
	return min(max((columns-name-otherColumns)/2, 3), maxBars)
}

// listTable shows the pulse if width, which is in bars, is not 0.
func listTable(sandboxes []hutch.Sandbox, width int) string {
	var text strings.Builder
	out := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for i, s := range sandboxes {
		heading, columns := "WORKSPACE\tSINCE\tPROJECT", s.Workspace+"\t"+ago(s.Changed)+"\t"+printable(cmp.Or(s.Project, "-"))
		if width > 0 {
			heading, columns = "CPU\tOUTPUT\tMEMORY", pulseColumns(s, width)
		}
		if i == 0 {
			fmt.Fprintf(out, "NAME\tSTATE\t%s\tNOTES\n", heading)
		}
		fmt.Fprintf(out, "%s\t%s\t%s\t%s\n", printable(s.Name), stateOf(s), columns, notes(s))
	}
	_ = out.Flush()
	// Only now, since colours would upset the widths.
	lines := strings.SplitAfter(text.String(), "\n")
	for i, s := range sandboxes {
		if name := printable(s.Name); s.NeedsYou {
			lines[i+1] = name + strings.Replace(lines[i+1][len(name):], stateOf(s), paint(os.Stdout, red, stateOf(s)), 1)
		}
	}
	return strings.Join(lines, "")
}

func stateOf(s hutch.Sandbox) string {
	if s.NeedsYou {
		return fmt.Sprintf("needs you (%d)", s.Needs)
	}
	return s.State
}

func notes(s hutch.Sandbox) string {
	var items []string
	if s.NeedsYou && s.State != "running" {
		items = append(items, s.State)
	}
	for _, port := range s.Ports {
		items = append(items, fmt.Sprintf("127.0.0.1:%d->%d", port.Host, port.Inside))
	}
	if s.Reason != "" {
		items = append(items, printable(s.Reason))
	}
	return strings.Join(items, ", ")
}

func pulseColumns(s hutch.Sandbox, width int) string {
	if len(s.Pulse) == 0 {
		return "-\t-\t-"
	}
	last := s.Pulse[len(s.Pulse)-1]
	if s.State != "running" {
		return "-\t-\t" + policy.FormatSize(last.RSS)
	}
	return fmt.Sprintf("%s %3.0f%%\t%s %11s\t%s", bars(s.Pulse, width, 1, cpuOf), 100*last.CPU,
		bars(s.Pulse, width, 1000, outputOf), policy.FormatSize(last.Output)+"/s", policy.FormatSize(last.RSS))
}

func cpuOf(p hutch.Point) float64    { return p.CPU }
func outputOf(p hutch.Point) float64 { return float64(p.Output) }

// bars draws the last width points, against full or their own peak.
func bars(points []hutch.Point, width int, full float64, value func(hutch.Point) float64) string {
	var values []float64
	for _, point := range points[max(len(points)-width, 0):] {
		values = append(values, value(point))
	}
	return strings.Repeat(" ", width-len(values)) + pulse.Bars(values, full)
}

func ago(then time.Time) string {
	switch span := time.Since(then); {
	case then.IsZero():
		return "-"
	case span < time.Minute:
		return fmt.Sprintf("%ds", span/time.Second)
	case span < time.Hour:
		return fmt.Sprintf("%dm", span/time.Minute)
	case span < 48*time.Hour:
		return fmt.Sprintf("%dh", span/time.Hour)
	default:
		return fmt.Sprintf("%dd", span/(24*time.Hour))
	}
}
