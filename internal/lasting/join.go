package lasting

import (
	"context"
	"fmt"
	"net"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/link"
)

// Join says which command to join. Package hutch documents the fields.
type Join struct {
	ID               int
	Label            string
	Start            *Command
	Rows, Cols       uint16
	Alone, InputOnly bool
	Secrets          []string
}

const maxLabel = 200

// Join returns a connection on which the command's frames follow.
func (s Sandbox) Join(ctx context.Context, j Join) (c *control.Conn, started control.Started, err error) {
	request := control.Request{Op: control.OpJoin}
	if len(j.Label) > maxLabel {
		return nil, started, hint.Wrap(fmt.Errorf("the label is over %d bytes", maxLabel), "choose a shorter one")
	}
	if j.Start != nil {
		if request, err = j.Start.request(control.OpJoin); err != nil {
			return nil, started, err
		}
		if j.Rows > 0 && j.Cols > 0 {
			request.Link.Terminal = &link.Terminal{WindowSize: link.WindowSize{Rows: j.Rows, Cols: j.Cols}, Streams: [3]bool{true, true, true}}
		}
	}
	request.ID, request.Name, request.Alone, request.Secrets = j.ID, j.Label, j.Alone, j.Secrets
	request.InputOnly = j.InputOnly
	if c, err = s.open(ctx, s.Spec, request, &started); err == nil && started.Exit.Failure != "" {
		c.Close()
		return nil, started, &keeper.StartError{Reason: started.Exit.Failure, Status: started.Exit.Status}
	}
	return c, started, err
}

// Dial connects to a port of the sandbox's localhost.
func (s Sandbox) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	c, err := s.open(ctx, s.Spec, control.Request{Op: control.OpDial, Port: port}, nil)
	if err != nil {
		return nil, err
	}
	return c.Socket(), nil
}
