package firecracker

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"time"

	"golang.org/x/sys/unix"
)

const (
	mostReply = 64 << 10
	// patience is for one request, or for the init to listen. The slowest request writes out all of the memory.
	patience = 10 * time.Minute
)

var errEnded = errors.New("the monitor ended")

type object = map[string]any

type request struct {
	method, path string
	body         object
}

func put(path string, body object) request { return request{http.MethodPut, path, body} }

func setState(state string) request { return request{http.MethodPatch, "/vm", object{"state": state}} }

// send stops at the first request that fails.
func (m *machine) send(ctx context.Context, requests ...request) error {
	for _, r := range requests {
		if err := m.sendOne(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

func (m *machine) sendOne(ctx context.Context, r request) error {
	ctx, cancel := withPatience(ctx)
	defer cancel()
	body, err := json.Marshal(r.body)
	if err != nil {
		return err
	}
	message, err := http.NewRequest(r.method, "http://localhost"+r.path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	message.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json"}}
	conn, err := m.dial(ctx, apiSocket)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// The reply, or the lack of one, says more than a failure to write.
	_ = message.Write(conn)
	reply, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, mostReply)), message)
	if err != nil {
		return cmp.Or(context.Cause(ctx), fmt.Errorf("no answer to %s %s", r.method, r.path))
	}
	if reply.StatusCode == http.StatusNoContent {
		return nil
	}
	var fault struct {
		Message string `json:"fault_message"`
	}
	_ = json.NewDecoder(reply.Body).Decode(&fault)
	return fmt.Errorf("%s %s was refused: %.400q", r.method, r.path, cmp.Or(fault.Message, reply.Status))
}

func withPatience(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, patience, fmt.Errorf("it took over %v", patience))
}

// dial waits for a socket that Firecracker has yet to make.
func (m *machine) dial(ctx context.Context, name string) (net.Conn, error) {
	for {
		conn, err := m.home.dial(ctx, name)
		if err != nil && ctx.Err() != nil {
			return nil, context.Cause(ctx)
		} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, unix.EAGAIN) {
			return conn, err
		}
		if err := m.pause(ctx, time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// pause fails if there is no point in trying again.
func (m *machine) pause(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-m.Gone():
		return errEnded
	case <-time.After(length):
		return nil
	}
}
