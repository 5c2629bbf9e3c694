package code

import (
	"context"
	"strings"

	"github.com/hutch/hutch"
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
