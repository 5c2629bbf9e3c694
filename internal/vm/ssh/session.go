package ssh

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/vm"
)

const (
	// endPatience is how long the machine's side has to clear up and end, once its stdin has.
	endPatience = 5 * time.Second
	// wordsPatience bounds the wait for an ssh's stderr, which a ProxyCommand may hold open.
	wordsPatience = 200 * time.Millisecond
)

// session is one ssh. Should this process be killed, its stdin ends, and with that the command in the machine and ssh itself.
type session struct {
	*bufio.Reader
	to            target
	command       *exec.Cmd
	stdin, stdout *os.File
	words         vm.Tail
	// gone is closed when ssh has ended, and its words are in.
	gone chan struct{}
	// unwatch keeps the context of dial from ending the session.
	unwatch func() bool
	closing sync.Once
}

// dial does not wait for the connection. settle must follow.
func dial(ctx context.Context, host vm.Host, to target, command string) (*session, error) {
	path, err := find(host)
	if err != nil {
		return nil, err
	}
	s := &session{to: to, command: exec.Command(path, to.args(command)...), gone: make(chan struct{})}
	// A ProxyCommand is found through these two. An ssh that it runs has none of the forced options, and could prompt.
	s.command.Dir, s.command.Env = hostpath.Nowhere(), append(os.Environ(), "PATH="+hostpath.JoinList(host.Search()), "SSH_ASKPASS_REQUIRE=never")
	s.command.SysProcAttr, s.command.Stderr, s.command.WaitDelay = apart(), &s.words, wordsPatience
	theirStdin, stdin, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirStdin.Close()
	stdout, theirStdout, err := os.Pipe()
	if err == nil {
		defer theirStdout.Close()
		s.command.Stdin, s.command.Stdout = theirStdin, theirStdout
		err = s.command.Start()
	}
	if err != nil {
		stdin.Close()
		stdout.Close()
		return nil, fmt.Errorf("start ssh: %w", err)
	}
	s.stdin, s.stdout, s.Reader = stdin, stdout, bufio.NewReaderSize(stdout, 64<<10)
	go func() {
		defer close(s.gone)
		_ = s.command.Wait()
	}()
	s.unwatch = context.AfterFunc(ctx, func() { s.end(0) })
	return s, nil
}

// settle lets the session outlive its context, or else ends it and says why.
func (s *session) settle(ctx context.Context, err error) error {
	if s.unwatch() && err == nil {
		return nil
	}
	s.Close()
	return s.explain(cmp.Or(context.Cause(ctx), err))
}

func (s *session) Write(data []byte) (int, error) { return s.stdin.Write(data) }

// LastWords implements vm.Machine.
func (s *session) LastWords() string {
	select {
	case <-s.gone:
	case <-time.After(wordsPatience):
	}
	return s.words.String()
}

// Close implements vm.Machine. It ends the session, and never the machine.
func (s *session) Close() error {
	s.end(endPatience)
	return nil
}

func (s *session) end(patience time.Duration) {
	s.closing.Do(func() {
		s.stdin.Close()
		s.stdout.Close()
		select {
		case <-s.gone:
		case <-time.After(patience):
			kill(s.command.Process)
			<-s.gone
		}
	})
}
