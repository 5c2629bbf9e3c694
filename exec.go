package hutch

import (
	"context"
	"io"
	"time"

	"github.com/hutch/hutch/internal/lasting"
)

// Exec is a command for a lasting sandbox.
type Exec struct {
	// Args holds the program and its arguments. With none, the user's shell runs.
	Args []string
	// Dir (--cwd) is where it starts, from the workspace. User (--user) is an account of the sandbox's image, or else its only one.
	Dir, User string
	// Env (-e), Secrets (--secret) and Reveal (--reveal) add to the Policy's. The stand-ins work for as long as the command runs.
	Env, Secrets, Reveal []string
	// Timeout (--timeout) ends the command and all that it started.
	Timeout time.Duration
	// Restart (--restart) has a command of Start brought back after it fails, and after the sandbox stops.
	Restart bool
	// The rest is as in Command. Start ignores it.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Foreground     bool
}

// Exec runs a command in a lasting sandbox, which it wakes first, and returns when the command ends.
// What that leaves in the background goes on. If ctx ends first, all that the command started is ended.
// Results and errors are as for Run.
func (c *Client) Exec(ctx context.Context, name string, command Exec) (Result, error) {
	ended, err := c.sandbox(name).Exec(ctx, lasting.Command(command))
	return newResult(ended, command.Args, err)
}

// Start runs a command that goes on by itself, on a terminal of its own, and returns its id.
// If the program is not there the error is exec.ErrNotFound, and if it cannot be run, fs.ErrPermission.
func (c *Client) Start(ctx context.Context, name string, command Exec) (id int, err error) {
	id, err = c.sandbox(name).Start(ctx, lasting.Command(command))
	return id, adviseOnStart(err, command.Args)
}

// Terminal is how Attach is connected. The fields are as in Command.
type Terminal struct {
	Stdin      io.Reader
	Stdout     io.Writer
	Foreground bool
}

// Attach joins the terminal of a command of Start, or with the id 0 that of the sandbox's own shell.
// It returns when the command ends, or with left set if Ctrl-] comes from Stdin. The command then goes on.
func (c *Client) Attach(ctx context.Context, name string, id int, t Terminal) (result Result, left bool, err error) {
	ended, left, err := c.sandbox(name).Attach(ctx, id, lasting.Command{Stdin: t.Stdin, Stdout: t.Stdout, Foreground: t.Foreground})
	result, err = newResult(ended, nil, err)
	return result, left, err
}
