package code

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
)

// grace is how long a kernel has to heed an interrupt.
const grace = 2 * time.Second

const lostVariables = "the context has ended, so its variables are lost; the next call starts a new one"

var (
	errNoTurn = errors.New("the context stayed busy")
	// errStale means that a kernel of an earlier call ended before it took this one.
	errStale = errors.New("the context ended before the code began")
)

func (i *Interpreter) runInContext(ctx context.Context, call Call, o *output) (Result, error) {
	deadline := time.Now().Add(call.Timeout)
	result, err := i.converse(ctx, call, o, deadline)
	if errors.Is(err, errStale) {
		result, err = i.converse(ctx, call, o, deadline)
		result.Notices = append(result.Notices, "an earlier call had left the context stuck or dead, so this one began without its variables")
	}
	if errors.Is(err, errNoTurn) {
		return Result{TimedOut: true, Notices: []string{"the code never began, since the context was busy: interrupt it, or use another"}}, nil
	}
	return result, err
}

// join waits for the context's turn. Most calls find it running, and need not send its source.
func (i *Interpreter) join(ctx context.Context, call Call) (*hutch.Joint, error) {
	name, err := label(call.Language, call.Context)
	if err != nil {
		return nil, err
	}
	join := hutch.Join{Label: name, Alone: true, Secrets: call.Secrets}
	joint, err := i.client.Join(ctx, i.sandbox, join)
	if hint.Is(err, hint.NotFound) {
		join.Start = kernelCommand(call)
		return i.client.Join(ctx, i.sandbox, join)
	}
	return joint, err
}

// converse sends a kernel one request, and reads its answer.
func (i *Interpreter) converse(ctx context.Context, call Call, o *output, deadline time.Time) (Result, error) {
	env, err := environment(call.Env)
	if err != nil {
		return Result{}, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	waiting := time.AfterFunc(time.Until(deadline), func() { cancel(errNoTurn) })
	joint, err := i.join(ctx, call)
	if waiting.Stop(); err != nil {
		return Result{}, cmp.Or(context.Cause(ctx), err)
	}
	defer joint.Close()
	for _, entry := range joint.Env {
		name, standIn, _ := strings.Cut(entry, "=")
		env[name] = standIn
	}
	nonce := rand.Text()
	line, err := request{nonce, call.Code, call.Language == TypeScript, env, call.Notebook, call.probe}.line(call.Language)
	if err != nil {
		return Result{}, err
	}
	// The first newline ends what a caller that died may have left. The kernel may not read until we have.
	go func() { _, _ = joint.Write(slices.Concat([]byte("\n"), line, []byte("\n"))) }()

	var timedOut atomic.Bool
	overdue := time.AfterFunc(time.Until(deadline), func() {
		timedOut.Store(true)
		i.stop(ctx, joint.ID, cancel)
	})
	defer overdue.Stop()
	// A kernel that is slow to begin is still in a call whose caller has gone.
	unbegun, begin := context.WithCancel(ctx)
	defer begin()
	if !joint.New {
		defer time.AfterFunc(grace, func() { i.stop(unbegun, joint.ID, cancel) }).Stop()
	}

	a := newAnswer(nonce, &o.stdout, &o.stderr, call.OnDisplay)
	a.whole = call.Notebook
	for err == nil && !a.complete() {
		var data []byte
		var stderr bool
		if data, stderr, err = joint.Next(); stderr {
			a.stderr.feed(data)
		} else if a.stdout.feed(data); a.begun() {
			begin()
		}
	}
	overdue.Stop()
	result := a.result()
	if err != nil && !errors.Is(err, io.EOF) {
		return result, err
	}
	result.TimedOut = timedOut.Load()
	ended, err := joint.Leave()
	result.Limit, result.Refusals = ended.Limit, ended.Refusals
	switch {
	case a.complete():
		// A stop, or a crash between calls, leaves no other trace.
		if joint.New && result.Error != nil && slices.Contains([]string{"NameError", "ReferenceError"}, result.Error.Name) {
			result.Notices = append(result.Notices, "this call started a new context, which has no variables from earlier ones")
		}
	case !a.begun() && !joint.New && !result.TimedOut:
		return result, errStale
	case !a.begun() && joint.New:
		_, _ = io.WriteString(&o.stderr, a.early.String())
		result.Status, result.Error = cmp.Or(ended.Status, 1), &Error{Name: "Crash", Value: "the interpreter did not start"}
	default:
		result.Status, result.Notices = ended.Status, append(result.Notices, lostVariables)
		if ended.Status != 0 {
			result.Error = &Error{Name: "Crash", Value: describeEnd(ended.Status)}
		}
	}
	return result, err
}

// stop interrupts a kernel, and then ends it, unless ctx ends first.
func (i *Interpreter) stop(ctx context.Context, id int, giveUp context.CancelCauseFunc) {
	heeds := func(signal syscall.Signal, within time.Duration) bool {
		if ctx.Err() == nil {
			_ = i.client.Signal(ctx, i.sandbox, id, signal) // it fails if the kernel has just ended
		}
		select {
		case <-ctx.Done():
			return true
		case <-time.After(within):
			return false
		}
	}
	if heeds(syscall.SIGINT, grace) || heeds(syscall.SIGKILL, askTimeout) {
		return
	}
	giveUp(hint.Wrap(errors.New("the interpreter cannot be stopped"), "`hutch stop "+hint.ShellWord(i.sandbox)+"` ends all that runs there"))
}

func describeEnd(status int) string {
	if status > 128 && status <= 128+64 {
		return fmt.Sprintf("the interpreter was ended by signal %d (%v)", status-128, syscall.Signal(status-128))
	}
	return fmt.Sprintf("the interpreter exited with status %d", status)
}

// environment reads NAME=VALUE, and NAME for the caller's own value.
func environment(entries []string) (map[string]string, error) {
	env := map[string]string{}
	for _, entry := range entries {
		name, value, set := strings.Cut(entry, "=")
		if name == "" || strings.ContainsRune(entry, 0) {
			return nil, hint.Wrap(fmt.Errorf("%.40q cannot be a variable", name), "write NAME=VALUE, with no NUL in it")
		}
		if !set {
			value, set = os.LookupEnv(name)
		}
		if set {
			env[name] = value
		}
	}
	return env, nil
}
