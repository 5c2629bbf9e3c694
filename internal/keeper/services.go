package keeper

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/job"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/procs"
	"github.com/hutch/hutch/internal/relay"
	services "github.com/hutch/hutch/internal/service"
	"github.com/hutch/hutch/internal/store"
)

// service is a server in a sandbox of its own, which its owner's keeper keeps too.
type service struct {
	services.Recipe
	plan *plan
	// life and removeScratch are nil until it has begun to start.
	life          *life
	removeScratch func() error
	output        engine.Tail
	// ended is closed when its command has, with the reason in end.
	ended chan struct{}
	end   string
	// healthy is set once connections may go to it. last says why it is so no longer.
	healthy atomic.Bool
	last    atomic.Pointer[string]
	// masker is its owner's, whose revealed secrets it may be sent and print.
	masker func() func(link.Frame) []link.Frame
	// listed is its line among its owner's commands. The owner's mu guards it.
	listed store.Process
}

func (p *plan) serviceSuffix() string {
	if p.serves == nil {
		return ""
	}
	return "-" + p.serves.Name
}

func (p *plan) planServices(ctx context.Context, progress func(string)) error {
	asked, err := policy.ParseServices(p.policy.Services)
	for _, one := range asked {
		s := &service{Recipe: services.Complete(one, func(name string, folders []string) string {
			path, _ := hostpath.Real(filepath.Dir(p.paths.Program(append(filepath.SplitList(os.Getenv("PATH")), folders...), name)))
			if !filepath.IsAbs(path) || p.inMachine() { // a server can be made to run code, which must not meet the host's kernel
				return ""
			}
			return filepath.Join(path, name)
		})}
		if err := p.planService(ctx, s, progress); err != nil {
			if s.Image != "" && one.Image == "" && !p.inMachine() {
				err = hint.Wrap(err, "with "+s.Name+" installed on this machine, no image is needed")
			}
			return fmt.Errorf("the service %s: %w", s.Name, err)
		}
		p.set(s.Environment()...)
	}
	return err
}

// planService gives a server no network and nothing of the user's. Only a bare command sees the project, read-only.
func (p *plan) planService(ctx context.Context, s *service, progress func(string)) (err error) {
	asked := policy.Policy{
		Backend: "native", Workspace: string(policy.Private), Net: string(policy.NetOff), Agent: "none", User: s.User, Env: s.Env,
		CPUs: p.policy.CPUs, Memory: p.policy.Memory, Disk: p.policy.Disk,
	}
	switch machine, inMachine := machineOf(p.backendName); {
	case s.Image != "" && inMachine && !machine.OnImage:
		return hint.Wrap(fmt.Errorf("the %s backend cannot run its image", p.backendName), "give it a command in the place of the image, or use --backend qemu:IMAGE")
	case s.Image != "" && inMachine:
		asked.Backend = machine.Name + ":" + s.Image
	case s.Image != "" && UsesEngine(p.backendName):
		asked.Backend, asked.Runtime = managedKind+":"+s.Image, p.policy.Runtime
	case s.Image != "":
		asked.Backend += ":" + s.Image
	case s.Program == "":
		asked.Backend, asked.Runtime, asked.User = p.backendName, p.policy.Runtime, cmp.Or(s.User, p.policy.User)
		if p.project != "" {
			git, _ := Present([]string{filepath.Join(p.project, ".git")})
			asked.Workspace, asked.Dir, asked.Hide = string(policy.ReadOnly), p.project, slices.Concat(p.policy.Hide, git)
		}
	}
	// The program is named so that its folder is shared.
	args := s.Command
	if s.Program != "" {
		args = []string{s.Program}
	}
	if s.plan, err = planOver(p.host, layers{user: p.layers.user}, asked, Command{Name: p.name, Args: args}); err != nil {
		return err
	}
	own := s.plan
	own.serves, own.named, own.lasting, own.explains, own.created, own.pins, own.defaultDisk = &s.Service, false, p.lasting, p.explains, p.created, p.pins, p.defaultDisk
	p.services = append(p.services, s)
	if err := own.complete(ctx, progress); err != nil || s.Image == "" || own.interior.Pin == "" {
		return err
	}
	own.dir = cmp.Or(own.interior.Dir, own.dir)
	own.env["PWD"] = own.dir
	return s.TakeImage(own.interior.Settings)
}

func (s *service) endpoint() policy.Endpoint {
	return policy.Endpoint{Host: policy.Host(s.Name), Port: s.Port}
}

func (p *plan) serviceEndpoints() (all []policy.Endpoint) {
	for _, s := range p.services {
		all = append(all, s.endpoint())
	}
	return all
}

// joinServices makes this sandbox's gate the only way to them.
func (p *plan) joinServices(rules *gate.Rules) {
	if rules.Network.Services = p.serviceEndpoints(); rules.Services == nil {
		rules.Services = map[policy.Endpoint]gate.Service{}
	}
	for _, s := range p.services {
		rules.Services[s.endpoint()] = s.serve
	}
}

func (s *service) serve(ctx context.Context, client relay.Conn, record func(gate.Decision)) {
	if !s.healthy.Load() {
		if last := s.last.Load(); last != nil {
			record(gate.Decision{Kind: gate.KindConnect, Rule: "service " + s.Name, Reason: *last})
		}
		return
	}
	if server, err := s.life.link.Dial(s.Port); err == nil {
		defer context.AfterFunc(ctx, func() { server.Close() })()
		relay.Join(client, server)
	}
}

