package code

import (
	"cmp"
	"context"
	"time"
)

const askTimeout = 20 * time.Second

// Run runs code.
func (i *Interpreter) Run(ctx context.Context, call Call) (Result, error) {
	language, err := languageNamed(call.Language)
	if err != nil {
		return Result{}, err
	}
	language, call.Timeout = cmp.Or(language, Detect(call.Code)), cmp.Or(call.Timeout, DefaultTimeout)
	if language != Shell {
		call.Code = map[bool]string{true: "python3", false: "node"}[language == Python] + " - <<'END_OF_CODE'\n" + call.Code + "\nEND_OF_CODE"
	}
	o := newOutput(call)
	result, err := i.runShell(ctx, call, o)
	result.Language = language
	i.keep(ctx, call, o, &result)
	return result, err
}
