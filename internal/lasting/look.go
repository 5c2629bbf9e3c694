package lasting

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

const (
	// answerTimeout keeps one stuck keeper from holding up a list.
	answerTimeout = 3 * time.Second
	// A list asks a few keepers at a time, since Linux stalls a process each time that its table of descriptors doubles.
	// One that is slow to answer no longer counts.
	askedAtOnce, slowAnswer = 16, 20 * time.Millisecond
)

// Status describes a sandbox, or a run. request may ask for more.
func (s Sandbox) Status(ctx context.Context, request control.Request) (control.Status, error) {
	s.awaitRun()
	status, err := statusOf(ctx, s.folder(), request)
	if errors.Is(err, fs.ErrNotExist) {
		err = s.unknown()
	}
	return status, err
}

func statusOf(ctx context.Context, folder store.Folder, request control.Request) (status control.Status, err error) {
	request.Op = control.OpStatus
	askErr := control.Ask(ctx, folder, request, nil, &status)
	if askErr == nil && status.State != control.Stopped {
		return status, nil
	}
	spec, err := folder.Spec()
	if askErr == nil {
		spec, err = folder.AnySpec() // it is starting, or queued to
	}
	held := errors.Is(askErr, control.ErrNoKeeper) && err == nil && folder.IsHeld() // before the state, which a keeper writes last
	state, stateErr := folder.State()
	mode, _ := policy.ParseWorkspaceMode(spec.Policy.Workspace)
	status.Name, status.State, status.Lasting = cmp.Or(spec.Name, folder.Name()), control.Stopped, true
	status.Backend, status.Workspace, status.Project = cmp.Or(strings.TrimSuffix(spec.Policy.Backend, "auto"), "native"), string(mode), spec.Policy.Dir
	status.Changed = cmp.Or(state.Changed, spec.Created)
	status.Limits, _ = spec.Policy.Limits(policy.Limits{})
	switch {
	case askErr == nil:
		status.Reason = cmp.Or(status.Reason, "it is starting")
	case held && state.Running:
		status.State, status.Reason = control.Running, "it is stopping"
	case errors.Is(askErr, control.ErrNoKeeper) && (state.Saved != nil || state.Asleep):
		status.State = control.Asleep
	case errors.Is(askErr, control.ErrNoKeeper):
		status.Reason = state.Reason
	default:
		status.State, status.Reason = control.Running, "its keeper does not answer: "+askErr.Error()
	}
	return status, cmp.Or(err, stateErr)
}

// List describes the lasting sandboxes and the runs, with this many points of history. A damaged one has the error as its Reason.
func List(ctx context.Context, host keeper.Host, points int) []control.Status {
	folders := host.Store.Folders()
	all := make([]control.Status, len(folders))
	var asking sync.WaitGroup
	turns := make(chan struct{}, askedAtOnce)
	for i, folder := range folders {
		turns <- struct{}{}
		asking.Go(func() {
			endTurn := sync.OnceFunc(func() { <-turns })
			defer endTurn()
			defer time.AfterFunc(slowAnswer, endTurn).Stop()
			ctx, cancel := context.WithTimeout(ctx, answerTimeout)
			defer cancel()
			status, err := statusOf(ctx, folder, control.Request{Points: points})
			if errors.Is(err, fs.ErrNotExist) {
				return
			}
			if all[i] = status; err != nil {
				all[i].Name, all[i].Reason = cmp.Or(status.Name, filepath.Base(folder.Dir)), err.Error()
			}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(all, func(status control.Status) bool { return status.Name == "" })
}

// Processes lists a sandbox's commands. It does not wake it.
func (s Sandbox) Processes(ctx context.Context) (list []control.Process, started bool, err error) {
	if started, err = s.IfStarted(ctx, control.Request{Op: control.OpProcesses}, &list); started || err != nil {
		return list, started, err
	}
	state, err := s.folder().State()
	for _, p := range state.Processes {
		list = append(list, control.Process{Process: p})
	}
	return list, false, err
}

// Kill ends a command for good, or else sends it a signal.
func (s Sandbox) Kill(ctx context.Context, id int, signal syscall.Signal) error {
	for {
		if started, err := s.IfStarted(ctx, control.Request{Op: control.OpKill, ID: id, Signal: int(signal)}, nil); started || err != nil {
			return err
		}
		if state, _ := s.folder().State(); state.Saved != nil {
			if err := s.Do(ctx, control.Request{Op: control.OpWake}, nil); err != nil {
				return err
			}
		} else if held, err := s.folder().Hold(); err == nil {
			defer held.Close()
			break
		} else if !errors.Is(err, store.ErrInUse) || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
		time.Sleep(10 * time.Millisecond)
	}
	// Stopped: all that is left to end is its coming back.
	state, err := s.folder().State()
	i := slices.IndexFunc(state.Processes, func(p store.Process) bool { return p.ID == id })
	if err != nil || i < 0 {
		return cmp.Or(err, keeper.NoProcess(s.Name, id))
	}
	if service := state.Processes[i].Service; service != "" {
		return keeper.IsAService(s.Name, id, service)
	}
	state.Processes[i].Restart = state.Processes[i].Restart && signal != 0
	return s.folder().WriteState(state)
}

// Logs gives yield the output of one detached process, or with the id 0 of all. With follow, it goes on until they have ended.
func (s Sandbox) Logs(ctx context.Context, id int, follow bool, yield func(id int, data []byte) bool) error {
	readers := map[int]*store.LogReader{}
	defer func() {
		for _, reader := range readers {
			reader.Close()
		}
	}()
	for {
		list, started, err := s.Processes(ctx)
		if err != nil {
			return err
		}
		list = slices.DeleteFunc(list, func(p control.Process) bool { return !p.Detached || p.Joined || id != 0 && p.ID != id })
		if len(list) == 0 && id != 0 && len(readers) == 0 {
			return hint.Wrap(keeper.NoProcess(s.Name, id), "only one that was started with `exec -d`, or a lasting sandbox's service, has logs")
		}
		more := false
		for _, p := range list {
			if readers[p.ID] == nil {
				readers[p.ID] = s.folder().ReadLog(p.ID)
			}
			if data := readers[p.ID].Next(); len(data) > 0 && !yield(p.ID, data) {
				return nil
			}
			more = more || started && (p.Ended.IsZero() || p.Restart) && (p.Service == "" || id != 0)
		}
		if !follow || !more {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(100 * time.Millisecond):
		}
	}
}
