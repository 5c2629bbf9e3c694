package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/mcp"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/throwaway"
	"github.com/hutch/hutch/internal/work"
)

func (a *app) mcpCommand() *cobra.Command {
	var asked hutch.Policy
	var options mcp.Options
	var folders []string
	command := &cobra.Command{
		Use: "mcp", Short: "Serve a sandbox's tools to an agent, over MCP", Args: cobra.NoArgs,
		Long: "Serve tools that work in one sandbox, over MCP on stdin and stdout. The first call makes the sandbox,\n" +
			"for the current folder. Without --name it is removed at the end, unless it holds unmerged work.",
		Example: `  claude mcp add hutch -- hutch mcp --copy
  hutch mcp --name dev --lend TOKEN@api.example.com --upload-from ~/Downloads`,
		RunE: a.action(func(ctx context.Context, client *hutch.Client, _ []string) error {
			for _, grant := range options.Lend {
				if _, _, err := policy.ParseSecret(grant); err != nil {
					return fmt.Errorf("--lend: %w", err)
				}
			}
			state, err := store.Open(a.stateDir())
			if err != nil {
				return err
			}
			host := keeper.Host{Store: state}
			for _, path := range folders {
				folder, err := openUploadFolder(host, path)
				if err != nil {
					return fmt.Errorf("--upload-from: %w", err)
				}
				defer folder.Root.Close()
				options.UploadFrom = append(options.UploadFrom, folder)
			}
			options.Ceiling = func() (hutch.Limits, error) {
				l, err := keeper.Ceiling(host)
				return hutch.Limits{CPUs: l.CPUs, Memory: l.Memory, Disk: l.Disk, Pids: l.Pids}, err
			}
			if options.Tasks, err = throwaway.Open(a.options); err != nil && !errors.Is(err, throwaway.ErrNoServer) {
				return err
			} else if !a.usesServer() {
				options.Program = a.options.Program
			}
			sandbox := newServed(client, host, options.Sandbox, asked, options.Background)
			defer sandbox.close()
			options.Sandbox, options.Prepare = sandbox.name, sandbox.prepare
			return serveStdio(ctx, mcp.NewServer(client, options))
		}),
	}
	// A merge stops the sandbox first, and release says in its own words what is kept.
	command.PreRun = func(*cobra.Command, []string) {
		a.options.Notify = func(notice string) {
			if !strings.HasPrefix(notice, work.CopyIsKept) {
				say(notice)
			}
		}
	}
	flags := command.Flags()
	flags.StringVar(&options.Sandbox, "name", "", "serve the lasting sandbox `NAME`, which is made if it is missing, and kept")
	flags.BoolVar(&options.Background, "background", false, "for a sub-agent: no tool reaches the user, and nothing asks them")
	flags.BoolVar(&options.AutoMerge, "auto-merge", false, "let the agent merge a copy without asking, if no change is flagged")
	flags.StringArrayVar(&options.Lend, "lend", nil, "give a stand-in only to the calls that ask for it: `NAME[@HOST,...]`")
	flags.StringArrayVar(&folders, "upload-from", nil, "let the upload tool read the files under `DIR`")
	command.MarkFlagsMutuallyExclusive("background", "auto-merge")
	addLastingFlags(command, &asked)
	flags.Lookup("project").Usage = "the project's `DIR` (default: the current folder)"
	flags.Lookup("workspace").Usage = "`MODE`: live (default), copy, readonly, or private for no project"
	command.ValidArgsFunction = cobra.NoFileCompletions
	return command
}

func openUploadFolder(host keeper.Host, path string) (folder mcp.Folder, err error) {
	resolved, err := keeper.Resolve(host, path)
	if err != nil {
		return folder, err
	}
	if state, err := hostpath.Real(host.Store.Dir); err != nil || hostpath.Within(state, resolved) || hostpath.Within(resolved, state) {
		return folder, hint.Wrap(cmp.Or(err, fmt.Errorf("%s holds hutch's own state", resolved)), "name a folder that has only what the agent may read")
	}
	if folder.Named, err = filepath.Abs(expandHome(path)); err == nil {
		folder.Root, err = os.OpenRoot(resolved)
	}
	return folder, err
}

// serveStdio returns when the client leaves, or at a signal.
func serveStdio(ctx context.Context, server *sdk.Server) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// A client that has closed our stdout or stderr must not cut the clean-up short.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	// The SDK waits for calls to end, and does not end them.
	server.AddReceivingMiddleware(func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(call context.Context, method string, request sdk.Request) (sdk.Result, error) {
			call, cancel := context.WithCancel(call)
			defer cancel()
			defer context.AfterFunc(ctx, cancel)()
			return next(call, method, request)
		}
	})
	if err := server.Run(ctx, &sdk.StdioTransport{MaxLineLength: mcp.MaxMessage}); err != nil && !errors.Is(err, context.Canceled) {
		return hint.Wrap(err, fmt.Sprintf("it takes MCP messages of up to %d MiB from an agent; see docs/mcp.md", mcp.MaxMessage>>20))
	}
	return nil
}
