package guest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/link"
)

func (g *guest) run(channel *link.Channel, request link.Exec) error {
	args, env, dir := link.Strings(request.Args), link.Strings(request.Env), string(request.Dir)
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return fmt.Errorf("enter %s: %w", dir, cmp.Or(errors.Unwrap(err), error(windows.ERROR_DIRECTORY)))
	}
	if _, err := g.people.find(request.User); err != nil {
		return err
	}
	if len(request.Rlimits) > 0 {
		return unsupported("set a process's resource limits")
	}
	if g.proxy != nil {
		env = g.proxy.offer(env)
	}
	if request.Mark != 0 {
		env = setVariable(env, link.MarkVariable, strconv.FormatInt(request.Mark, 10))
	}
	streams, err := openStreams(request)
	if err != nil {
		return err
	}
	l, err := newLaunch(args, env, dir)
	var p *process
	if err == nil {
		p, err = g.children.start(l, streams)
	}
	if streams.closeChildEnds(); err != nil {
		streams.close()
		return channel.Send(link.TypeExit, failureToStart(args[0], err))
	}
	if _ = channel.Send(link.TypeStarted, p.pid); request.NoInput {
		_ = streams.feed(nil)
	}
	streams.pumpTo(channel)
	go g.control(channel, p, streams)

	exit, err := p.wait()
	// What goes on in the background would end with its console.
	streams.finish(request.Mark == 0 || p.isOver())
	if request.Mark == 0 {
		streams.close()
	} else {
		streams.linger()
	}
	go func() {
		g.children.forgetWhenOver(p)
		streams.close()
	}()
	if err != nil {
		return err
	}
	return channel.Send(link.TypeExit, exit)
}
