package code

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
)

// shellScript reads the code from stdin, since an argument holds only 128 KiB, and shows in every process list.
const shellScript = `run='HUTCH_CODE=$(cat) && eval "$HUTCH_CODE" </dev/null'
command -v bash >/dev/null && exec bash -c "$run" bash
exec sh -c "$run" sh`

func (i *Interpreter) runShell(ctx context.Context, call Call, o *output) (Result, error) {
	ended, err := i.client.Exec(ctx, i.sandbox, hutch.Exec{
		Args: []string{"sh", "-c", shellScript}, Dir: call.Dir, User: call.User, Env: call.Env, Secrets: call.Secrets, Timeout: call.Timeout,
		Stdin: strings.NewReader(call.Code), Stdout: &o.stdout, Stderr: &o.stderr,
	})
	return Result{Status: ended.Status, TimedOut: ended.TimedOut, Limit: ended.Limit, Refusals: ended.Refusals}, err
}

var (
	shellName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]*$`) })
	// shellEscapes also hide each #, so that only a whole line ends with one.
	shellEscapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`, "#", `\043`)
)

// shellLine is a request as assignments, since bash reads no JSON.
func (r request) shellLine() ([]byte, error) {
	if strings.ContainsRune(r.Code, 0) {
		return nil, hint.Wrap(errors.New("the shell cannot run code with a NUL in it"), `write it as \0 for printf`)
	}
	quote := func(text string) string { return "$'" + shellEscapes.Replace(text) + "'" }
	var env strings.Builder
	for name, value := range r.Env {
		if !shellName().MatchString(name) {
			return nil, hint.Wrap(fmt.Errorf("%.40q cannot be a variable of the shell's", name), "use letters, digits and _")
		}
		env.WriteString(name + "=" + quote(value) + " ")
	}
	return fmt.Appendf(nil, "__hutch_nonce=%s __hutch_code=%s __hutch_run=%s #end", r.Nonce, quote(r.Code), quote(env.String())), nil
}
