package pod

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
)

// undoTimeout is how long a clerk has to undo an Order that is called off.
const undoTimeout = 30 * time.Second

// Cluster is reached through hutchd.
type Cluster struct {
	Settings
	// Clerk is hutchd's path.
	Clerk string
}

// Stop deletes a lasting sandbox's pod, whichever keeper has it.
func (c Cluster) Stop(ctx context.Context, key string) error {
	_, err := c.ask(ctx, Order{Verb: Stop, Key: key, Lasting: true})
	return err
}

// Remove deletes its volume too.
func (c Cluster) Remove(ctx context.Context, key string) error {
	_, err := c.ask(ctx, Order{Verb: Remove, Key: key, Lasting: true})
	return err
}

// clerk is a running hutchd, by its input and output.
type clerk struct {
	io.Reader
	io.WriteCloser
	process *exec.Cmd
	stderr  engine.Tail
	ending  sync.Once
}

// Close kills it.
func (c *clerk) Close() error {
	c.ending.Do(func() {
		c.WriteCloser.Close()
		_ = c.process.Process.Kill()
		_ = c.process.Wait()
	})
	return nil
}

// failure ends it, and prefers what it has said to the error of a pipe.
func (c *clerk) failure(err error) error {
	c.Close()
	return fmt.Errorf("hutchd lost the cluster: %.500s", cmp.Or(c.stderr.String(), err.Error()))
}

func (c Cluster) ask(ctx context.Context, order Order) (Answer, error) {
	one, answer, err := c.call(ctx, order)
	if err == nil {
		one.Close()
	}
	return answer, err
}

// call returns a clerk that has answered. It may do so even after ctx has ended.
func (c Cluster) call(ctx context.Context, order Order) (_ *clerk, answer Answer, err error) {
	one := &clerk{process: exec.Command(c.Clerk, ClerkEntry)}
	// A kubeconfig can name programs, which must not be looked for in a project.
	one.process.Dir, one.process.Stderr, one.process.WaitDelay = string(os.PathSeparator), &one.stderr, time.Second
	if one.WriteCloser, err = one.process.StdinPipe(); err == nil {
		one.Reader, err = one.process.StdoutPipe()
	}
	if err == nil {
		err = one.process.Start()
	}
	if err != nil {
		return nil, answer, hint.Wrap(fmt.Errorf("start hutchd: %w", err), "install it beside hutch, or set "+ClerkVariable)
	}
	defer context.AfterFunc(ctx, func() {
		one.WriteCloser.Close()
		time.AfterFunc(undoTimeout, func() { one.Close() })
	})()
	channel := link.NewChannel(one)
	order.Version, order.Settings = link.Version, c.Settings
	if err := cmp.Or(Send(channel, order), channel.ReceiveInto(&answer)); err != nil {
		return nil, answer, cmp.Or(context.Cause(ctx), hint.Wrap(one.failure(err), "check that "+c.Clerk+" is of this hutch's version"))
	}
	if err := answer.Err(); err != nil {
		one.Close()
		return nil, answer, cmp.Or(context.Cause(ctx), err)
	}
	return one, answer, nil
}
