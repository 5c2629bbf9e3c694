package plan

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/hutch/hutch/internal/hint"
)

// placeholder stands for the input, as a whole argument.
const placeholder = "{}"

var (
	plainName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\w[\w.-]{0,40}$`) })
	shellFlag = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^-[a-z]*c[a-z]*$`) })
)

// Command is a script for sh, or a program with its arguments.
type Command struct {
	Script string   `json:"script,omitempty"`
	Args   []string `json:"args,omitempty"`
}

func (c Command) isZero() bool {
	return strings.TrimSpace(c.Script) == "" && cmp.Or(c.Args[:min(len(c.Args), 1)]...) == ""
}

func (c Command) words() []string { return append([]string{c.Script}, c.Args...) }

// String is for people.
func (c Command) String() string {
	var words []string
	for _, arg := range c.Args {
		words = append(words, hint.ShellWord(arg))
	}
	return cmp.Or(c.Script, strings.Join(words, " "))
}

// program chooses the agent and the toolchain. A path would share its folder, which is not a plan's to ask for.
func (c Command) program() string {
	if first := cmp.Or(slices.Concat(c.Args, strings.Fields(c.Script))...); plainName().MatchString(first) {
		return first
	}
	return "sh"
}

// splices returns the word that would make an input part of other text, or code.
func (c Command) splices() string {
	if strings.Contains(c.Script, " -exec ") || strings.Contains(c.Script, "xargs ") {
		return "" // a {} is then find's or xargs's own
	}
	// An argument after one of these is a script.
	wantsCode := func(i int) bool { return i > 0 && isShell(c.Args[0]) && shellFlag().MatchString(c.Args[i]) }
	if wantsCode(len(c.Args) - 1) {
		return c.String() // the input would come last, as the script
	}
	for i, word := range c.words() {
		isCode := i == 1 || wantsCode(i-2)
		if strings.Contains(word, placeholder) && (word != placeholder || i == 0 || isCode) {
			return word
		}
	}
	return ""
}

func isShell(program string) bool {
	return slices.Contains([]string{"sh", "bash", "dash", "zsh", "ksh"}, filepath.Base(program))
}

// Argv gives a script the input as $1. appends means that a program with no placeholder gets it last.
func (c Command) Argv(input *string, appends bool) []string {
	args := slices.Clone(c.Args)
	if c.Script != "" {
		args, appends = []string{"sh", "-c", c.Script, "sh"}, true
	} else if len(args) >= 3 && isShell(args[0]) && shellFlag().MatchString(args[len(args)-2]) {
		args = append(args, "sh") // or the input would be $0
	}
	if input == nil {
		return args
	}
	for i, arg := range c.Args {
		if arg == placeholder {
			args[i], appends = *input, false
		}
	}
	if appends {
		args = append(args, *input)
	}
	return args
}
