package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
)

// Entry is the hidden command that must call Serve. Its arguments are the state folder and the plan's name.
const Entry = "__plan"

const begun = "begun"

// Detach has a process of its own resume a plan, and returns once that has begun.
func Detach(host keeper.Host, name string) error {
	log, err := os.OpenFile(folderOf(host, name).path(logFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	conn, err := child.Detached{Program: host.Program, Args: []string{Entry, host.Store.Dir, name}, Log: log}.Start()
	if err != nil {
		return err
	}
	defer conn.Close()
	if said, _ := io.ReadAll(io.LimitReader(conn, 4096)); string(said) != begun {
		return hint.Wrap(errors.New(cmp.Or(string(said), "it ended as it started")), "`hutch plan --resume "+hint.ShellWord(name)+"` runs it here")
	}
	return nil
}

// Serve is that process.
func Serve(host keeper.Host, name string) error {
	conn, err := child.FirstClient()
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	e, err := Resume(ctx, host, name, Limits{}, func(notice string) { fmt.Fprintf(os.Stderr, "%q\n", notice) })
	if err == nil {
		err = e.Run(ctx, func() {
			_, _ = io.WriteString(conn, begun)
			conn.Close()
		})
		_, closeErr := e.Close()
		err = cmp.Or(err, closeErr)
	}
	if err != nil {
		_, _ = io.WriteString(conn, explain(err))
	}
	return err
}
