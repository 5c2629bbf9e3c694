// Package mcp serves one lasting sandbox to a model, as tools of the Model Context Protocol.
//
// No tool widens the sandbox's policy. What a call may do beyond it is in Options, which only the user fills in.
package mcp

import (
	"context"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/code"
)

// MaxMessage bounds one message of a transport. It leaves room for the escapes in the largest content.
const MaxMessage = 4 * maxContent

// Options say which sandbox is served, and what the user has granted. The zero values grant nothing.
type Options struct {
	Sandbox string
	// Prepare, if set, is called before each use of the sandbox, until it has once succeeded.
	Prepare func(context.Context) error
	// Background leaves out the tools that reach the user.
	Background bool
	// AutoMerge is the user's standing approval of changes that are not flagged.
	AutoMerge bool
	// Lend holds NAME or NAME@HOST,... of the secrets that a call may ask for.
	Lend []string
	// UploadFrom are the only folders of the host that are ever read.
	UploadFrom []Folder
	// Program, if set, is a hutch on the sandbox's machine, for delegate. Tasks, if set, is the server for remote_task.
	Program string
	Tasks   *hutch.Client
	// Ceiling returns the highest limits that a call may set. Without it, they are those that the sandbox had at first.
	Ceiling func() (hutch.Limits, error)
}

type server struct {
	Options
	client      *hutch.Client
	files       hutch.Files
	interpreter *code.Interpreter

	preparing chan struct{}
	prepared  bool
	// inUse is shared by the calls that may wake the sandbox, and held alone by a merge.
	inUse sync.RWMutex
	// changing keeps edits that a model sends at once from undoing each other.
	changing sync.Mutex

	mu          sync.Mutex
	firstLimits *hutch.Limits
	offer       offer
	kept        []string
}

const instructions = "These tools work in a hutch sandbox, which has the project and little else of the user's machine. " +
	"Relative paths start at the workspace. You cannot widen what it may reach: " +
	"where a result names a `hutch` command or a flag, that is for the user, so pass it on."

// NewServer starts nothing: the first call that needs the sandbox wakes it.
func NewServer(client *hutch.Client, options Options) *sdk.Server {
	s := &server{
		Options: options, client: client, files: client.Files(options.Sandbox),
		interpreter: code.New(client, options.Sandbox), preparing: make(chan struct{}, 1),
	}
	out := sdk.NewServer(&sdk.Implementation{Name: "hutch", Version: hutch.Version()}, &sdk.ServerOptions{
		Instructions: instructions, Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	out.AddReceivingMiddleware(boundErrors)

	add(out, "run_code", runs, using(s, s.runCode), "Run shell, Python, JavaScript or TypeScript. Python and JavaScript keep their variables "+
		"between calls, and the last expression is the result. Charts come back as pictures. After changing a module that is already imported, set restart.")
	add(out, "read", looks, using(s, s.read), "Read a text file, with line numbers, or look at a PNG, JPEG, GIF or WebP picture.")
	add(out, "write", replaces, using(s, s.write), "Make or replace a file, and the folders above it.")
	add(out, "edit", changes, using(s, s.edit), "Replace text in a file. old_text must match exactly, and only once unless all is set.")
	add(out, "list", looks, using(s, s.list), "List a folder.")
	add(out, "upload", adds, using(s, s.upload), s.describeUpload())
	add(out, "process_start", runs, using(s, s.startProcess), "Start a shell command that goes on in the background, such as a server. Returns its id.")
	add(out, "process_list", looks, using(s, s.listProcesses), "List the background processes.")
	add(out, "process_logs", looks, using(s, s.processLogs), "Show a background process's state and its latest output.")
	add(out, "process_kill", replaces, using(s, s.killProcess), "End a background process and all that it started.")
	add(out, "diff", looks, using(s, s.diff), "Show what has changed in the sandbox's copy of the project, if it works in a copy.")
	add(out, "sandbox", replaces, using(s, s.sandbox), "Show the sandbox's limits, hosts, secrets and refusals. Give a limit to change it, up to the user's ceiling.")
	if s.Program != "" && !s.Background {
		add(out, "delegate", runs, using(s, s.delegate), "Run a few commands side by side (3 unless the user allows more), each in a fresh sandbox like this one on its own copy "+
			"of the workspace, and merge their work into it. A command may be another agent with a prompt. One that conflicts is kept for the user.")
	}
	if s.Tasks != nil {
		add(out, "remote_task", adds, s.remoteTask, "Run a shell script in a throwaway sandbox on the user's server, with no project, secret or network. Only its output comes back.")
	}
	if !s.Background {
		add(out, "merge", changes, s.merge, "Ask the user to merge the sandbox's copy into their project. It ends all processes, and variables are lost.")
		add(out, "ask_user", looks, askUser, "Ask the user a question, and wait for the answer. Never ask for a password or a key.")
	}
	return out
}

// using gives a tool the sandbox, made if need be.
func using[In any](s *server, do handler[In]) handler[In] {
	return func(ctx context.Context, request *sdk.CallToolRequest, in In) (*sdk.CallToolResult, error) {
		if err := s.prepare(ctx); err != nil {
			return nil, err
		}
		s.inUse.RLock()
		defer s.inUse.RUnlock()
		return do(ctx, request, in)
	}
}

func (s *server) prepare(ctx context.Context) error {
	select {
	case s.preparing <- struct{}{}:
		defer func() { <-s.preparing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.prepared || s.Prepare == nil {
		return nil
	}
	err := s.Prepare(ctx)
	s.prepared = err == nil
	return err
}
