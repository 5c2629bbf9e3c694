package push

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
)

// maxClients bounds the ssh processes that a sandbox can make the keeper run.
const maxClients = 8

// Services speak git's plain protocol to the sandbox, and ssh to the remotes.
func (g *Guard) Services() map[policy.Endpoint]gate.Service {
	services, clients := map[policy.Endpoint]gate.Service{}, make(chan struct{}, maxClients)
	for _, r := range g.Remotes {
		if r.Scheme != "ssh" {
			continue
		}
		services[r.inside()] = func(ctx context.Context, client relay.Conn, record func(gate.Decision)) {
			select {
			case clients <- struct{}{}:
				defer func() { <-clients }()
			case <-ctx.Done():
				return
			}
			if err := g.serve(ctx, r.inside(), client, record); err != nil {
				record(gate.Decision{Kind: Kind, Allowed: !errors.Is(err, errOtherRepository), Rule: "push", Reason: err.Error()})
				_, _ = io.WriteString(client, packet(fmt.Sprintf("ERR hutch: %.2000s", err)))
			}
			// Closing with input unread would reset the connection, and lose the answer.
			_ = client.CloseWrite()
			_ = client.SetReadDeadline(time.Now().Add(5 * time.Second))
			_, _ = io.Copy(io.Discard, client)
		}
	}
	return services
}

var errOtherRepository = errors.New("only the project's own remote can be fetched from and pushed to")

func (g *Guard) serve(ctx context.Context, at policy.Endpoint, client relay.Conn, record func(gate.Decision)) error {
	from := bufio.NewReader(client)
	greeting, err := readPacket(from)
	if err != nil {
		return err
	}
	fields := strings.Split(string(greeting), "\x00")
	service, path, _ := strings.Cut(fields[0], " ")
	i := slices.IndexFunc(g.Remotes, func(r Remote) bool {
		return r.Scheme == "ssh" && r.inside() == at && r.daemonPath() == path
	})
	if i < 0 || service != fetchService && service != pushService {
		return errOtherRepository
	}
	r := g.Remotes[i]

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ssh, err := g.SSH(ctx, r.sshArgs(service)...)
	if err != nil {
		return err
	}
	if service == fetchService && slices.Contains(fields, "version=2") {
		ssh.Env = append(ssh.Env, "GIT_PROTOCOL=version=2")
	}
	said := &git.Bounded{Limit: 1 << 10, Silent: true}
	ssh.Stderr, ssh.WaitDelay = said, time.Second
	toRemote, inErr := ssh.StdinPipe()
	out, outErr := ssh.StdoutPipe()
	if err := cmp.Or(inErr, outErr, ssh.Start()); err != nil {
		return fmt.Errorf("start ssh: %w", err)
	}
	fromRemote := bufio.NewReader(out)
	if _, err := fromRemote.Peek(1); err != nil {
		failure := ssh.Wait()
		return fmt.Errorf("ssh, run outside the sandbox, failed: %s", cmp.Or(strings.Join(strings.Fields(said.String()), " "), fmt.Sprint(failure)))
	}
	defer func() {
		cancel()
		_ = ssh.Wait() // git inside has heard how it went
	}()
	if service == fetchService {
		go func() {
			if _, err := io.Copy(toRemote, from); err != nil {
				cancel()
			}
			toRemote.Close()
		}()
		_, _ = io.Copy(client, fromRemote)
		return nil
	}

	refs, err := readAdvertisement(fromRemote)
	if err == nil {
		_, err = client.Write(refs)
	}
	if _, hungUp := from.Peek(1); err != nil || hungUp != nil {
		return err
	}
	refusal, err := g.pass(ctx, r, from, record, func(push io.Reader, _ int64) error {
		go func() {
			_, _ = io.Copy(toRemote, push)
			toRemote.Close()
		}()
		_, _ = io.Copy(client, fromRemote)
		return nil
	})
	_, _ = client.Write(refusal)
	return err
}

func (r Remote) sshArgs(service string) []string {
	// The terminal is the sandbox's, so nothing may be asked on it.
	args := []string{"-a", "-x", "-T", "-o", "BatchMode=yes", "-o", "ClearAllForwardings=yes", "-o", "SendEnv=GIT_PROTOCOL"}
	if r.At.Port != 0 {
		args = append(args, "-p", strconv.Itoa(int(r.At.Port)))
	}
	return append(args, r.destination, service+" '"+strings.ReplaceAll(r.Path, "'", `'\''`)+"'")
}