func (p *plan) explainServices(e *Explanation) {
	for _, s := range p.services {
		e.Reachable = append(e.Reachable, Grant{s.endpoint().String(), "service, on " + s.plan.backendName})
	}
}

// startServices returns what waits until all are healthy. That is given the outcome of the owner's own start.
func (l *life) startServices() (await func(error) error) {
	ctx, cancel := context.WithCancelCause(l.ctx)
	var starting sync.WaitGroup
	for i, s := range l.plan.services {
		l.mu.Lock()
		if !l.plan.lasting {
			s.listed.ID = i + 2 // a run's own command is 1
		}
		l.mu.Unlock()
		starting.Go(func() {
			if err := s.start(ctx, l); err != nil && ctx.Err() == nil {
				cancel(fmt.Errorf("the service %s: %w", s.Name, err))
			}
		})
	}
	return func(err error) error {
		if err != nil {
			cancel(err)
		}
		defer cancel(nil)
		starting.Wait()
		return context.Cause(ctx)
	}
}

func (s *service) start(ctx context.Context, owner *life) (err error) {
	p := s.plan
	if s.removeScratch, err = p.makeScratch(); err != nil {
		s.removeScratch = nil
		return err
	}
	s.life, s.masker = newLife(context.Background(), p, owner.log, owner.notify, false), owner.masker
	giveUp := context.AfterFunc(ctx, func() { s.life.fail(context.Cause(ctx)) })
	defer giveUp()
	if err = p.makeFolders(); err == nil {
		err = s.life.open()
	}
	if err != nil {
		return err
	}
	s.ended = make(chan struct{})
	output, noteEnd := s.list(owner)
	go func() {
		defer close(s.ended)
		exit, err := s.run(s.life.ctx, s.Command, output)
		noteEnd(exit, err)
		if s.end = cmp.Or(exit.Failure, fmt.Sprint("it ended with status ", exit.Status)); err != nil {
			s.end = err.Error()
		}
		if s.healthy.Swap(false) {
			s.last.Store(new(fmt.Sprintf("the service %s is down until the sandbox next starts: %v", s.Name, s.failure(s.end))))
			owner.alert(*s.last.Load())
		}
	}()
	return s.awaitHealth(ctx)
}

func (s *service) run(ctx context.Context, args []string, output io.Writer) (link.Exit, error) {
	request := link.Exec{Args: link.Bytes(args), Env: link.Bytes(s.plan.environment()), Dir: []byte(s.plan.dir)}
	exit, _, err := s.life.exec(ctx, request, job.Streams{Stdout: output, Stderr: output, Filter: s.masker()}, nil)
	return exit, err
}

func (s *service) awaitHealth(ctx context.Context) error {
	patience, _ := s.Patience()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for wait := 5 * time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		if healthy, err := s.isHealthy(ctx); healthy || err != nil {
			s.healthy.Store(healthy)
			return err
		}
		select {
		case <-s.ended:
			if ctx.Err() == nil {
				return hint.Wrap(s.failure(s.end), "its command must go on running, in the foreground")
			}
		case <-ctx.Done():
		case <-time.After(wait):
		}
		if ctx.Err() != nil {
			return hint.Wrap(s.failure(fmt.Sprintf("it was not healthy on port %d within %v", s.Port, patience)), `check its port, or give it longer with wait = "5m"`)
		}
	}
}

// isHealthy fails if waiting cannot help.
func (s *service) isHealthy(ctx context.Context) (bool, error) {
	conn, err := s.life.link.Dial(s.Port)
	if err != nil {
		return false, nil
	}
	if conn.Close(); len(s.Ready) == 0 {
		return true, nil
	}
	exit, err := s.run(ctx, s.Ready, &s.output)
	if exit.Failure != "" {
		return false, hint.Wrap(fmt.Errorf("%.1024s", exit.Failure), "ready is a command that runs in the service's sandbox, and succeeds once it is healthy")
	}
	return err == nil && exit.Status == 0, nil
}

// failure adds the last lines that the service has printed.
func (s *service) failure(what string) error {
	lines := strings.Split(s.output.String(), "\n")
	if last := strings.Join(lines[max(len(lines)-3, 0):], " / "); last != "" {
		return fmt.Errorf("%.1024s; it last said: %.600s", what, last)
	}
	return fmt.Errorf("%.1024s", what)
}

// freeze puts a sandbox to sleep with its services, or wakes them all.
func (l *life) freeze(frozen bool) error {
	if err := l.governor.Freeze(frozen); err != nil {
		return err
	}
	for _, s := range l.plan.services {
		// One that will not be frozen only goes on running.
		if err := s.life.governor.Freeze(frozen); err != nil && !frozen {
			return err
		}
	}
	return nil
}

// serviceGrace is how long a service whose files last has to write them out.
const serviceGrace = 10 * time.Second

func (l *life) stopServices() {
	var stopping sync.WaitGroup
	for _, s := range l.plan.services {
		stopping.Go(func() {
			if s.healthy.Swap(false) && s.plan.lasting {
				s.life.governor.Processes().SignalAll(func(p procs.Process) bool { return p.Parent == 1 }, syscall.SIGTERM)
				select {
				case <-s.ended:
				case <-time.After(serviceGrace):
				}
			}
			if s.life != nil {
				_ = s.life.close() // it can write nothing that is watched
				s.life.fail(nil)
			}
			if s.removeScratch != nil {
				_ = s.removeScratch() // or else a sweep will
			}
		})
	}
	stopping.Wait()
}
