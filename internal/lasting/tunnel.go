package lasting

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/relay"
)

func (s Sandbox) openThere(ctx context.Context, request control.Request, result any) (*control.Conn, error) {
	socket, err := s.Tunnel(ctx, s.Name)
	if err != nil {
		return nil, err
	}
	c := control.Over(socket)
	if err = c.Ask(ctx, request, s.Notify, result); err == nil {
		return c, nil
	}
	if c.Close(); errors.Is(err, control.ErrHungUp) {
		err = errors.New("the server hung up")
	}
	return nil, err
}

// Pass makes a request for a client on another machine, and then joins it to the keeper until either ends.
func (s Sandbox) Pass(ctx context.Context, request control.Request, client *control.Conn) {
	var document json.RawMessage
	s.Notify = client.Notify
	c, err := s.open(ctx, s.Spec, request, &document)
	if err != nil || document == nil {
		client.Answer(nil, err)
	} else {
		client.Answer(document, nil)
	}
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { c.Close() })()
	if request.Op == control.OpDial {
		relay.Join(client.Socket(), c.Socket())
	} else {
		passFrames(client.Socket(), c.Socket())
	}
}

// lastWordsTime is how long a client that goes on sending has to read what its keeper said last.
const lastWordsTime = 5 * time.Second

// passFrames resets neither side. A keeper hangs up once it has told a command's end, and input that comes after that must not cost the client the output.
func passFrames(client, keeper relay.Conn) {
	defer client.Close()
	defer keeper.Close()
	told := make(chan struct{})
	go func() {
		defer close(told)
		if _, err := io.Copy(client, keeper); err != nil {
			keeper.Close()
		}
		_ = client.CloseWrite()
		_ = client.SetReadDeadline(time.Now().Add(lastWordsTime))
	}()
	_, _ = io.Copy(keeper, client)
	_ = keeper.CloseWrite()
	_, _ = io.Copy(io.Discard, client)
	<-told
}
