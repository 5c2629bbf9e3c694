package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/relay"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/trust"
)

const (
	startTimeout = 30 * time.Second
	// An engine, or a machine's disk, may first have to copy a whole image.
	engineStartTimeout = 10 * time.Minute
	stopTimeout        = 3 * time.Second
	// deliveryGrace is how long what a command sent just before it ended has to arrive.
	deliveryGrace = time.Second
)

// sandbox is a running plan. Each part is nil until it has started.
type sandbox struct {
	plan *plan
	// gentle is for a sandbox that runs git in the user's repository.
	gentle bool
	// resident means that the keeper has a process of its own.
	resident bool
	// notify tells the user of something about the start.
	notify func(string)
	log    *store.EventLog

	recorder  *recorder
	gate      *gate.Gate
	authority *trust.Authority
	wall      backend.Wall
	// mostDisk is the size of a machine's.
	mostDisk int64
	// governor is nil for a wall without limits.
	governor backend.Governor
	link     *link.Link
	// handedOver is closed when the guest has no more connections for the gate.
	handedOver chan struct{}
	stopping   sync.Once
	// left means that the wall runs on after the stop.
	left bool

	// masking guards masked, which are the revealed values.
	masking sync.Mutex
	masked  secret.Patterns
}

// start returns with the sandbox ready for a command. prepare returns the guest's files.
func (s *sandbox) start(ctx context.Context, prepare func() ([]link.File, error)) error {
	if p := s.plan; p.traits != nil && p.traits.Unproven && p.host.Prove != nil {
		if err := p.host.Prove(ctx, p.host, p.backendName, s.notify); err != nil {
			return err
		}
	}
	forWall := s.plan.backendPlan()
	if s.plan.traits != nil {
		grants, links, err := s.plan.grants()
		if forWall.Mounts = grants; err == nil {
			err = s.plan.prepareInPlace(links, s.notify)
		}
		if err != nil {
			return err
		}
	}
	patience := startTimeout
	if UsesEngine(s.plan.backendName) || s.plan.inMachine() {
		patience = engineStartTimeout
	} else if s.plan.inPod() {
		settings, _ := s.plan.host.podSettings()
		patience = settings.Patience + engineStartTimeout
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("the sandbox did not start within %v", patience))
	defer cancel()

	// The outside half is got ready while the kernel builds the wall.
	var files []link.File
	outside := make(chan error, 1)
	go func() {
		var err error
		files, err = prepare()
		outside <- err
	}()
	if s.plan.inMachine() {
		if err := s.plan.fitMachine(&forWall); err != nil {
			return cmp.Or(<-outside, err)
		}
		s.mostDisk = forWall.Most.Disk
	}
	if forWall.Owner = s.plan.owner(s.notify); s.plan.policy.Trace {
		forWall.Trace = s.tracer()
	}
	wall, err := s.plan.backend.Start(ctx, forWall)
	s.wall = wall
	if err := cmp.Or(<-outside, err); err != nil {
		return err
	}
	if s.plan.limits.Memory > 0 || s.plan.lasting {
		s.governor, _ = wall.(backend.Governor)
	}
	if s.link, err = link.Keeper(wall.Transport()); err != nil {
		return err
	}
	if err := s.lendTo(""); err != nil {
		return err
	}
	if linked, is := wall.(backend.Linked); is {
		linked.UseLink(s.link)
	}
	defer context.AfterFunc(ctx, func() { s.link.Close() })()
	s.handedOver = make(chan struct{})
	go func() {
		defer close(s.handedOver)
		if s.gate != nil {
			s.link.Connections(func(to link.Destination, conn relay.Conn) {
				s.expectTraffic()
				s.gate.Take(to.Host, to.Port, conn)
			})
		}
	}()
	if s.resumed() {
		return nil
	}
	if err := s.setUpGuest(files, forWall.LocalPorts); err != nil {
		return cmp.Or(context.Cause(ctx), s.explainLoss(err))
	}
	if s.plan.inPod() {
		if err := s.carrySeeds(); err != nil {
			s.notify(fmt.Sprintf("settings are not copied into the home: %.300v", err))
		}
	}
	return nil
}

