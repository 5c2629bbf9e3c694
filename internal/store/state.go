package store

import (
	"errors"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/crash"
)

// State is what a lasting sandbox's keeper leaves for the next one.
type State struct {
	Versioned
	// Running stays set if the keeper is killed. Otherwise Reason says why it stopped.
	Running bool      `json:"running,omitempty"`
	Reason  string    `json:"reason,omitempty"`
	Changed time.Time `json:"changed"`
	// Cgroups are those to sweep if the keeper is killed.
	Cgroups []string `json:"cgroups,omitempty"`
	// Notices are what nobody was there to be told.
	Notices   []string  `json:"notices,omitempty"`
	LastID    int       `json:"last_id,omitempty"`
	Processes []Process `json:"processes,omitempty"`
	// Saved is set while the sandbox sleeps in Memory, with or without a keeper. Its Processes then run still.
	// A pod has it for as long as it runs.
	Saved *Saved `json:"saved,omitempty"`
	// Asleep means that it has stopped because that is how its backend sleeps.
	Asleep bool `json:"asleep,omitempty"`
}

// Saved is what a sleeping sandbox's processes rely on, outside its wall.
type Saved struct {
	Authority []byte            `json:"authority"`
	StandIns  map[string]string `json:"stand_ins,omitempty"`
	// Instance names the pod that they run in. Superseded means that a keeper of another state folder has taken it.
	Instance   string `json:"instance,omitempty"`
	Superseded bool   `json:"superseded,omitempty"`
}

// Unsaved returns the state as it is if the processes have ended for a reason.
func (s State) Unsaved(reason string) State {
	s.Saved, s.Reason = nil, reason
	s.Processes = slices.DeleteFunc(slices.Clone(s.Processes), func(p Process) bool { return p.Joined })
	for i, p := range s.Processes {
		if p.Ended.IsZero() {
			s.Processes[i].Ended, s.Processes[i].Status, s.Processes[i].Reason = s.Changed, 128+int(syscall.SIGKILL), reason
		}
	}
	return s
}

// Process is one command. Its text is []byte because JSON strings would mangle whatever is not UTF-8.
type Process struct {
	ID      int           `json:"id"`
	Args    [][]byte      `json:"args"`
	Env     [][]byte      `json:"env,omitempty"`
	Dir     []byte        `json:"dir,omitempty"`
	User    string        `json:"user,omitempty"`
	Secrets []string      `json:"secrets,omitempty"`
	Reveal  []string      `json:"reveal,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	// Shell marks the one that attach joins. Restart is cleared when a process has ended for good.
	Detached bool `json:"detached,omitempty"`
	Shell    bool `json:"shell,omitempty"`
	Restart  bool `json:"restart,omitempty"`
	// Joined marks a detached one that has no log, and is stored only while it is Saved. Label is the name that it is joined by, and Pipes means that it has no terminal.
	Joined bool   `json:"joined,omitempty"`
	Label  string `json:"label,omitempty"`
	Pipes  bool   `json:"pipes,omitempty"`
	// InputClosed means that a client has ended the stdin of one with Pipes.
	InputClosed bool `json:"input_closed,omitempty"`
	// Service names the one that this is the command of. It runs in a sandbox of its own, and keeps its id and its log from start to start.
	Service string `json:"service,omitempty"`

	Started  time.Time `json:"started"`
	Ended    time.Time `json:"ended,omitzero"`
	Status   int       `json:"status,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	Restarts int       `json:"restarts,omitempty"`
}

// State returns it as it is once no keeper runs.
func (f Folder) State() (State, error) {
	var state State
	if err := Read(f.Path(stateFile), &state); !errors.Is(err, fs.ErrNotExist) && err != nil {
		return state, err
	}
	switch {
	case state.Saved != nil:
		return state, nil
	case state.Running:
		return state.Unsaved("its keeper was killed, or the machine went down"), nil
	}
	return state.Unsaved(state.Reason), nil
}

// WriteState replaces it.
func (f Folder) WriteState(state State) error {
	defer crash.Point()
	state.Changed = time.Now().UTC()
	if state.Saved != nil {
		return WriteDurably(f.Path(stateFile), &state)
	}
	return Write(f.Path(stateFile), &state)
}
