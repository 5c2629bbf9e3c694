package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"
	"github.com/danielgtaylor/huma/v2"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/relay"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/wire"
)

func (a *api) mountStreams() {
	upgrade := &huma.Response{Description: "The connection is upgraded."}
	terminal := a.operation("GET"+sandbox+"/terminal", "terminal",
		`A WebSocket to a terminal. Binary messages are its bytes. Send {"rows":R,"cols":C} as text to resize; the last message is the result, as text.`)
	link := a.operation("GET"+sandbox+"/link", "link", "The keeper's own protocol, for package hutch. It is not for other clients.")
	terminal.DefaultStatus, link.DefaultStatus = http.StatusSwitchingProtocols, http.StatusSwitchingProtocols
	raw(a, terminal, upgrade, a.terminal)
	raw(a, link, upgrade, a.link)
}

type terminalInput struct {
	Named
	ID   int    `query:"id" doc:"A process's, instead of the sandbox's shell, which goes on when it is left."`
	Rows uint16 `query:"rows" default:"24" minimum:"1"`
	Cols uint16 `query:"cols" default:"80" minimum:"1"`
}

func (a *api) terminal(w http.ResponseWriter, r *http.Request, in *terminalInput) error {
	ctx, done := a.UntilClosing(r.Context())
	defer done()
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return hint.Wrap(errors.New("this is no WebSocket"), "connect with a WebSocket client")
	}
	join := hutch.Join{ID: in.ID}
	if in.ID == 0 {
		join = hutch.Join{Label: "terminal", Start: &hutch.Exec{}, Rows: in.Rows, Cols: in.Cols}
	}
	defer a.In(ctx).Hold(in.Name)()
	joint, err := a.In(ctx).Client.Join(ctx, in.Name, join)
	if err != nil {
		return err
	}
	defer joint.Close()
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return nil //nolint:nilerr // it has answered
	}
	defer func() { _ = socket.CloseNow() }()
	socket.SetReadLimit(hub.MaxBody)
	_ = joint.Resize(in.Rows, in.Cols)
	go func() {
		defer done()
		for kind, data, err := socket.Read(ctx); err == nil; kind, data, err = socket.Read(ctx) {
			var size struct{ Rows, Cols uint16 }
			if kind == websocket.MessageBinary {
				_, _ = joint.Write(data)
			} else if json.Unmarshal(data, &size) == nil {
				_ = joint.Resize(size.Rows, size.Cols)
			}
		}
	}()
	data, _, err := joint.Next()
	for ; err == nil && socket.Write(ctx, websocket.MessageBinary, data) == nil; data, _, err = joint.Next() {
	}
	if errors.Is(err, io.EOF) {
		result, _ := joint.Leave()
		last, _ := json.Marshal(result)
		_ = socket.Write(ctx, websocket.MessageText, last)
		socket.Close(websocket.StatusNormalClosure, "")
	}
	return nil
}

// link passes one request on to a keeper, if it only reaches inside.
func (a *api) link(w http.ResponseWriter, r *http.Request, in *Named) error {
	if r.Header.Get("Upgrade") != wire.LinkProtocol {
		return hint.Wrap(errors.New("this needs an upgrade to "+wire.LinkProtocol), "use a hutch of the server's version")
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, done := a.UntilClosing(r.Context())
	defer done()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	defer a.In(ctx).Hold(in.Name)()
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", wire.LinkProtocol)
	client := control.Over(relay.Buffered(conn, buffered.Reader))
	_ = conn.SetReadDeadline(time.Now().Add(10 * time.Second))
	request, err := client.Request()
	if _ = conn.SetReadDeadline(time.Time{}); err == nil {
		err = a.checkLink(ctx, in.Name, request)
	}
	if err != nil {
		client.Answer(nil, err)
		return nil
	}
	a.In(ctx).Sandbox(in.Name).Pass(ctx, request, client)
	return nil
}

func (a *api) checkLink(ctx context.Context, name string, request control.Request) error {
	runs := slices.Contains([]control.Op{control.OpExec, control.OpStart, control.OpAttach}, request.Op)
	if !runs && !slices.Contains([]control.Op{control.OpJoin, control.OpPack, control.OpUnpack, control.OpFile, control.OpDial}, request.Op) ||
		runs && (request.Process == nil || request.Link == nil) {
		return hint.WithReason(hint.Denied, fmt.Errorf("%.40q cannot be asked this way", request.Op))
	}
	if p := request.Process; p != nil {
		return a.In(ctx).Rules().CheckCommand(ctx, name, nil, slices.Concat(request.Secrets, p.Secrets), p.Reveal...)
	}
	return a.In(ctx).Rules().CheckCommand(ctx, name, nil, request.Secrets)
}
