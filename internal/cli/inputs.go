package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

// addInputFlags returns what reads them. usual is the file to take if no flag gives any.
func addInputFlags(command *cobra.Command) func(usual string) ([]string, error) {
	const maxInputs = 16 << 20
	given := command.Flags().StringArrayP("input", "i", nil, "add one input, as `TEXT`")
	path := command.Flags().String("inputs", "", "add an input for each line of `FILE`, or of stdin for -")
	nul := command.Flags().BoolP("null", "0", false, "inputs end with a NUL, as from `find -print0`")
	return func(usual string) ([]string, error) {
		if *path == "" && (len(*given) > 0 || usual == "") {
			return *given, nil
		}
		file, err := os.Stdin, error(nil)
		if cmp.Or(*path, usual) != "-" {
			if file, err = os.Open(*path); err != nil {
				return nil, hint.Wrap(err, "--inputs takes a file with one input on each line")
			}
			defer file.Close()
		} else if *path == "" && console.IsTerminal(file) {
			return nil, hint.Wrap(errors.New("there is no input"), "pipe in one a line, or give each with -i")
		}
		data, err := io.ReadAll(io.LimitReader(file, maxInputs+1))
		text, separator := string(data), "\x00"
		if err == nil && !*nul {
			text, err = policy.DecodeText(data)
			text, separator = strings.ReplaceAll(text, "\r\n", "\n"), "\n"
		}
		inputs := append(*given, slices.DeleteFunc(strings.Split(text, separator), func(input string) bool { return input == "" })...)
		switch {
		case len(data) > maxInputs:
			err = fmt.Errorf("the inputs are over %d MiB", maxInputs>>20)
		case err != nil || !utf8.ValidString(text):
			err = cmp.Or(err, errors.New("the inputs are not UTF-8"))
		case len(inputs) == 0:
			err = errors.New("there is no input")
		}
		return inputs, hint.Wrap(err, "give one on each line; for NULs between them, add -0")
	}
}
