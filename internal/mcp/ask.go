package mcp

import (
	"cmp"
	"context"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	maxQuestion = 4 << 10
	maxChoices  = 20
	maxChoice   = 200
	field       = "answer"
)

func canAsk(request *sdk.CallToolRequest) bool {
	client := request.ClientCapabilities()
	return client != nil && client.Elicitation != nil && (client.Elicitation.Form != nil || client.Elicitation.URL == nil)
}

// ask returns a form with one field. The tool is then called again, with the answer and state.
// The newest revision of the protocol elicits only in this way, and the SDK translates for the older ones.
func ask(message string, schema map[string]any, state string) *sdk.CallToolResult {
	return &sdk.CallToolResult{RequestState: state, InputRequests: sdk.InputRequestMap{field: &sdk.ElicitParams{
		Message:         message,
		RequestedSchema: map[string]any{"type": "object", "properties": map[string]any{field: schema}, "required": []string{field}},
	}}}
}

// answerTo returns a nil value if the user declined.
func answerTo(request *sdk.CallToolRequest) (value any, asked bool) {
	result, asked := request.Params.InputResponses[field].(*sdk.ElicitResult)
	if asked && result != nil && result.Action == "accept" {
		value = result.Content[field]
	}
	return value, asked
}

type askInput struct {
	Question string   `json:"question"`
	Choices  []string `json:"choices,omitempty" jsonschema:"answers to pick from; without them the user types one"`
}

func askUser(_ context.Context, request *sdk.CallToolRequest, in askInput) (*sdk.CallToolResult, error) {
	if value, asked := answerTo(request); asked {
		answer, _ := value.(string)
		return text(clip(cmp.Or(answer, "[the user gave no answer]"), maxOutput, "")), nil
	}
	if !canAsk(request) {
		return nil, refuse("ask in your reply instead", "this client cannot show questions")
	}
	if strings.TrimSpace(in.Question) == "" || len(in.Choices) > maxChoices {
		return nil, refuse("ask one thing at a time", "it takes a question, and at most %d choices", maxChoices)
	}
	err := checkSize("question", in.Question, maxQuestion, "ask one thing at a time")
	for _, choice := range in.Choices {
		err = cmp.Or(err, checkSize("a choice", choice, maxChoice, "explain it in the question"))
	}
	schema := map[string]any{"type": "string", "title": "Answer"}
	if len(in.Choices) > 0 {
		schema["enum"] = in.Choices
	}
	// The first words keep a question from passing for one of hutch's own.
	return ask("The agent asks: "+in.Question, schema, ""), err
}
