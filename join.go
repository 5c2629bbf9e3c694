package hutch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/link"
)

// Join names a command that goes on without its caller, by ID or by Label.
type Join struct {
	ID    int
	Label string
	// Start, if set, is started under the Label if no such command runs. It has no log: what it prints while
	// nobody is joined is lost. Its streams and Restart are ignored, and it ends when the sandbox stops.
	Start *Exec
	// Rows and Cols give Start a terminal. Without them it has pipes.
	Rows, Cols uint16
	// Alone waits until no other Alone is joined. If the Joint then writes, and ends without Leave,
	// the command and all that it has started get SIGINT.
	Alone bool
	// InputOnly is for one that only writes or resizes, by ID. It is sent no output, so it holds nothing up, and Leave says
	// only that all has been passed on.
	InputOnly bool
	// Secrets are as in Exec, and work for as long as the Joint lasts.
	Secrets []string
}

// Joint is a connection to a command. It keeps the sandbox awake. One goroutine may read while others write.
// One that stops reading holds the command up for a minute, and is then cut off.
type Joint struct {
	// ID is the command's, and PID its first process's, inside.
	ID, PID int
	// New means that this Join has started it.
	New bool
	// Env holds NAME=STAND-IN for each of the Secrets.
	Env []string

	ctx     context.Context
	conn    *control.Conn
	unwatch func() bool
	notify  func(string)
	result  Result
	ended   bool
	signal  syscall.Signal
}

// Join connects to a command of a lasting sandbox, which it wakes first. The Joint ends with ctx, or at Leave or Close.
// The errors for a Start that cannot run are as for Client.Start.
func (c *Client) Join(ctx context.Context, name string, j Join) (*Joint, error) {
	conn, started, err := c.sandbox(name).Join(ctx, lasting.Join{
		ID: j.ID, Label: j.Label, Start: (*lasting.Command)(j.Start), Rows: j.Rows, Cols: j.Cols, Alone: j.Alone, InputOnly: j.InputOnly, Secrets: j.Secrets,
	})
	if err != nil {
		return nil, err
	}
	return &Joint{
		ID: started.ID, PID: started.PID, New: started.New, Env: started.Env,
		ctx: ctx, conn: conn, unwatch: context.AfterFunc(ctx, func() { conn.Close() }), notify: c.notify, result: Result{Name: name},
	}, nil
}

// Next returns the next piece of output, or io.EOF once the command has ended. A terminal's is never stderr.
func (j *Joint) Next() (data []byte, stderr bool, err error) {
	for !j.ended {
		frame, err := j.receive()
		if err != nil {
			return nil, false, err
		}
		if kind := frame.Type; len(frame.Payload) > 0 && (kind == link.TypeStdout || kind == link.TypeStderr || kind == link.TypeTerminal) {
			return frame.Payload, kind == link.TypeStderr, nil
		}
	}
	return nil, false, io.EOF
}

func (j *Joint) receive() (link.Frame, error) {
	frame, err := j.conn.Receive()
	var exit link.Exit
	switch {
	case err != nil:
		return frame, cmp.Or(context.Cause(j.ctx), fmt.Errorf("the connection to %q broke", j.result.Name))
	case frame.Type == control.TypeAlert:
		j.notify(string(frame.Payload))
	case frame.Type == link.TypeExit && frame.Decode(&exit) == nil:
		j.ended, j.result.Status = true, exit.Status
		if exit.Signaled {
			j.signal = syscall.Signal(exit.Status - 128)
		}
	}
	return frame, nil
}

// Status is the command's once Next has returned io.EOF, with the signal that ended it, or 0. Leave says more, and takes longer.
func (j *Joint) Status() (status int, signal syscall.Signal) { return j.result.Status, j.signal }

// Write sends input. It waits while the command takes none.
func (j *Joint) Write(data []byte) (int, error) { return j.conn.Writer(link.TypeInput).Write(data) }

// CloseInput ends the stdin of a command with pipes, for good.
func (j *Joint) CloseInput() error { return j.conn.SendBytes(link.TypeInput, nil) }

// Resize changes its terminal, if it has one.
func (j *Joint) Resize(rows, cols uint16) error {
	return j.conn.Send(link.TypeResize, link.WindowSize{Rows: rows, Cols: cols})
}

// Leave drops unread output, closes the Joint, and says what has been refused or has hit a limit since it began.
// The Status is 0 if the command goes on. It must not be called while Next is.
func (j *Joint) Leave() (Result, error) {
	defer j.Close()
	_ = j.conn.SendBytes(control.TypeLeave, nil) // if it fails, so does what follows
	for {
		frame, err := j.receive()
		if err != nil {
			return j.result, err
		}
		var ending control.Ending
		if frame.Type != control.TypeResult || frame.Decode(&ending) != nil {
			continue
		}
		result, _ := newResult(keeper.Result{Name: j.result.Name, Status: j.result.Status, Ending: ending}, nil, nil)
		if ending.Failure != "" {
			return result, errors.New(ending.Failure)
		}
		return result, nil
	}
}

// Close may be called again, and from any goroutine.
func (j *Joint) Close() error {
	j.unwatch()
	j.conn.Close()
	return nil
}

// Dial connects to a port of a lasting sandbox's localhost. It wakes the sandbox, and keeps it awake while the connection is open.
// If nothing listens, the error has ReasonNoFile.
func (c *Client) Dial(ctx context.Context, name string, port uint16) (net.Conn, error) {
	return c.sandbox(name).Dial(ctx, port)
}
