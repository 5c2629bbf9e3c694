package code

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/hutch/hutch"
)

// Result is what a Call did.
type Result struct {
	Language string `json:"language"`
	// Stdout and Stderr are valid UTF-8. Of long output they hold the head and the tail,
	// and OutputFile names a file in the sandbox with the first 16 MiB of both.
	Stdout     string    `json:"stdout"`
	Stderr     string    `json:"stderr"`
	OutputFile string    `json:"output_file,omitempty"`
	Displays   []Display `json:"displays,omitempty"`
	// Error is what the code raised, or why it did not finish. A shell that fails has only a Status.
	Error *Error `json:"error,omitempty"`
	// Status is 0 only for success: 1 after an exception, 124 after a timeout, 130 after an interrupt, else the exit status.
	Status int `json:"status"`
	// Count numbers the calls of a context, from 1.
	Count    int  `json:"count,omitempty"`
	TimedOut bool `json:"timed_out"`
	// Install is a shell command that adds the missing module or program to this sandbox.
	Install string `json:"install,omitempty"`
	// Limit and Refusals are as in hutch.Result, for the time of the call.
	Limit    string          `json:"limit,omitempty"`
	Refusals []hutch.Refusal `json:"refusals,omitempty"`
	// Notices are what else the caller should know, such as that variables were lost.
	Notices []string `json:"notices,omitempty"`
}

// Display is a value in each form that it has.
type Display struct {
	// Main marks the value of the last expression.
	Main     bool            `json:"main"`
	Text     string          `json:"text,omitempty"`
	HTML     string          `json:"html,omitempty"`
	Markdown string          `json:"markdown,omitempty"`
	SVG      string          `json:"svg,omitempty"`
	LaTeX    string          `json:"latex,omitempty"`
	PNG      []byte          `json:"png,omitempty"`
	JPEG     []byte          `json:"jpeg,omitempty"`
	PDF      []byte          `json:"pdf,omitempty"`
	JSON     json.RawMessage `json:"json,omitempty"`
	// Data holds a DataFrame's first 1000 rows, or with Notebook all, as an object with an array for each column.
	Data json.RawMessage `json:"data,omitempty"`
	// Chart, which is what a figure plots, and JavaScript come only with Notebook.
	Chart      json.RawMessage `json:"chart,omitempty"`
	JavaScript string          `json:"javascript,omitempty"`
}

// Error is an exception. The Name is "Timeout" or "Crash" if the code could raise none.
type Error struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Traceback, if there is one, includes the Name and the Value.
	Traceback string `json:"traceback,omitempty"`
}

// String returns the traceback, or else the name and the value.
func (e *Error) String() string {
	return cmp.Or(e.Traceback, strings.TrimSuffix(e.Name+": "+e.Value, ": "))
}

// Text tells the result briefly, for a model. Pictures are only named.
func (r Result) Text() string {
	var parts []string
	add := func(heading, text string) {
		if text = strings.TrimRight(text, "\n"); text != "" {
			parts = append(parts, heading+text)
		}
	}
	add("", r.Stdout)
	add("[stderr]\n", r.Stderr)
	var shown []string
	for _, d := range r.Displays {
		shown = append(shown, cmp.Or(d.Markdown, d.Text, d.HTML, d.LaTeX, string(d.JSON), "<picture>"))
	}
	add("", shortenAgain(strings.Join(shown, "\n")))
	if r.Error != nil {
		add("", r.Error.String())
	} else if r.Status != 0 {
		add("", fmt.Sprintf("[exit status %d]", r.Status))
	}
	if r.OutputFile != "" {
		add("", "[the output is in "+r.OutputFile+"]")
	}
	for _, line := range r.Advice() {
		add("", "["+line+"]")
	}
	return cmp.Or(strings.Join(parts, "\n"), "[no output]")
}

// Advice returns a line for each notice, limit and refusal, and for what to install.
func (r Result) Advice() []string {
	const mostRefusals = 5
	lines := append([]string(nil), r.Notices...)
	if r.Install != "" {
		lines = append(lines, "to install what is missing, run: "+r.Install)
	}
	if r.Limit != "" {
		lines = append(lines, fmt.Sprintf("the sandbox hit its %s limit; the user can raise it with --%[1]s", r.Limit))
	}
	for _, refusal := range r.Refusals[:min(len(r.Refusals), mostRefusals)] {
		line := "the sandbox refused " + strings.TrimSpace(refusal.Method+" "+refusal.Host+refusal.Path) + ": " + refusal.Reason
		if refusal.Remedy != "" {
			line += "; the user can grant it with " + refusal.Remedy
		}
		lines = append(lines, line)
	}
	if more := len(r.Refusals) - mostRefusals; more > 0 {
		lines = append(lines, fmt.Sprintf("it refused %d more", more))
	}
	return lines
}
