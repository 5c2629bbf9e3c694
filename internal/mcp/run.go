package mcp

import (
	"cmp"
	"context"
	"fmt"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch/code"
	"github.com/hutch/hutch/internal/lang"
)

const (
	maxCode     = 1 << 20
	maxTimeout  = 3600
	maxPictures = 8
)

type runInput struct {
	Code     string   `json:"code,omitempty"`
	Language string   `json:"language,omitempty" jsonschema:"shell, python, javascript or typescript; by default as the code looks"`
	Context  string   `json:"context,omitempty" jsonschema:"a name for a separate set of variables"`
	Restart  bool     `json:"restart,omitempty" jsonschema:"drop the variables first; code may be left out"`
	Timeout  float64  `json:"timeout,omitempty" jsonschema:"seconds (default 300, at most 3600)"`
	Secrets  []string `json:"secrets,omitempty" jsonschema:"names of granted secrets, to have as environment variables"`
}

func (s *server) runCode(ctx context.Context, _ *sdk.CallToolRequest, in runInput) (*sdk.CallToolResult, error) {
	if in.Timeout < 0 || in.Timeout > maxTimeout {
		return nil, refuse("for longer work, use process_start", "timeout must be above 0, and at most %d", maxTimeout)
	}
	secrets, err := s.borrow(ctx, in.Secrets)
	if err = cmp.Or(err, checkSize("code", in.Code, maxCode, "put the data in a file with write or upload")); err != nil {
		return nil, err
	}
	if in.Restart {
		if in.Language, err = lang.Resolve(in.Language, in.Code); err != nil {
			return nil, err
		}
		outcome := "the shell keeps no variables, so nothing is restarted"
		if in.Language != code.Shell {
			outcome, err = "the "+in.Language+" context is restarted", s.interpreter.Restart(ctx, in.Language, in.Context)
		}
		if err != nil || in.Code == "" {
			return text(outcome), err
		}
	} else if in.Code == "" {
		return nil, refuse("give code, or set restart", "code is empty")
	}
	ran, err := s.interpreter.Run(ctx, code.Call{
		Code: in.Code, Language: in.Language, Context: in.Context, Secrets: secrets, Timeout: time.Duration(in.Timeout * float64(time.Second)),
	})
	if err != nil {
		return nil, err
	}
	result := text(ran.Text())
	// Output is short already, but values, however many, come on top of it.
	if told := ran.Text(); len(told) > maxOutput {
		if result, err = s.show(ctx, told, maxOutput); err != nil {
			return nil, err
		}
	}
	result.Content, result.IsError = append(result.Content, pictures(ran.Displays)...), ran.Status != 0
	return result, nil
}

// pictures takes no more in all than one may have, since clients bound a whole message.
func pictures(displays []code.Display) (content []sdk.Content) {
	left, room := 0, maxImage
	for _, display := range displays {
		picture := &sdk.ImageContent{Data: display.PNG, MIMEType: "image/png"}
		if len(display.PNG) == 0 {
			picture = &sdk.ImageContent{Data: display.JPEG, MIMEType: "image/jpeg"}
		}
		switch size := len(picture.Data); {
		case size == 0:
		case size > room || len(content) == maxPictures:
			left++
		default:
			content, room = append(content, picture), room-size
		}
	}
	if left > 0 {
		content = append(content, &sdk.TextContent{Text: fmt.Sprintf("[%d pictures left out: a call shows %d, of %d bytes in all]", left, maxPictures, maxImage)})
	}
	return content
}
