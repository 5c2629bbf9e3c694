//go:build linux || darwin

package qemu

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"
)

const (
	mostMessage = 64 << 10
	// qmpPatience is for one command. The slowest is stop, which flushes the disk.
	qmpPatience = time.Minute
)

var errEnded = errors.New("QEMU ended")

// qmp speaks QEMU's machine protocol, one command at a time.
type qmp struct {
	conn    *net.UnixConn
	replies chan reply
	lastID  int
}

type reply struct {
	ID     int
	Return json.RawMessage
	Error  *struct{ Desc string }
}

type object = map[string]any

func newQMP(conn *net.UnixConn) *qmp {
	// There is room for the late replies to commands that were given up.
	q := &qmp{conn: conn, replies: make(chan reply, 16)}
	go q.listen()
	return q
}

// listen also drains the events. A guest can cause them at will, and QEMU would hoard those that nobody reads.
func (q *qmp) listen() {
	defer close(q.replies)
	lines := bufio.NewScanner(q.conn)
	lines.Buffer(nil, mostMessage)
	for lines.Scan() {
		var r reply
		if json.Unmarshal(lines.Bytes(), &r) != nil {
			return
		}
		if r.ID != 0 {
			select {
			case q.replies <- r:
			default:
			}
		}
	}
}

// do runs a command, and hands QEMU the files with it.
func (q *qmp) do(ctx context.Context, command string, args object, files ...*os.File) (json.RawMessage, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, qmpPatience, fmt.Errorf("QEMU did not answer %s in %v", command, qmpPatience))
	defer cancel()
	q.lastID++
	request := object{"execute": command, "id": q.lastID}
	if args != nil {
		request["arguments"] = args
	}
	text, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	var rights []byte
	for _, file := range files {
		rights = append(rights, syscall.UnixRights(int(file.Fd()))...)
	}
	_ = q.conn.SetWriteDeadline(time.Now().Add(time.Second))
	if _, _, err := q.conn.WriteMsgUnix(append(text, '\n'), rights, nil); err != nil {
		return nil, errEnded
	}
	for {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case r, open := <-q.replies:
			switch {
			case !open:
				return nil, errEnded
			case r.ID != q.lastID:
			case r.Error != nil:
				return nil, fmt.Errorf("QEMU refused %s: %.200q", command, r.Error.Desc)
			default:
				return r.Return, nil
			}
		}
	}
}

func (q *qmp) run(ctx context.Context, command string, args object, files ...*os.File) error {
	_, err := q.do(ctx, command, args, files...)
	return err
}

// status is the answer to query-status and to query-migrate.
type status struct {
	Status string
	Why    string `json:"error-desc"`
}

// await asks a query until its answer is final. ctx must have a deadline.
func (q *qmp) await(ctx context.Context, query string, final func(status string) bool) (status, error) {
	for ; ; time.Sleep(time.Millisecond) {
		var s status
		text, err := q.do(ctx, query, nil)
		if err == nil {
			err = json.Unmarshal(text, &s)
		}
		if err != nil || final(s.Status) {
			return s, err
		}
	}
}
