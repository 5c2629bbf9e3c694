package envd

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/server/hub"
)

// quietInput is how long a stream of input may be silent. Clients send a keepalive after 50 seconds.
const quietInput = 2 * time.Minute

type input struct{ Stdin, PTY []byte }

func (s *server) mountInput() {
	unary(s, processService+"SendInput", func(c call, in struct {
		selection
		Input input
	}) (object, error) {
		return object{}, s.feed(c, in.selection, in.Input.writeTo)
	})
	unary(s, processService+"CloseStdin", func(c call, in selection) (object, error) {
		return object{}, s.feed(c, in, func(p control.Process, joint *hutch.Joint) error {
			if !p.Pipes {
				return unfit("the command has a terminal; send it Ctrl-D (0x04) instead")
			}
			return joint.CloseInput()
		})
	})
	unary(s, processService+"Update", func(c call, in struct {
		selection
		PTY *terminal
	}) (object, error) {
		return object{}, s.feed(c, in.selection, func(p control.Process, joint *hutch.Joint) error {
			switch {
			case in.PTY == nil:
				return nil
			case p.Pipes:
				return unfit("the command has no terminal to resize")
			}
			return joint.Resize(in.PTY.Size.Rows, in.PTY.Size.Cols)
		})
	})
	s.rpc(hub.Route{Pattern: processService + "StreamInput", MaxBody: maxUpload, Patience: quietInput}, streamType, s.streamInput, failStream)
}

func unfit(why string) error { return faultf(http.StatusPreconditionFailed, "%s", why) }

// feed returns once the keeper has passed on what do has sent, so that one call's input never overtakes another's.
func (s *server) feed(c call, which selection, do func(control.Process, *hutch.Joint) error) error {
	p, err := s.pick(c, which)
	if err != nil {
		return err
	}
	joint, err := s.Client.Join(c.ctx, c.Name, hutch.Join{ID: p.ID, InputOnly: true})
	if err != nil {
		return err
	}
	defer joint.Close()
	if err = do(p, joint); err == nil {
		_, err = joint.Leave()
	}
	return err
}

func (in input) writeTo(p control.Process, joint *hutch.Joint) error {
	switch {
	case p.Pipes && in.PTY != nil:
		return unfit("the command has no terminal; send this as stdin")
	case !p.Pipes && in.Stdin != nil:
		return unfit("the command has a terminal; send this as pty input")
	case p.InputClosed:
		return unfit("the command's stdin is closed; start it with stdin set to true to keep that open")
	}
	_, err := joint.Write(append(in.Stdin, in.PTY...))
	return err
}

type inputMessage struct {
	Start *selection
	Data  *struct{ Input input }
}

func (s *server) streamInput(w http.ResponseWriter, r *http.Request, c call) error {
	w.Header().Set("Connection", "close") // or an error would wait for the end of the input
	defer context.AfterFunc(c.ctx, func() { _ = http.NewResponseController(w).SetReadDeadline(time.Now()) })()
	var first inputMessage
	if err := readFrame(r.Body, &first); err != nil && !errors.Is(err, io.EOF) {
		return err
	} else if first.Start == nil {
		return invalid("a stream of input begins with a start")
	}
	err := s.feed(c, *first.Start, func(p control.Process, joint *hutch.Joint) (err error) {
		for err == nil && c.ctx.Err() == nil {
			var next inputMessage
			if err = readFrame(r.Body, &next); errors.Is(err, io.EOF) {
				return nil
			} else if err == nil && next.Start != nil {
				err = invalid("a stream of input has one start")
			} else if err == nil && next.Data != nil {
				err = next.Data.Input.writeTo(p, joint)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(writeFrame(w, 0, object{}), writeFrame(w, lastFrame, object{}))
}
