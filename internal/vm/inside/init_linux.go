// Package inside is the init of a virtual machine. It carries the link and the host's files over the line, and holds the limits.
//
// The guest is a process of its own, with namespaces of its own: it stands still while it starts a program
// that is on the host, and the init must go on fetching that.
package inside

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/cgroup"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/line"
)

type initProcess struct {
	out   *sender
	guest *guestProcess
	// managed means that the machine has booted from hutch's initramfs. It then has disks.
	managed bool
	disks   vm.Layout
	catches bool

	// obeying is held for each request.
	obeying sync.Mutex
	// group is nil where the kernel has no cgroups v2.
	group cgroup.Group
	// scratch is a folder to remove at the end.
	scratch string

	mu    sync.Mutex
	fuse  *os.File
	inbox *inbox
}

// Init serves the line until it breaks. In a managed machine it then turns the power off.
func Init(args []string) (err error) {
	place := strings.Join(args, " ")
	p := &initProcess{out: newSender(), managed: place != vm.OnStdio}
	if p.managed && os.Getpid() != 1 {
		return errors.New("this is not a machine's first process")
	} else if p.managed {
		defer func() { powerOff(err) }()
		if p.disks, err = furnishMachine(place); err != nil {
			return err
		}
	}
	open, err := openerOf(place)
	if err != nil {
		return err
	}
	stream, err := open()
	if err != nil {
		return err
	}
	channel := link.NewChannel(stream)
	p.out.use(channel)
	err = p.startGuest()
	if p.out.answer(p.describe(err)); err != nil {
		return err
	}
	defer p.stop()
	if !p.managed {
		p.serveHosted(channel)
		return nil
	}
	for {
		p.serve(channel)
		if stream.Close(); !p.out.isHushed() {
			return nil
		}
		if stream, err = open(); err != nil {
			return err
		}
		channel = link.NewChannel(stream)
		p.out.use(channel)
	}
}

func (p *initProcess) startGuest() (err error) {
	if os.Geteuid() != 0 {
		return errors.New("hutch must be root in the machine")
	}
	if p.guest, err = spawnGuest(); err != nil {
		return err
	}
	if p.group, _ = cgroup.New(p.guest.pid(), 0); p.group != nil && p.group.Version() != 2 {
		p.group.Remove()
		p.group = nil
	}
	if p.catches, err = p.guest.awaitNetwork(); err != nil {
		return err
	}
	go func() {
		<-p.guest.ended
		p.out.send(line.TypeGone, []byte(p.guest.lastWords()), nil)
	}()
	return nil
}

// serve never waits for the guest, which may be waiting for the next frame.
func (p *initProcess) serve(channel *link.Channel) {
	for {
		frame, err := channel.Receive()
		if err != nil {
			return
		}
		p.mu.Lock()
		fuse, inbox := p.fuse, p.inbox
		p.mu.Unlock()
		switch {
		case frame.Type == line.TypeFiles && fuse != nil:
			_, _ = fuse.Write(frame.Payload) // it fails if the process that asked has been killed
		case frame.Type == line.TypeLink && inbox != nil:
			inbox.put(frame.Payload)
		case frame.Type == line.TypeRequest:
			go func() {
				p.obeying.Lock()
				defer p.obeying.Unlock()
				p.out.answer(p.describe(p.obey(frame)))
			}()
		}
	}
}

func (p *initProcess) describe(outcome error) line.Answer {
	answer := line.Answer{Catches: p.catches}
	if outcome != nil {
		answer.Failure = outcome.Error()
	}
	if p.group != nil {
		answer.Capped, answer.CapsCPU, answer.Hits = true, p.group.CapsCPU(), link.Hits(p.group.Hits())
	}
	return answer
}

func (p *initProcess) obey(frame link.Frame) error {
	var request line.Request
	if err := frame.Decode(&request); err != nil {
		return err
	}
	if request.Time != 0 {
		if err := setClock(time.Unix(0, request.Time)); err != nil {
			return fmt.Errorf("set the clock: %w", err)
		}
	}
	switch request.Op {
	case line.Start:
		return errors.Join(p.limit(request), p.start(*request.Orders))
	case line.Limit:
		return p.limit(request)
	case line.Freeze, line.Thaw:
		if p.group != nil {
			return p.group.Freeze(request.Op == line.Freeze)
		}
	case line.Sync:
		unix.Sync()
	case line.Hush:
		p.out.setHushed(true)
	case line.Wake:
		return p.wake(request)
	case line.Stop:
		p.stop()
	case line.Look:
	default:
		return fmt.Errorf("unknown request %q", request.Op)
	}
	return nil
}

func (p *initProcess) limit(request line.Request) error {
	if l := request.Limits; p.group != nil && l.Memory > 0 {
		return p.group.Set(cgroup.Limits{CPUs: l.CPUs, Memory: l.Memory, Pids: l.Pids})
	}
	return nil
}

func (p *initProcess) start(orders line.Orders) error {
	if orders.Virtiofs {
		if err := loadModules("virtiofs"); err != nil {
			return err
		}
	}
	if p.managed {
		orders.Layout = p.disks
	} else if !orders.Lasting {
		p.scratch = orders.Dir
	}
	if p.group != nil {
		door, _ := p.group.Door()
		orders.Cgroup = door.Dir
	}
	stream, err := p.guest.order(orders, p.carryFiles)
	if err == nil {
		p.carryLink(stream)
	}
	return err
}

func (p *initProcess) wake(request line.Request) error {
	defer p.out.setHushed(false)
	if err := reseed(request.Seed); err != nil {
		return fmt.Errorf("give the kernel fresh entropy: %w", err)
	}
	if !request.NewLink {
		return nil
	}
	stream, err := p.guest.newLink()
	if err == nil {
		p.carryLink(stream)
	}
	return err
}

func (p *initProcess) carryFiles(fuse *os.File) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.managed {
		fuse = interruptible(fuse)
	}
	p.fuse = fuse
	go func() {
		for buffer := make([]byte, 1<<20); ; {
			if n, err := fuse.Read(buffer); err == nil {
				p.out.send(line.TypeFiles, buffer[:n], nil)
			} else if !errors.Is(err, unix.ENOENT) {
				return
			}
		}
	}()
}

// carryLink drops what the last link has yet to send.
func (p *initProcess) carryLink(stream io.ReadWriteCloser) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.inbox != nil {
		p.inbox.close()
	}
	own := newInbox(stream)
	p.inbox = own
	go func() {
		for buffer := make([]byte, 256<<10); ; {
			n, err := stream.Read(buffer)
			if err != nil {
				return
			}
			p.out.send(line.TypeLink, buffer[:n], &own.closed)
		}
	}()
}

func (p *initProcess) stop() {
	p.guest.end()
	if p.group != nil {
		p.group.Remove()
		p.group = nil
	}
	if p.scratch != "" {
		_ = os.RemoveAll(p.scratch)
	} else {
		unix.Sync()
	}
}
