package keeper

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/store"
)

// A service has an id and a log like a detached command's. It is not among life.processes, which keep a sandbox awake, and are restarted and adopted.

// numberServices gives each the id that it had, or else a new one, and returns the last id.
func (l *life) numberServices(last store.State) (lastID int) {
	lastID = last.LastID
	for _, s := range l.plan.services {
		if i := slices.IndexFunc(last.Processes, func(p store.Process) bool { return p.Service == s.Name }); i >= 0 {
			s.listed.ID = last.Processes[i].ID
		} else {
			lastID++
			s.listed.ID = lastID
		}
	}
	for _, p := range last.Processes {
		if p.Service != "" && l.serviceWith(p.ID) == nil {
			l.plan.folder().RemoveLog(p.ID)
		}
	}
	return lastID
}

func (l *life) serviceWith(id int) *service {
	if i := slices.IndexFunc(l.plan.services, func(s *service) bool { return s.listed.ID == id }); i >= 0 {
		return l.plan.services[i]
	}
	return nil
}

// list comes as its command starts.
func (s *service) list(owner *life) (output io.Writer, noteEnd func(link.Exit, error)) {
	log := &serviceLog{}
	if output = &s.output; s.plan.lasting {
		var err error
		if log.file, err = owner.plan.folder().OpenLog(s.listed.ID); err == nil { // the service matters more than its log
			output = io.MultiWriter(output, log)
		}
	}
	owner.mu.Lock()
	defer owner.mu.Unlock()
	s.listed.Service, s.listed.Args, s.listed.Detached, s.listed.Started = s.Name, link.Bytes(s.Command), s.plan.lasting, time.Now().UTC()
	return output, func(exit link.Exit, err error) {
		log.close()
		owner.mu.Lock()
		defer owner.mu.Unlock()
		if s.listed.Ended, s.listed.Status = time.Now().UTC(), exit.Status; err != nil {
			s.listed.Status = 128 + int(syscall.SIGKILL)
		}
	}
}

// serviceLog holds its writer to maxLogSpeed.
type serviceLog struct {
	mu   sync.Mutex
	file *store.Log
	owed time.Duration
}

func (l *serviceLog) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		l.file.Append(data)
	}
	if l.owed += time.Duration(len(data)) * time.Second / maxLogSpeed; l.owed > 50*time.Millisecond {
		time.Sleep(l.owed)
		l.owed = 0
	}
	return len(data), nil
}

func (l *serviceLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		l.file.Close()
		l.file = nil
	}
}

// listServices leaves out those that have yet to start.
func (l *life) listServices() (list []control.Process) {
	for _, s := range l.plan.services {
		l.mu.Lock()
		p := control.Process{Process: s.listed}
		if l.mu.Unlock(); p.Started.IsZero() {
			continue
		}
		if s.healthy.Load() {
			all, _ := s.life.governor.Processes().List()
			for _, one := range all {
				p.Pids, p.RSS = p.Pids+1, p.RSS+one.RSS
			}
		}
		list = append(list, p)
	}
	return list
}

// notACommand refuses to act on a service by its id.
func (l *life) notACommand(id int) error {
	if s := l.serviceWith(id); s != nil {
		return IsAService(l.plan.name, id, s.Name)
	}
	return nil
}

// IsAService is the error for an id that is no command's.
func IsAService(sandbox string, id int, service string) error {
	return hint.Because(hint.Denied, fmt.Errorf("process %d is the service %s, which starts and stops with the sandbox", id, service), "`hutch stop "+hint.ShellWord(sandbox)+"` ends both")
}
