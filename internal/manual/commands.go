// Package manual makes the man pages and docs/reference from the programs' own definitions. Neither program links it.
package manual

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch/hutch/internal/cli"
	"github.com/hutch/hutch/internal/server"
)

// Programs returns the command lines of hutch and hutchd.
func Programs() []*cobra.Command {
	programs := []*cobra.Command{cli.Commands(), server.Commands()}
	for _, root := range programs {
		root.InitDefaultCompletionCmd()
	}
	return programs
}

// tree lists a command and all that its help shows beneath it. The shells of `completion` need no entries of their own.
func tree(command *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{command}
	for _, below := range command.Commands() {
		if below.IsAvailableCommand() && command.Name() != "completion" {
			all = append(all, tree(below)...)
		}
	}
	return all
}

func synopsis(command *cobra.Command) string {
	if command.Runnable() {
		return command.UseLine()
	}
	var names []string
	for _, below := range command.Commands() {
		if below.IsAvailableCommand() {
			names = append(names, below.Name())
		}
	}
	if !command.HasParent() {
		names = []string{"COMMAND"}
	}
	return command.CommandPath() + " " + strings.Join(names, "|")
}

func description(command *cobra.Command) string {
	if command.Long == "" || command.Name() == "completion" {
		return command.Short + "."
	}
	return strings.TrimSpace(command.Long)
}

func example(command *cobra.Command) string {
	return strings.ReplaceAll("\n"+command.Example, "\n  ", "\n")[1:]
}

// option is a flag as --help shows it.
type option struct{ name, spelling, usage string }

func options(flags *pflag.FlagSet) (all []option) {
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden || f.Deprecated != "" {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		spelling := "--" + f.Name
		if f.Shorthand != "" {
			spelling = "-" + f.Shorthand + ", " + spelling
		}
		if f.NoOptDefVal == "" {
			spelling += " " + value
		}
		if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, f.DefValue) {
			usage += " (default " + f.DefValue + ")"
		}
		all = append(all, option{f.Name, spelling, usage})
	})
	return all
}
