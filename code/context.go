package code

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"syscall"
	"unicode"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/lang"
)

const labelPrefix = "code:"

// label names a context's process.
func label(language, name string) (string, error) {
	language, err := lang.Named(language)
	switch {
	case err != nil:
		return "", err
	case len(name) > 64 || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return "", hint.Wrap(fmt.Errorf("%.70q cannot name a context", name), "use at most 64 printable bytes")
	case language == TypeScript:
		language = JavaScript
	}
	return labelPrefix + cmp.Or(language, Python) + ":" + cmp.Or(name, DefaultContext), nil
}

// Contexts lists those that run. It does not wake the sandbox.
func (i *Interpreter) Contexts(ctx context.Context) ([]Context, error) {
	processes, err := i.client.Processes(ctx, i.sandbox)
	contexts := []Context{}
	for _, p := range processes {
		if rest, ours := strings.CutPrefix(p.Label, labelPrefix); ours && p.State == "running" {
			language, name, _ := strings.Cut(rest, ":")
			contexts = append(contexts, Context{Language: language, Name: name, ID: p.ID, RSS: p.RSS, Started: p.Started})
		}
	}
	return contexts, err
}

// find returns 0 if the context does not run.
func (i *Interpreter) find(ctx context.Context, language, name string) (id int, err error) {
	wanted, err := label(language, name)
	if err != nil {
		return 0, err
	}
	contexts, err := i.Contexts(ctx)
	for _, c := range contexts {
		if labelPrefix+c.Language+":"+c.Name == wanted {
			id = c.ID
		}
	}
	return id, err
}

// Interrupt is Ctrl-C for a context, which keeps its variables. The language is Python if it is empty.
// If there is no such context, the error has hutch.ReasonNotFound.
func (i *Interpreter) Interrupt(ctx context.Context, language, context string) error {
	id, err := i.find(ctx, language, context)
	if err != nil {
		return err
	}
	if id == 0 {
		return hint.Because(hint.NotFound, fmt.Errorf("no context %q runs in %q", cmp.Or(context, DefaultContext), i.sandbox),
			"`hutch code "+hint.ShellWord(i.sandbox)+" --contexts` lists them")
	}
	return i.client.Signal(ctx, i.sandbox, id, syscall.SIGINT)
}

// Restart ends a context and all that it started. The next call begins with no variables. That there is none is no error.
func (i *Interpreter) Restart(ctx context.Context, language, context string) error {
	id, err := i.find(ctx, language, context)
	if id == 0 {
		return err
	}
	if err = i.client.Kill(ctx, i.sandbox, id); hint.Is(err, hint.NotFound) {
		return nil
	}
	return err
}
