package lasting

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
)

const maxPath = 4096

// File starts an operation, and returns what the guest answers. content is for a write.
func (s Sandbox) File(ctx context.Context, op link.FileOp, content io.Reader) (io.ReadCloser, error) {
	if both := op.Path + op.To; op.Path == "" || len(op.Path) > maxPath || len(op.To) > maxPath || strings.ContainsRune(both, 0) || !utf8.ValidString(both) || op.Offset < 0 {
		return nil, hint.Wrap(fmt.Errorf("%.200q is no path", op.Path), "give 1 to 4096 bytes of UTF-8, and no negative offset")
	}
	if err := checkMetadata(op.Metadata); err != nil {
		return nil, err
	}
	c, err := s.open(ctx, s.Spec, control.Request{Op: control.OpFile, File: &op}, nil)
	if err != nil {
		return nil, err
	}
	a := &answer{ctx, c, c.Reader(), context.AfterFunc(ctx, func() { c.Close() })}
	if content != nil {
		_, err := io.Copy(c.Writer(link.TypeInput), readErrors{ctx, content})
		if failed, is := errors.AsType[readError](err); is {
			a.Close()
			return nil, failed.error
		}
		_ = c.Reply(nil) // if the guest has refused, its answer says why
	}
	return a, nil
}

func checkMetadata(metadata map[string]string) error {
	size := 0
	for key, value := range metadata {
		if key == "" || len(key) > link.MaxMetadataKey || strings.ContainsRune(key, 0) || !utf8.ValidString(key) || !utf8.ValidString(value) {
			return hint.Wrap(fmt.Errorf("the metadata cannot have %.40q", key), fmt.Sprintf("give UTF-8, with keys of 1 to %d bytes", link.MaxMetadataKey))
		}
		if size += len(link.MetadataPrefix) + len(key) + len(value); size > link.MaxMetadata {
			return hint.Wrap(fmt.Errorf("the metadata is over %d bytes", link.MaxMetadata), "keep the rest in a file")
		}
	}
	return nil
}

// readErrors tells the caller's failures from the connection's.
type readErrors struct {
	ctx context.Context
	io.Reader
}

type readError struct{ error }

func (r readErrors) Read(into []byte) (int, error) {
	n, err := r.Reader.Read(into)
	if err = cmp.Or(r.ctx.Err(), err); err != nil && err != io.EOF { //nolint:errorlint // a wrapped one is a failure
		err = readError{err}
	}
	return n, err
}

type answer struct {
	ctx     context.Context
	conn    *control.Conn
	frames  io.Reader
	unwatch func() bool
}

func (a *answer) Read(into []byte) (int, error) {
	n, err := a.frames.Read(into)
	if remote, is := errors.AsType[link.RemoteError](err); is {
		reason, text, _ := strings.Cut(string(remote), " ")
		if err = errors.New(text); slices.Contains([]string{hint.NoFile, hint.PathExists, hint.Denied, hint.TooLarge, hint.WrongType, hint.Unsupported}, reason) {
			err = hint.WithReason(reason, err)
		}
	} else if errors.Is(err, io.ErrUnexpectedEOF) {
		err = cmp.Or(context.Cause(a.ctx), errors.New("the sandbox has stopped"))
	}
	return n, err
}

func (a *answer) Close() error {
	a.unwatch()
	return a.conn.Close()
}
