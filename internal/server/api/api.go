// Package api is hutchd's own API, /v1. Its OpenAPI document is made from the routes here.
package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/wire"
)

type api struct {
	*hub.Hub
	huma huma.API
	// maxBody is for the route that is being added.
	maxBody int64
	// scope and atDesk are too.
	scope  team.Scope
	atDesk bool
}

// problem is wire's, as huma wants it.
type problem struct{ wire.Problem }

func (p *problem) Error() string             { return p.Detail }
func (p *problem) GetStatus() int            { return p.Status }
func (p *problem) ContentType(string) string { return "application/problem+json" }

func init() {
	huma.DefaultArrayNullable = false
	huma.NewError = func(status int, message string, causes ...error) huma.StatusError {
		for _, cause := range causes[:min(len(causes), 5)] {
			// Not the whole of a detail, whose value may be a secret.
			if detail, is := errors.AsType[*huma.ErrorDetail](cause); is {
				message += fmt.Sprintf("; %.100s: %.200s", detail.Location, detail.Message)
			} else if status = cmp.Or(map[int]int{413: 413}[hub.StatusOf(cause)], status); status == http.StatusInternalServerError {
				status = http.StatusBadRequest // the body could not be read
			}
		}
		return &problem{hub.ProblemOf(status, errors.New(message))}
	}
}

// HandleFunc is how huma adds a route.
func (a *api) HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request)) {
	route := hub.Route{Pattern: pattern, Authenticate: a.ByKeyOrSession, Handler: handler, MaxBody: a.maxBody, Scope: a.scope, AtDesk: a.atDesk}
	if a.atDesk {
		route.Handler = a.holding(handler)
	}
	if scope, differs := otherScopes[pattern]; differs {
		route.Scope = scope
	}
	a.Handle(route)
}

// otherScopes has the routes at a desk that a member needs other than Run for. Those with none are the operator's.
var otherScopes = map[string]team.Scope{
	"GET /v1/sandboxes": team.Read, "GET /v1/sandboxes/{name}": team.Read, "GET /v1/sandboxes/{name}/questions": team.Read,
	"GET /v1/events": team.Read, "GET /v1/images": team.Read,
	"GET /v1/doctor": "", "POST /v1/prune": "", "POST /v1/images": "", "PUT /v1/images": "", "DELETE /v1/images": "",
}

// personal names the sandbox that a member gets by using it.
const personal = "personal"

// holding keeps the lease of the sandbox in a request's path, unless the request only looks.
func (a *api) holding(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, name := r.Context(), r.PathValue("name")
		d := a.In(ctx)
		if name == personal && d.Member != "" && r.Method != http.MethodDelete && hub.CallerOf(ctx).May(team.Run) && !isLook(r) && !d.Host.Store.Folder(name).IsLasting() {
			if err := d.Create(context.WithoutCancel(ctx), name, hutch.Policy{}, hutch.CreateOptions{IfMissing: true}); err != nil {
				hub.WriteProblem(w, r, hub.StatusOf(err), err)
				return
			}
		}
		if r.Method != http.MethodGet && r.Method != http.MethodDelete && name != "" {
			defer d.Hold(name)()
		}
		handler(w, r)
	}
}

// isLook is true of what a page asks again and again, which must not bring back a sandbox that was just removed.
func isLook(r *http.Request) bool {
	return r.Method == http.MethodGet && r.Header.Get("Upgrade") == "" && !strings.HasSuffix(r.Pattern, "/file") && !strings.HasSuffix(r.Pattern, "/folder")
}

// Mount adds its routes.
func Mount(h *hub.Hub) {
	a := &api{Hub: h, scope: team.Read}
	a.huma = humago.New(a, huma.Config{
		OpenAPI: &huma.OpenAPI{
			OpenAPI: "3.1.0", Info: &huma.Info{Title: "hutchd", Version: "1"}, Security: []map[string][]string{{"key": {}}},
			Components: &huma.Components{
				Schemas:         huma.NewMapRegistry("#/components/schemas/", schemaName),
				SecuritySchemes: map[string]*huma.SecurityScheme{"key": {Type: "http", Scheme: "bearer"}},
			},
		},
		OpenAPIPath: "/v1/openapi", DefaultFormat: "application/json",
		Formats: map[string]huma.Format{"application/json": huma.DefaultJSONFormat, "json": huma.DefaultJSONFormat},
	})
	a.mountTeam()
	a.scope, a.atDesk = team.Run, true
	a.mountSandboxes()
	a.mountRules()
	a.mountWork()
	a.mountCommands()
	a.mountStreams()
	a.mountFiles()
	a.mountCode()
	a.mountPreviews()
	a.mountMachine()
}

// schemaName keeps apart the types of one name.
func schemaName(t reflect.Type, hint string) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name := huma.DefaultSchemaNamer(t, hint)
	prefix := map[string]string{"code": "Code", "models": "Model", "wire": "Api"}[path.Base(t.PkgPath())]
	return prefix + name
}

// Named is the part of a request that names a sandbox.
type Named struct {
	Name string `path:"name" maxLength:"200"`
}

type none struct{}

type reply[T any] struct{ Body T }

