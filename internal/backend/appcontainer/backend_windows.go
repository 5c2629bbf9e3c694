package appcontainer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/winjob"
)

// Entry is the hidden command that runs this backend's guest.
const Entry = "__appcontainer-guest"

var _ backend.InPlace = Backend{}

// Traits implements backend.InPlace.
func (Backend) Traits() backend.Traits {
	root := systemRoot()
	traits := backend.Traits{Unproven: true, SystemFolders: []string{root}, Env: []string{
		"SystemRoot=" + root, "windir=" + root, "SystemDrive=" + filepath.VolumeName(root), "OS=Windows_NT",
		"ComSpec=" + filepath.Join(root, "System32", "cmd.exe"), "PATHEXT=.COM;.EXE;.BAT;.CMD",
	}}
	for _, name := range []string{"ProgramFiles", "ProgramFiles(x86)", "ProgramFiles(Arm)"} {
		if dir := os.Getenv(name); dir != "" {
			traits.SystemFolders, traits.Env = append(traits.SystemFolders, dir), append(traits.Env, name+"="+dir)
		}
	}
	for _, name := range []string{"ProgramW6432", "CommonProgramFiles", "ProgramData", "PROCESSOR_ARCHITECTURE", "NUMBER_OF_PROCESSORS"} {
		if value := os.Getenv(name); value != "" {
			traits.Env = append(traits.Env, name+"="+value)
		}
	}
	return traits
}

func systemRoot() string {
	if root, err := windows.GetSystemWindowsDirectory(); err == nil {
		return root
	}
	return os.Getenv("SystemRoot")
}

// Caveats implements backend.Backend.
func (Backend) Caveats(plan backend.Plan) []string {
	caveats := []string{
		"whatever admits ALL APPLICATION PACKAGES is open inside: Windows, Program Files, much of the registry, and the services that Store apps use",
		"the desktop and the port numbers of localhost are shared with the host, and a command can end or impersonate the guest",
		"a unix socket in a writable folder may connect",
		"a program that trusts only Windows's certificate store refuses a host whose TLS the gate opens",
		"access lists are edited while the sandbox runs: a large shared folder is slow to start and stop, and what does not inherit its folder's list stays shut",
		"some programs fail in any AppContainer: Git Bash and all of MSYS2 and Cygwin, and those that open NUL, look at the drive's root, resolve a real path or name a pipe outside LOCAL",
	}
	for _, m := range plan.Mounts {
		if m.Kind == backend.Hide {
			caveats = append(caveats, "a hidden file's name can be listed, and what the host adds or replaces beside it is shut until the next start")
			break
		}
	}
	if plan.Limits != (backend.Limits{}) {
		caveats = append(caveats, "the memory limit counts what is committed, by the guest too, and makes allocations fail; the limit on pids counts processes, not threads",
			"Windows cannot ask a process to end, so a stop kills at once")
		if job, err := winjob.New(); err == nil {
			defer job.Close()
			if !job.CapsCPU() {
				caveats = append(caveats, "CPU has no limit, since this Windows lets no job object set one")
			}
		}
	}
	return caveats
}

// Obstacles implements backend.Diagnoser.
func (Backend) Obstacles() []string {
	if err := obstacle(); err != nil {
		return []string{err.Error()}
	}
	return nil
}

func refuse(plan backend.Plan) error {
	switch {
	case len(plan.LocalPorts) > 0:
		return hint.Wrap(fmt.Errorf("an AppContainer cannot route localhost:%d, since it shares the host's port numbers", plan.LocalPorts[0]),
			"drop that rule, or run hutch in WSL2")
	case plan.Trace != nil:
		return errors.New("an AppContainer cannot trace the paths that are used")
	case plan.Owner.Dir == "" || plan.Owner.Ledger == "":
		return errors.New("an AppContainer needs a folder for its guest, and a ledger")
	}
	return obstacle()
}

// Start implements backend.Backend.
func (Backend) Start(ctx context.Context, plan backend.Plan) (_ backend.Wall, err error) {
	if err := refuse(plan); err != nil {
		return nil, err
	}
	grants, err := grantsHere(plan)
	if err != nil {
		return nil, err
	}
	w := &wall{}
	if w.job, err = winjob.New(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, w.Close())
		}
	}()
	var built backend.Wall = w
	if plan.Limits != (backend.Limits{}) {
		if built, err = newGoverned(w, plan); err != nil {
			return nil, err
		}
	}
	name := newName()
	if w.journal, err = newJournal(plan.Owner.Ledger, name); err != nil {
		return nil, err
	}
	var sid []byte
	// Every profile is kept under the same folder and keys.
	if err := inTurn(func() (err error) { sid, err = createProfile(name); return err }); err != nil {
		return nil, err
	}
	missed, err := w.journal.grant(sid, grants)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return nil, err
	}
	if len(missed) > 0 && plan.Owner.Notify != nil {
		plan.Owner.Notify("these may be shut inside, because their permissions cannot be changed: " + hint.List(missed))
	}
	if w.Process, err = child.StartWith(func(streams [3]*os.File) (*os.Process, error) {
		return launch([]string{plan.Program, Entry, strconv.Itoa(link.Version), plan.Owner.Dir}, sid, w.job.Handle(), streams)
	}); err != nil {
		return nil, fmt.Errorf("start %s in an AppContainer: %w", plan.Program, err)
	}
	w.job.SetGuest(w.PID)
	return built, nil
}

type wall struct {
	*child.Process
	job     *winjob.Job
	journal *journal
	closing sync.Once
}

// Close ends the processes first, so that none makes a file behind the undo.
func (w *wall) Close() (err error) {
	w.closing.Do(func() {
		if err = w.job.Close(); w.Process != nil {
			err = errors.Join(err, w.Process.Close())
		}
		if w.journal != nil {
			err = errors.Join(err, w.journal.undo())
		}
	})
	return err
}
