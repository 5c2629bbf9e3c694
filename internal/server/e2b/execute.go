package e2b

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/code"
)

const (
	// Output is gathered for so long, or up to so many bytes, since a print is several writes and clients show each piece as a line.
	gatherFor  = 50 * time.Millisecond
	gatherUpTo = 64 << 10
	// keepAliveEvery is within the 5 minutes that Node's fetch lets a body be silent.
	keepAliveEvery = 2 * time.Minute
	// readPatience is how long a client may leave the answer unread.
	readPatience = time.Minute
)

type executeRequest struct {
	Code      string            `json:"code"`
	ContextID string            `json:"context_id"`
	Language  string            `json:"language"`
	EnvVars   map[string]string `json:"env_vars"`
}

func (e executeRequest) context(r record) (codeContext, error) {
	if e.ContextID == "" {
		language, err := languageNamed(e.Language)
		return r.standing(language), err
	}
	if e.Language != "" {
		return codeContext{}, invalid("drop one of the two", "a context has its own language")
	}
	return r.context(e.ContextID)
}

func (s *server) execute(w http.ResponseWriter, request *http.Request, r record) error {
	asked, err := read[executeRequest](request)
	c, contextErr := asked.context(r)
	env, envErr := environment(asked.EnvVars)
	if err = cmp.Or(err, contextErr, envErr, s.Rules().CheckCommand(request.Context(), r.ID, env, nil), request.Context().Err()); err != nil {
		return err
	}
	ctx, cancel := s.UntilClosing(request.Context())
	defer cancel()
	out := beginAnswer(w, cancel)
	defer out.end()
	// The client's own timeout comes as a hang-up, which interrupts the code.
	result, err := code.New(s.Client, r.ID).Run(ctx, code.Call{
		Code: asked.Code, Language: c.Language, Context: c.name(), Dir: c.Cwd, Env: append(s.forEnvd(r).Env, env...), Timeout: maxTimeout, Notebook: true,
		Stdout: &out.stdout, Stderr: &out.stderr, OnDisplay: func(d code.Display) { out.send(resultOf(d)) },
	})
	if err != nil || result.Status != 0 {
		if now, gone := s.look(r.ID); gone != nil || now.State == paused {
			panic(http.ErrAbortHandler) // only a broken connection has clients ask whether it still runs
		}
		out.send(failureOf(result, cmp.Or(context.Cause(ctx), err)))
	}
	if result.Count > 0 {
		out.send(object{"type": "number_of_executions", "execution_count": result.Count})
	}
	out.send(object{"type": "end_of_execution"})
	return nil
}

func failureOf(result code.Result, err error) object {
	failure, advice := cmp.Or(result.Error, &code.Error{Name: "ExitStatus", Value: fmt.Sprint(result.Status)}), result.Advice()
	if result.Error == nil && result.Language == code.Python {
		failure.Name = "SystemExit"
	}
	if err != nil {
		failure, advice = &code.Error{Name: "SandboxError", Value: err.Error()}, hutch.Hints(err)
	}
	return object{"type": "error", "name": failure.Name, "value": failure.Value, "traceback": strings.Join(append([]string{failure.String()}, advice...), "\n")}
}

func resultOf(d code.Display) object {
	result := object{"type": "result", "is_main_result": d.Main}
	// E2B shows a string without its quotes.
	if n := len(d.Text); n > 1 && strings.ContainsAny(d.Text[:1], `'"`) && d.Text[0] == d.Text[n-1] {
		result["text"], d.Text = d.Text[1:n-1], ""
	}
	for form, text := range map[string]string{"text": d.Text, "html": d.HTML, "markdown": d.Markdown, "svg": d.SVG, "latex": d.LaTeX, "javascript": d.JavaScript} {
		if text != "" {
			result[form] = text
		}
	}
	for form, data := range map[string][]byte{"png": d.PNG, "jpeg": d.JPEG, "pdf": d.PDF} {
		if len(data) > 0 {
			result[form] = data
		}
	}
	for form, value := range map[string]json.RawMessage{"json": d.JSON, "data": d.Data, "chart": d.Chart} {
		if len(value) > 0 {
			result[form] = value
		}
	}
	return result
}

// answer sends one JSON object on each line.
type answer struct {
	w              http.ResponseWriter
	abandon        func()
	stdout, stderr stream

	mu sync.Mutex
	// timer sends what has been gathered, or else a sign of life.
	timer            *time.Timer
	gathering, ended bool
}

type stream struct {
	of       *answer
	name     string
	gathered []byte
}

// beginAnswer calls abandon if the client stops reading.
func beginAnswer(w http.ResponseWriter, abandon func()) *answer {
	a := &answer{w: w, abandon: abandon}
	a.stdout, a.stderr = stream{of: a, name: "stdout"}, stream{of: a, name: "stderr"}
	w.Header().Set("Content-Type", "application/x-ndjson")
	_ = http.NewResponseController(w).Flush() // the client's clock starts with the headers
	a.mu.Lock()
	defer a.mu.Unlock()
	a.timer = time.AfterFunc(keepAliveEvery, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if !a.gathering {
			a.write(object{"type": "keepalive"}) // an empty line would break clients
		}
		a.flush(false)
	})
	return a
}

func (a *answer) end() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ended = true
	a.timer.Stop()
}

func (a *answer) send(message object) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.flush(true)
	a.write(message)
}

func (s *stream) Write(data []byte) (int, error) {
	a := s.of
	a.mu.Lock()
	defer a.mu.Unlock()
	if s.gathered = append(s.gathered, data...); len(s.gathered) >= gatherUpTo {
		a.flush(false)
	} else if !a.gathering {
		a.gathering = true
		a.timer.Reset(gatherFor)
	}
	return len(data), nil
}

// flush keeps back a character that has come in part, unless all is set. It needs a.mu, as write does.
func (a *answer) flush(all bool) {
	for _, s := range []*stream{&a.stdout, &a.stderr} {
		n := len(s.gathered)
		for i := max(0, n-utf8.UTFMax+1); i < n && !all; i++ {
			if !utf8.FullRune(s.gathered[i:]) {
				n = i
			}
		}
		if n > 0 {
			a.write(object{"type": s.name, "text": string(s.gathered[:n]), "timestamp": time.Now().UnixNano()})
			s.gathered = append(s.gathered[:0], s.gathered[n:]...)
		}
	}
	if a.gathering = false; !a.ended {
		a.timer.Reset(keepAliveEvery)
	}
}

func (a *answer) write(message object) {
	line, err := json.Marshal(message)
	if a.ended || err != nil {
		return
	}
	control := http.NewResponseController(a.w)
	_ = control.SetWriteDeadline(time.Now().Add(readPatience))
	// Python's client takes U+0085 for the end of a line.
	_, err = a.w.Write(append(bytes.ReplaceAll(line, []byte("\u0085"), []byte(`\u0085`)), '\n'))
	if cmp.Or(err, control.Flush()) != nil {
		a.ended = true
		a.abandon()
	}
}
