//go:build unix

package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/link"
)

func (g *guest) run(channel *link.Channel, request link.Exec) error {
	if err := syscall.Access(string(request.Dir), 1); err != nil {
		return fmt.Errorf("enter %s: %w", request.Dir, err)
	}
	who, err := g.people.find(request.User)
	if err != nil {
		return err
	}
	streams, err := openStreams(request, g.Terminals)
	if err != nil {
		return err
	}
	if request.Mark == 0 {
		defer streams.close()
	} else {
		defer streams.linger()
	}

	p, err := g.start(request, who, streams)
	streams.closeChildEnds()
	if err != nil {
		return channel.Send(link.TypeExit, failureToStart(string(request.Args[0]), err))
	}
	out, done := g.openOutlet(channel, request, func(channel *link.Channel) {
		_ = channel.Send(link.TypeStarted, p.pid)
		go func() {
			if g.control(channel, p, streams); g.Relink != nil && !request.Detached {
				g.children.signal(p, syscall.SIGKILL, true) // nobody waits for it any more
			}
		}()
	})
	defer done()
	if request.NoInput {
		_ = streams.feed(nil)
	}
	var pumps sync.WaitGroup
	for kind, file := range streams.outputs {
		pumps.Go(func() { pump(out, kind, file) })
	}

	for {
		select {
		case signal := <-p.stopped:
			if signal == syscall.SIGSTOP && request.Mark != 0 {
				continue // the sandbox has been put to sleep, which is no Ctrl-Z
			}
			time.Sleep(50 * time.Millisecond) // an editor's last output restores the screen, and must go first
			_ = out.SendBytes(link.TypeStopped, nil)
		case status := <-p.exited:
			// Background processes may hold the pipes for ever: take what is there and go.
			streams.stopWaiting()
			if pumps.Wait(); g.people.isStranger(who) {
				g.people.giveBack()
			}
			exit := g.describeExit(p, status)
			if g.Flush != nil {
				g.Flush()
			}
			return out.send(func(channel *link.Channel) error { return channel.Send(link.TypeExit, exit) })
		}
	}
}

// describeExit adds what the keeper would ask next, since each question through an engine takes a millisecond.
func (g *guest) describeExit(p *process, status syscall.WaitStatus) link.Exit {
	exit := link.Exit{Status: status.ExitStatus(), PeakRSS: p.peakRSS, Alone: hasNoChildren()}
	if status.Signaled() {
		exit.Status, exit.Signaled, exit.CPUSeconds = statusSignalBase+int(status.Signal()), true, p.cpu.Seconds()
	}
	exit.Hits = g.hits()
	return exit
}

func (g *guest) start(request link.Exec, who link.Account, streams *streams) (*process, error) {
	args, env, dir := link.Strings(request.Args), link.Strings(request.Env), string(request.Dir)
	env = g.fitImage(args, env, who)
	if g.proxy != nil {
		env = g.proxy.offer(env)
	}
	path, err := findProgram(args[0], env, dir)
	if err != nil {
		return nil, err
	}
	l := launch{path, args, &syscall.ProcAttr{Dir: dir, Env: env, Files: streams.childFDs(), Sys: streams.session(request)}}
	if g.Through != nil {
		if err := checkRunnable(path); err != nil {
			return nil, err
		}
		l.path, l.args, l.attr.Env = g.Through(path, args, env, request.Rlimits)
		request.Rlimits = nil
	}
	done, err := g.people.dress(&l, who, streams)
	if err != nil {
		return nil, err
	}
	defer done()
	p, err := g.children.start(l, request)
	if errors.Is(err, syscall.ENOEXEC) && isText(path) {
		// As in a shell, a script needs no #! line.
		l.path, l.args = "/bin/sh", slices.Concat([]string{"sh", path}, args[1:])
		return g.children.start(l, request)
	}
	return p, err
}

// findProgram searches the command's own PATH as a shell does.
func findProgram(name string, env []string, dir string) (string, error) {
	fromDir := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return dir + "/" + path
	}
	if strings.Contains(name, "/") {
		return fromDir(name), nil
	}
	search := "/usr/local/bin:/usr/bin:/bin"
	if slices.ContainsFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "PATH=") }) {
		search = variable(env, "PATH")
	}
	failure := errNotOnPath
	for _, folder := range filepath.SplitList(search) {
		path := fromDir(filepath.Join(folder, name))
		if info, err := os.Stat(path); err != nil || info.IsDir() {
			continue
		}
		if failure = syscall.Access(path, 1); failure == nil {
			return path, nil
		}
	}
	return "", failure
}

// checkRunnable also opens the file, since access(2) does not ask the wall.
func checkRunnable(path string) error {
	file, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	syscall.Close(file)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return syscall.EACCES
	}
	return syscall.Access(path, 1)
}

func isText(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, 128)
	n, _ := file.Read(start)
	return !slices.Contains(start[:n], 0)
}
