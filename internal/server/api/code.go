package api

import (
	"cmp"
	"context"
	"io"
	"net/http"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/code"
	"github.com/hutch/hutch/internal/mcp"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
)

// Code is code.Call.
type Code struct {
	Code     string   `json:"code"`
	Language string   `json:"language,omitempty" doc:"By default Python is told from shell."`
	Context  string   `json:"context,omitempty"`
	Env      []string `json:"env,omitempty"`
	Secrets  []string `json:"secrets,omitempty"`
	Timeout  float64  `json:"timeout,omitempty" minimum:"0" maximum:"86400" doc:"In seconds; 300 by default."`
}

type contextInput struct {
	Named
	Language string `query:"language"`
	Context  string `query:"context"`
}

// maxMessage bounds one of MCP's, which may hold an upload.
const maxMessage = 32 << 20

func (a *api) mountCode() {
	a.maxBody = code.MaxCode
	answers(a, "POST"+sandbox+"/code", "runCode", "Run Python, shell, JavaScript or TypeScript.", func(ctx context.Context, c *hutch.Client, in *struct {
		Named
		Body Code
	}) (code.Result, error) {
		call := in.Body
		if err := a.In(ctx).Rules().CheckCommand(ctx, in.Name, call.Env, call.Secrets); err != nil {
			return code.Result{}, err
		}
		return code.New(c, in.Name).Run(ctx, code.Call{
			Code: call.Code, Language: call.Language, Context: call.Context, Env: call.Env, Secrets: call.Secrets, Timeout: seconds(call.Timeout),
		})
	})
	a.maxBody = 0
	answers(a, "GET"+sandbox+"/code/contexts", "contexts", "List the contexts that hold variables.", func(ctx context.Context, c *hutch.Client, in *Named) ([]code.Context, error) {
		return list(code.New(c, in.Name).Contexts(ctx))
	})
	acts(a, "POST"+sandbox+"/code/interrupt", "interrupt", "Interrupt a context.", func(ctx context.Context, c *hutch.Client, in *contextInput) error {
		return code.New(c, in.Name).Interrupt(ctx, in.Language, in.Context)
	})
	acts(a, "POST"+sandbox+"/code/restart", "restart", "End a context, and drop its variables.", func(ctx context.Context, c *hutch.Client, in *contextInput) error {
		return code.New(c, in.Name).Restart(ctx, in.Language, in.Context)
	})
	takes(a, 1<<30, "POST"+sandbox+"/uploads", "upload", "Return a short text as it is, or put a file in _uploaded/.", func(ctx context.Context, in *struct {
		Named
		File string `query:"file" required:"true" maxLength:"1000"`
	}, body io.Reader) (code.Uploaded, error) {
		return code.New(a.In(ctx).Client, in.Name).Upload(ctx, in.File, body)
	})
	a.mountMCP()
}

// mountMCP keeps no session, so it has none of the tools that reach a person.
func (a *api) mountMCP() {
	handler := sdk.NewStreamableHTTPHandler(func(r *http.Request) *sdk.Server {
		d, name := a.In(r.Context()), cmp.Or(r.PathValue("name"), "mcp-"+hub.CallerOf(r.Context()).Name)
		return mcp.NewServer(d.Client, mcp.Options{
			Sandbox: name, Background: true,
			Prepare: func(ctx context.Context) error {
				return d.Create(ctx, name, hutch.Policy{}, hutch.CreateOptions{IfMissing: true})
			},
			Ceiling: func() (hutch.Limits, error) {
				l, err := d.Rules().Ceiling()
				return hutch.Limits{CPUs: l.CPUs, Memory: l.Memory, Disk: l.Disk, Pids: l.Pids}, err
			},
		})
	}, &sdk.StreamableHTTPOptions{Stateless: true, DisableLocalhostProtection: true, MaxRequestBodyBytes: maxMessage})
	for _, pattern := range []string{"/mcp", "/v1/sandboxes/{name}/mcp"} {
		a.Handle(hub.Route{Pattern: pattern, Authenticate: a.ByKey, Handler: a.holding(handler.ServeHTTP), MaxBody: maxMessage, Scope: team.Run, AtDesk: true})
	}
}