func (s *sandbox) prepareOutside(atTerminal bool) (files []link.File, notices []string, err error) {
	p := s.plan
	if p.named {
		if err := s.log.Claim(); err != nil {
			return nil, nil, err
		}
	}
	if !p.gated {
		return nil, nil, nil
	}
	if err := s.chooseAuthority(); err != nil {
		return nil, nil, err
	}
	s.gate = gate.New(p.gateRules(), gate.Config{Sandbox: p.name, Capped: p.host.Store.HostsAreCapped, Authority: s.authority, ExtraRoots: p.upstreamRoots, Record: func(d gate.Decision) {
		d.Remedy = p.remedyFor(d)
		s.recorder.record(d)
	}})
	if files, err = p.trustFiles(s.authority); err != nil || !p.walled {
		return files, nil, err
	}
	for _, entry := range p.secretFiles() {
		files = append(files, secretFile(entry))
	}
	if p.needsGitShim() {
		files = append(files, p.gitShimFile())
	}
	if p.serves == nil {
		notices, err = p.furnishHome(atTerminal)
	}
	return append(append(files, p.openerFile()), p.etcFiles()...), notices, err
}

func (s *sandbox) setUpGuest(files []link.File, localPorts []uint16) error {
	setup := link.Setup{Version: link.Version, Files: files, LocalPorts: localPorts, Gentle: s.gentle, Browse: s.gate != nil && s.plan.walled, Streamed: s.wall.Transport().Descriptors == nil}
	if setup.Gated = s.plan.gatedNames(); s.plan.onImage() {
		s.plan.imageSetup(&setup)
	}
	if setup.Made = s.plan.user.madeHome != ""; setup.Made {
		setup.Account = s.plan.user.entry()
	}
	if s.countsThreads() {
		setup.Threads = s.plan.limits.Pids
	}
	return s.askGuest(link.TypeSetup, setup)
}

// lendTo comes before a command runs as user, who may be "" for the usual one.
func (s *sandbox) lendTo(user string) error {
	if lender, is := s.wall.(backend.Lender); is && user+s.plan.interior.RunAs != "" {
		return lender.Lend()
	}
	return nil
}

// countsThreads reports whether RLIMIT_NPROC can stand in for a cgroup. Without a namespace it would count all of the user's.
func (s *sandbox) countsThreads() bool { return s.watched() && s.plan.traits == nil }

// watched reports whether the limits have no cgroup to hold them.
func (s *sandbox) watched() bool {
	return s.governor != nil && s.governor.EnforcedBy() == backend.Watcher
}

func (s *sandbox) askGuest(t link.Type, request any) error {
	channel, err := s.link.Open(t, request)
	if err != nil {
		return err
	}
	defer channel.Close()
	_ = channel.Conn().SetDeadline(time.Now().Add(startTimeout))
	return channel.AwaitReply()
}

// explainLoss words a failure of the link or of the guest.
func (s *sandbox) explainLoss(err error) error {
	if errors.As(err, new(link.RemoteError)) {
		return err
	}
	next := "if nothing killed it, check that the machine has memory to spare"
	if UsesEngine(s.plan.backendName) {
		next = "`hutch doctor` checks the engine"
	} else if s.plan.inMachine() {
		next = "its disk is kept, if it is a lasting sandbox; `hutch doctor` checks what runs the machine"
	} else if s.plan.inPod() {
		next = "its volume is kept, if it is a lasting sandbox, and its next use starts a new pod"
	}
	return hint.Wrap(fmt.Errorf("the sandbox ended unexpectedly: %s", cmp.Or(s.wall.LastWords(), err.Error())), next)
}

// stop returns once nothing runs inside. It may be called again.
func (s *sandbox) stop() {
	s.stopping.Do(func() {
		closeGate := sync.OnceFunc(func() {
			if s.gate != nil {
				s.gate.Close(deliveryGrace)
			}
		})
		if s.link != nil {
			if s.isSaved() || s.left {
				s.link.Close()
			}
			// A guest that does not answer is killed, and all else with it.
			impatient := time.AfterFunc(stopTimeout, func() { s.link.Close() })
			if channel, err := s.link.Open(link.TypeShutdown, nil); err == nil {
				_ = channel.AwaitReply()
			}
			<-s.handedOver
			if impatient.Stop(); s.wall.Transport().Descriptors == nil {
				closeGate() // the last bytes of a streamed connection still need the link
			}
			s.link.Close()
		}
		if s.wall != nil {
			s.wall.Close()
		}
		closeGate()
	})
}

func (s *sandbox) questions() []string {
	if s.gate == nil {
		return nil
	}
	wanted := s.gate.Questions()
	for i := range wanted {
		wanted[i] = s.masks().Text(wanted[i])
	}
	return wanted
}
