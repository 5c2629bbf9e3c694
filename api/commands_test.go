package api_test

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch/hutch/internal/cli"
	"github.com/hutch/hutch/internal/server"
)

func TestCommandsAndFlagsStay(t *testing.T) {
	keeps(t, "commands.txt", append(describeCommand(cli.Commands()), describeCommand(server.Commands())...))
}

// describeCommand leaves out what is hidden, which is no promise.
func describeCommand(command *cobra.Command) []string {
	if command.Hidden {
		return nil
	}
	path := command.CommandPath()
	lines := []string{path}
	for _, alias := range command.Aliases {
		lines = append(lines, command.Parent().CommandPath()+" "+alias+" = "+path)
	}
	command.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		value := " VALUE"
		if _, repeats := f.Value.(pflag.SliceValue); repeats {
			value += "..."
		} else if f.NoOptDefVal != "" {
			value = ""
		}
		if command.PersistentFlags().Lookup(f.Name) != nil {
			value += " (inherited)"
		}
		if lines = append(lines, path+" --"+f.Name+value); f.Shorthand != "" {
			lines = append(lines, path+" -"+f.Shorthand+" = --"+f.Name)
		}
	})
	for _, sub := range command.Commands() {
		lines = append(lines, describeCommand(sub)...)
	}
	return lines
}
