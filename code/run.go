package code

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/lang"
)

// MaxCode is the most bytes of a Call's Code.
const MaxCode = 8 << 20

// askTimeout bounds the commands that we run for ourselves.
const askTimeout = 20 * time.Second

// Run runs code and waits for it. Code that fails, crashes or times out is no error: see the Result.
// If ctx ends first, the code is interrupted, and the Result has the output so far.
func (i *Interpreter) Run(ctx context.Context, call Call) (result Result, err error) {
	if call.Language, err = lang.Named(call.Language); err != nil {
		return result, err
	}
	switch {
	case len(call.Code) > MaxCode:
		return result, hint.Because(hint.TooLarge, fmt.Errorf("the code is over %d MiB", MaxCode>>20), "put the data in a file, and read it from there")
	case call.Timeout < 0:
		return result, hint.Wrap(errors.New("the timeout is negative"), "give one like 90s")
	case call.Language == "":
		call.Language = i.detect(ctx, call)
	}
	call.Timeout = cmp.Or(call.Timeout, DefaultTimeout)
	o := newOutput(call)
	if call.Language == Shell && !call.Notebook {
		result, err = i.runShell(ctx, call, o)
	} else {
		result, err = i.runInContext(ctx, call, o)
	}
	if result.Language = call.Language; result.TimedOut {
		timeout := Error{Name: "Timeout", Value: fmt.Sprintf("the code was stopped after %v", call.Timeout)}
		if result.Error != nil && result.Error.Traceback != "" {
			timeout.Traceback = result.Error.Traceback + "\n" + timeout.String() // it shows where the time went
		}
		result.Status, result.Error = hutch.StatusTimeout, &timeout
	}
	if err != nil {
		result.Stdout, result.Stderr = o.stdout.String(), o.stderr.String()
		return result, err
	}
	i.keep(ctx, call, o, &result)
	i.adviseInstall(ctx, call, &result)
	return result, nil
}

// detect is lang.Detect, but a Python variable wins over the program `date` or JavaScript's `console`.
func (i *Interpreter) detect(ctx context.Context, call Call) string {
	language, name := lang.Detect(call.Code), strings.TrimSpace(call.Code)
	if strings.HasPrefix(name, "console.") {
		name = "console"
	}
	if language == Python || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		return language
	}
	if id, _ := i.find(ctx, Python, call.Context); id == 0 {
		return language
	}
	// A busy context must not hold up `ls` for long.
	probe := Call{Code: name, Language: Python, Context: call.Context, probe: true}
	if result, err := i.converse(ctx, probe, newOutput(probe), time.Now().Add(time.Second)); err == nil && result.Status == 0 {
		return Python
	}
	return language
}