// operation takes "METHOD /path" without the /v1.
func (a *api) operation(pattern, id, summary string) huma.Operation {
	method, path, _ := strings.Cut(pattern, " ")
	return huma.Operation{Method: method, Path: "/v1" + path, OperationID: id, Summary: summary, MaxBodyBytes: cmp.Or(a.maxBody, hub.MaxBody) + 1, BodyReadTimeout: -1}
}

func asProblem(err error) error {
	if err == nil {
		return nil
	}
	return &problem{hub.ProblemOf(hub.StatusOf(err), err)}
}

// answers adds a route that answers with JSON.
func answers[In, Out any](a *api, pattern, id, summary string, do func(context.Context, *hutch.Client, *In) (Out, error)) {
	huma.Register(a.huma, a.operation(pattern, id, summary), func(ctx context.Context, in *In) (*reply[Out], error) {
		out, err := do(ctx, a.For(ctx), in)
		return &reply[Out]{out}, asProblem(err)
	})
}

// acts adds one that answers with 204.
func acts[In any](a *api, pattern, id, summary string, do func(context.Context, *hutch.Client, *In) error) {
	huma.Register(a.huma, a.operation(pattern, id, summary), func(ctx context.Context, in *In) (*none, error) {
		return nil, asProblem(do(ctx, a.For(ctx), in))
	})
}

// raw adds one that answers for itself, unless it fails first. response is what the document says of a success.
func raw[In any](a *api, op huma.Operation, response *huma.Response, do func(http.ResponseWriter, *http.Request, *In) error) {
	op.DefaultStatus = cmp.Or(op.DefaultStatus, http.StatusOK)
	op.Responses = map[string]*huma.Response{strconv.Itoa(op.DefaultStatus): response}
	huma.Register(a.huma, op, func(_ context.Context, in *In) (*huma.StreamResponse, error) {
		return &huma.StreamResponse{Body: func(c huma.Context) {
			r, w := humago.Unwrap(c)
			if err := do(w, r, in); err != nil {
				hub.WriteProblem(w, r, hub.StatusOf(err), err)
			}
		}}, nil
	})
}

func (a *api) describe(mediaType string, t reflect.Type) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{mediaType: {Schema: a.huma.OpenAPI().Components.Schemas.Schema(t, true, "")}}
}

var anyBytes = map[string]*huma.MediaType{"application/octet-stream": {Schema: &huma.Schema{Type: "string", Format: "binary"}}}

// takes adds a route whose body is any bytes, up to limit, and that answers with JSON.
func takes[In, Out any](a *api, limit int64, pattern, id, summary string, do func(context.Context, *In, io.Reader) (Out, error)) {
	a.maxBody = limit
	defer func() { a.maxBody = 0 }()
	op := a.operation(pattern, id, summary+" The body is at most "+policy.FormatSize(limit)+".")
	raw(a, op, &huma.Response{Description: "OK", Content: a.describe("application/json", reflect.TypeFor[Out]())}, func(w http.ResponseWriter, r *http.Request, in *In) error {
		out, err := do(r.Context(), in, r.Body)
		if err == nil {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(out)
		}
		return err
	})
	item := a.huma.OpenAPI().Paths[op.Path]
	map[string]*huma.Operation{http.MethodPut: item.Put, http.MethodPost: item.Post}[op.Method].RequestBody = &huma.RequestBody{Content: anyBytes}
}

// streams adds a route that answers with a wire.Line for each item. An error in the first moment is an ordinary response.
func streams[In, Out any](a *api, pattern, id, summary string, do func(ctx context.Context, in *In, send func(Out) error) error) {
	const settleAfter, quietFor = 200 * time.Millisecond, 20 * time.Second
	response := &huma.Response{Description: "One JSON object on each line.", Content: a.describe("application/x-ndjson", reflect.TypeFor[wire.Line[Out]]())}
	raw(a, a.operation(pattern, id, summary), response, func(w http.ResponseWriter, r *http.Request, in *In) error {
		ctx, done := a.UntilClosing(r.Context())
		defer done()
		var mu sync.Mutex
		var begun, ended bool
		var beat *time.Timer
		control := http.NewResponseController(w)
		write := func(line wire.Line[Out]) error {
			mu.Lock()
			defer mu.Unlock()
			if ended {
				return io.ErrClosedPipe
			}
			if beat.Reset(quietFor); !begun {
				w.Header().Set("Content-Type", "application/x-ndjson")
			}
			begun = true
			return cmp.Or(json.NewEncoder(w).Encode(line), control.Flush())
		}
		mu.Lock()
		beat = time.AfterFunc(settleAfter, func() { _ = write(wire.Line[Out]{}) })
		mu.Unlock()
		err := do(ctx, in, func(item Out) error { return write(wire.Line[Out]{Item: &item}) })
		err = cmp.Or(context.Cause(ctx), err)
		mu.Lock()
		defer mu.Unlock()
		if ended, _ = true, beat.Stop(); !begun || err == nil {
			return err
		}
		_ = json.NewEncoder(w).Encode(wire.Line[Out]{Error: new(hub.ProblemOf(hub.StatusOf(err), err))})
		return nil
	})
}

// list is never null in JSON.
func list[T any](items []T, err error) ([]T, error) { return append([]T{}, items...), err }
