package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

func (a *app) diffCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "diff NAME",
		Short: "Show what a sandbox did to its copy",
		Long: "Show a copy's commits and its changed files, committed or not. What your machine\n" +
			"would later run, and text that looks like a key, come first.",
		Example: `  hutch diff fix-login
  hutch diff fix-login --stat`,
	}
	stat := command.Flags().Bool("stat", false, "list the files, without their changes")
	exitCode := command.Flags().Bool("exit-code", false, "exit 1 if there is any work, and 2 on an error")
	noPager := command.Flags().Bool("no-pager", false, "print without a pager")
	return a.workCommand(command, func(client *hutch.Client, name string, asJSON bool) (any, error) {
		diff, err := client.Diff(command.Context(), name)
		if *exitCode && err != nil {
			a.status = statusUsage
		} else if *exitCode && len(diff.Files)+len(diff.Commits)+len(diff.Flags) > 0 {
			a.status = statusError
		}
		if *stat {
			diff.Patch = ""
		}
		if err != nil || asJSON {
			return diff, err
		}
		sayAll(diff.Notices)
		var text bytes.Buffer
		if printDiff(&text, diff); text.Len() > 0 && !*noPager && console.IsTerminal(os.Stdout) && page(text.Bytes(), diff.Project) {
			return nil, nil
		}
		_, err = text.WriteTo(os.Stdout)
		return nil, err
	})
}

// printFlags paints for screen, which is where out will end up.
func printFlags(out io.Writer, screen *os.File, flags []hutch.Flag) {
	fmt.Fprintln(out, paint(screen, yellow, "Look at these before you merge:"))
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, flag := range flags {
		fmt.Fprintf(table, "  %s\t%s\t%s\n", printable(flag.Path), flag.Kind, printable(flag.Why))
	}
	_ = table.Flush()
}

func printDiff(out *bytes.Buffer, diff hutch.Diff) {
	section := func() {
		if out.Len() > 0 {
			out.WriteByte('\n')
		}
	}
	if len(diff.Flags) > 0 {
		printFlags(out, os.Stdout, diff.Flags)
	}
	last := ""
	for _, commit := range diff.Commits {
		if ref := filepath.Join(commit.Repository, commit.Ref); ref != last {
			section()
			last = ref
			fmt.Fprintln(out, paint(os.Stdout, bold, "Commits on "+printable(strings.Replace(ref, "refs/heads/", "", 1))+":"))
		}
		fmt.Fprintf(out, "  %s %s\n", paint(os.Stdout, yellow, commit.ID[:10]), printable(commit.Subject))
	}
	if len(diff.Files) > 0 {
		section()
		printStat(out, diff.Files)
	}
	if diff.Patch != "" {
		section()
		printPatch(out, diff.Patch)
	}
}

func printStat(out io.Writer, files []hutch.FileChange) {
	fmt.Fprintln(out, paint(os.Stdout, bold, hint.Count(len(files), "file")+" changed:"))
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, file := range files {
		name, lines := file.Path, paint(os.Stdout, green, fmt.Sprint("+", file.Added))+" "+paint(os.Stdout, red, fmt.Sprint("-", file.Removed))
		if file.OldPath != "" {
			name = file.OldPath + " -> " + name
		}
		if file.Binary {
			lines = "binary"
		}
		fmt.Fprintf(table, "  %s\t%s\t%s\n", file.Status, printable(name), lines)
	}
	_ = table.Flush()
}

// printPatch keeps a patch's bytes for a pipe. On a terminal they could redraw the screen, and hide a line.
func printPatch(out *bytes.Buffer, patch string) {
	if !console.IsTerminal(os.Stdout) {
		out.WriteString(patch)
		return
	}
	colours := map[byte]string{'+': green, '-': red, '@': cyan, 'd': bold, '#': yellow}
	paints := paint(os.Stdout, bold, "") != ""
	for line := range strings.Lines(patch) {
		if text, colour := printableWithTabs(strings.TrimSuffix(line, "\n")), colours[line[0]]; paints && colour != "" {
			out.WriteString("\x1b[" + colour + "m" + text + "\x1b[0m\n")
		} else {
			out.WriteString(text + "\n")
		}
	}
}

// page reports whether a pager has shown the text. It is not looked for in the project.
func page(text []byte, project string) bool {
	pager := cmp.Or(os.Getenv("HUTCH_PAGER"), os.Getenv("PAGER"), "less")
	search := hostpath.Resolver{Tainted: []string{project}}.SearchPath(os.Getenv("PATH"))
	command := pagerCommand(pager, search)
	if command == nil {
		return false
	}
	command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(text), os.Stdout, nil
	command.Env = append(os.Environ(), "PATH="+strings.Join(search, string(os.PathListSeparator)), "LESS="+cmp.Or(os.Getenv("LESS"), "FRX"))
	// Ctrl-C is the pager's, which would otherwise be left holding the terminal.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	defer signal.Reset(os.Interrupt)
	_ = command.Run()
	return command.ProcessState != nil && command.ProcessState.ExitCode() != hutch.StatusNotFound
}
