package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
)

const (
	maxContent = 16 << 20
	maxError   = 4 << 10
)

type handler[In any] func(context.Context, *sdk.CallToolRequest, In) (*sdk.CallToolResult, error)

// effect is what a tool does to the sandbox. Clients choose by it what to confirm.
type effect int

const (
	looks    effect = iota
	adds            // and takes nothing away
	replaces        // and a second time changes nothing
	changes
	runs // anything, and reaches the allowed hosts
)

func add[In any](to *sdk.Server, name string, e effect, do handler[In], description string) {
	tool := &sdk.Tool{Name: name, Description: description, Annotations: &sdk.ToolAnnotations{
		ReadOnlyHint: e == looks, DestructiveHint: new(e >= replaces), IdempotentHint: e == looks || e == replaces, OpenWorldHint: new(e == runs),
	}}
	sdk.AddTool(to, tool, func(ctx context.Context, request *sdk.CallToolRequest, in In) (*sdk.CallToolResult, any, error) {
		defer reportProgress(ctx, request)()
		result, err := do(ctx, request, in)
		if err != nil {
			return nil, nil, errors.New(spell(err))
		}
		return result, nil, nil
	})
}

func spell(err error) string {
	return strings.Join(append([]string{err.Error()}, hutch.Hints(err)...), "\nhint: ")
}

// boundErrors is a middleware because the SDK's own complaints quote the arguments whole.
func boundErrors(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		result, err := next(ctx, method, request)
		if called, is := result.(*sdk.CallToolResult); is && called != nil && called.GetError() != nil {
			called.Content = text(clip(called.GetError().Error(), maxError, "")).Content
		}
		return result, err
	}
}

// reportProgress keeps a client from timing a long call out, until stop is called.
func reportProgress(ctx context.Context, request *sdk.CallToolRequest) (stop func()) {
	token := request.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	var reporting sync.WaitGroup
	done, began := make(chan struct{}), time.Now()
	reporting.Go(func() {
		for pause := time.Second; ; pause = min(2*pause, 5*time.Second) {
			select {
			case <-done:
				return
			case <-time.After(pause):
			}
			spent := time.Since(began).Round(time.Second)
			_ = request.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{
				ProgressToken: token, Progress: spent.Seconds(), Message: fmt.Sprint("running for ", spent),
			})
		}
	})
	return func() {
		close(done)
		reporting.Wait()
	}
}

func text(content string) *sdk.CallToolResult {
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: strings.ToValidUTF8(content, "\uFFFD")}}}
}

func refuse(next, format string, args ...any) error {
	return hint.Wrap(fmt.Errorf(format, args...), next)
}

func checkSize(field, value string, most int, next string) error {
	if len(value) > most {
		return refuse(next, "%s has %d bytes, and may have %d", field, len(value), most)
	}
	return nil
}
