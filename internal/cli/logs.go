package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/console"
)

func (a *app) logsCommand() *cobra.Command {
	var filter hutch.LogFilter
	command := &cobra.Command{
		Use: "logs NAME [ID]", Short: "Show what detached commands and services have printed", Example: "  hutch logs dev 3 -f",
		Long: "Show the last 1 to 2 MiB that a command of `exec -d`, or a lasting sandbox's service, has printed, or that each has. The sandbox is not woken.",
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
