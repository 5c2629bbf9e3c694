package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/code"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/lang"
)

func (a *app) codeCommand() *cobra.Command {
	var call code.Call
	command := &cobra.Command{
		Use: "code NAME [FILE or -]", Short: "Run Python, shell or JavaScript, and keep the variables",
		Long: "Run code from a file, stdin or -c in a lasting sandbox. The language is told from the code. Python and\n" +
			"JavaScript keep their variables, and the last expression is printed. Charts are saved as pictures.",
		Example: `  hutch code dev -c 'x = 6'
  hutch code dev -c 'x * 7'
  hutch code dev chart.py
  hutch code dev --upload sales.xlsx`,
		Args: cobra.RangeArgs(1, 2), ValidArgsFunction: a.completeNames(1),
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVarP(&call.Code, "code", "c", "", "run `TEXT`")
	flags.StringVarP(&call.Language, "language", "l", "", "the `LANGUAGE`: python, shell, javascript or typescript (default: by the file's name, else by the code)")
	flags.StringVar(&call.Context, "context", "", "use the variables of the context `NAME`")
	flags.DurationVar(&call.Timeout, "timeout", code.DefaultTimeout, "interrupt it after a `TIME`")
	flags.StringVar(&call.Dir, "cwd", "", "start a shell, or a new context, in `DIR`")
	flags.StringVar(&call.User, "user", "", "start it as `USER`, in a sandbox on an image")
	flags.StringArrayVarP(&call.Env, "env", "e", nil, "set `NAME[=VALUE]` for this call")
	flags.StringArrayVar(&call.Secrets, "secret", nil, "give a stand-in for a secret of the vault for this call: `NAME[@HOST,...]`")
	pictures := flags.String("pictures", "", "save pictures in `DIR` (default: a new temporary folder)")
	asJSON := flags.Bool("json", false, "print the result as JSON, pictures included")
	list := flags.Bool("contexts", false, "list the contexts")
	interrupt := flags.Bool("interrupt", false, "interrupt the context's code")
	restart := flags.Bool("restart", false, "drop the context's variables and processes")
	upload := flags.String("upload", "", "print `FILE` if it is short text; else put it in _uploaded/, and print its path")
	command.RunE = a.action(func(ctx context.Context, client *hutch.Client, args []string) (err error) {
		jobs := len(args) - 1
		for _, name := range []string{"code", "contexts", "interrupt", "restart", "upload"} {
			if flags.Changed(name) {
				jobs++
			}
		}
		if jobs > 1 || jobs == 0 && console.IsTerminal(os.Stdin) {
			a.status = statusUsage
			return usageError(command, errors.New("give one of FILE, -, -c, --contexts, --interrupt, --restart and --upload"))
		}
		interpreter := code.New(client, args[0])
		switch {
		case *list:
			return listContexts(ctx, interpreter, *asJSON)
		case *interrupt:
			return interpreter.Interrupt(ctx, call.Language, call.Context)
		case *restart:
			return interpreter.Restart(ctx, call.Language, call.Context)
		case flags.Changed("upload"):
			return uploadFile(ctx, interpreter, *upload, *asJSON)
		}
		a.status = hutch.StatusFailed // any other could be the code's own
		if !flags.Changed("code") {
			if err := readCode(&call, append(args, "-")[1]); err != nil {
				return err
			}
		}
		return a.runCode(ctx, interpreter, call, *pictures, *asJSON)
	})
	return command
}

func readCode(call *code.Call, path string) (err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return hint.Wrap(err, "name a file of the host's, or give the code itself with -c")
		}
		defer file.Close()
	}
	data, err := io.ReadAll(io.LimitReader(file, code.MaxCode+1))
	call.Code, call.Language = string(data), cmp.Or(call.Language, lang.OfFile(path))
	return err
}

func (a *app) runCode(ctx context.Context, interpreter *code.Interpreter, call code.Call, pictures string, asJSON bool) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	stdout, stderr := textOnly(os.Stdout), textOnly(os.Stderr)
	shown := gallery{dir: pictures, text: stdout}
	if !asJSON {
		call.Stdout, call.Stderr, call.OnDisplay = stdout, stderr, shown.show
	}
	result, err := interpreter.Run(ctx, call)
	stdout.flush()
	stderr.flush()
	if ctx.Err() != nil {
		a.status = 130
		return nil
	}
	if err = cmp.Or(err, shown.failure); err != nil {
		return err
	}
	if a.status = result.Status; asJSON {
		return printJSON(result)
	}
	if result.Error != nil {
		fmt.Fprintln(stderr, result.Error)
	}
	sayAll(result.Advice())
	return nil
}

func listContexts(ctx context.Context, interpreter *code.Interpreter, asJSON bool) error {
	contexts, err := interpreter.Contexts(ctx)
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(contexts)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CONTEXT\tLANGUAGE\tID\tMEMORY\tAGE")
	for _, c := range contexts {
		fmt.Fprintf(table, "%s\t%s\t%d\t%d MiB\t%v\n", printable(c.Name), printable(c.Language), c.ID, c.RSS>>20, time.Since(c.Started).Round(time.Second))
	}
	return table.Flush()
}

func uploadFile(ctx context.Context, interpreter *code.Interpreter, path string, asJSON bool) error {
	file, err := os.Open(path)
	if err != nil {
		return hint.Wrap(err, "name a file of the host's")
	}
	defer file.Close()
	uploaded, err := interpreter.Upload(ctx, path, file)
	switch {
	case err != nil:
	case asJSON:
		err = printJSON(uploaded)
	case uploaded.Inline:
		if console.IsTerminal(os.Stderr) {
			defer say("short text is only printed, for a model's context; `hutch cp` puts a file in the sandbox")
		}
		_, err = io.WriteString(textOnly(os.Stdout), uploaded.Text)
	default:
		_, err = fmt.Println(printable(uploaded.Path))
	}
	return err
}
