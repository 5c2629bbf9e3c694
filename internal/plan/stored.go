package plan

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/crash"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/work"
)

// The entries of a plan's folder. The journal has the format version of the plan.
const (
	planFile, journalFile, outputDir, logFile = "plan.json", "journal.jsonl", "output", "log"
	keptFor                                   = 7 * 24 * time.Hour
)

type stored struct {
	store.Versioned
	Name    string         `json:"name"`
	Created time.Time      `json:"created"`
	Mandate keeper.Mandate `json:"mandate"`
	Plan
}

// The values of Progress.State.
const (
	Waiting  = "waiting" // for its needs, or for a slot
	Running  = "running"
	Checking = "checking"
	// Finished has passed, and waits for its turn to be merged. Merged waits for its sub-tasks.
	Finished, Merged = "finished", "merged"
	Done             = "done"
	// Choose has attempts that wait for the user.
	Choose                               = "choose"
	Failed, Conflict, Skipped, Cancelled = "failed", "conflict", "skipped", "cancelled"
)

// Progress is how far one task has come. A line of the journal is one, and the last for an id holds.
type Progress struct {
	ID    string `json:"id"`
	State string `json:"state"`
	// Why is for people, and may quote a sandbox. Paths are those of a conflict.
	Why   string   `json:"why,omitempty"`
	Paths []string `json:"paths,omitempty"`
	// Status is the last command's, and Try counts from 1.
	Status int `json:"status,omitempty"`
	Try    int `json:"try,omitempty"`
	// Copies are those that it keeps. For one that is Finished, the first is to be merged.
	Copies  []string  `json:"copies,omitempty"`
	Began   time.Time `json:"began,omitzero"`
	Changed time.Time `json:"changed,omitzero"`
	// Subtasks are what it has asked for.
	Subtasks []Task `json:"subtasks,omitempty"`
}

// folder is one plan's.
type folder string

func folderOf(host keeper.Host, name string) folder { return folder(host.Store.PlanDir(name)) }

func (f folder) path(names ...string) string {
	return filepath.Join(append([]string{string(f)}, names...)...)
}

func (f folder) read() (s stored, err error) { return s, store.Read(f.path(planFile), &s) }

func load(host keeper.Host, name string) (stored, map[string]Progress, error) {
	s, err := folderOf(host, name).read()
	if errors.Is(err, fs.ErrNotExist) {
		err = hint.Because(hint.NotFound, fmt.Errorf("there is no plan %.80q", name), "`hutch plan status` lists them")
	}
	if err != nil {
		return s, nil, err
	}
	progress, err := folderOf(host, name).readJournal()
	return s, progress, err
}

// readJournal skips a line that a crash has cut short.
func (f folder) readJournal() (map[string]Progress, error) {
	all := map[string]Progress{}
	file, err := os.Open(f.path(journalFile))
	if errors.Is(err, fs.ErrNotExist) {
		return all, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Buffer(nil, 16*maxFile); lines.Scan(); {
		if p := (Progress{}); json.Unmarshal(lines.Bytes(), &p) == nil {
			all[p.ID] = p
		}
	}
	return all, lines.Err()
}

func record(journal *os.File, p Progress) error {
	defer crash.Point()
	line, err := json.Marshal(p)
	if err == nil {
		_, err = journal.Write(append([]byte("\n"), line...))
	}
	return err
}

// The two files that each copy of a task leaves: its stdout, and the rest.
const outputSuffix, logSuffix = ".out", ".log"

func (f folder) keepOutput(key string, output, log []byte) error {
	return errors.Join(hostpath.WriteFile(f.path(outputDir, key+outputSuffix), output), hostpath.WriteFile(f.path(outputDir, key+logSuffix), log))
}

// Output returns what a task has printed: its stdout, and its stderr with that of its checks. An attempt is named ID@N.
func Output(host keeper.Host, name, id string) (output, log []byte, err error) {
	f := folderOf(host, name)
	if _, err := f.read(); err != nil || filepath.Base(id) != id {
		_, _, err = load(host, name)
		return nil, nil, cmp.Or(err, fmt.Errorf("%.80q is no id", id))
	}
	output, err = os.ReadFile(f.path(outputDir, id+outputSuffix))
	if log, _ = os.ReadFile(f.path(outputDir, id+logSuffix)); errors.Is(err, fs.ErrNotExist) {
		err = hint.Because(hint.NotFound, fmt.Errorf("%.80q has not ended, or is no task", id), "`hutch plan status "+hint.ShellWord(name)+"` lists them; an attempt is ID@N")
	}
	return output, log, err
}

func all(host keeper.Host) (plans []stored) {
	entries, _ := os.ReadDir(host.Store.PlansDir())
	for _, entry := range entries {
		if s, err := folder(filepath.Join(host.Store.PlansDir(), entry.Name())).read(); err == nil {
			plans = append(plans, s)
		}
	}
	slices.SortFunc(plans, func(a, b stored) int { return a.Created.Compare(b.Created) })
	return plans
}

// Names lists the plans, oldest first.
func Names(host keeper.Host) (names []string) {
	for _, s := range all(host) {
		names = append(names, s.Name)
	}
	return names
}

// Find takes a plan's name, or its file, which stands for the last plan that was read from there.
func Find(host keeper.Host, nameOrFile string) string {
	path, _ := filepath.Abs(nameOrFile)
	for _, s := range slices.Backward(all(host)) {
		if s.File == path {
			return s.Name
		}
	}
	return nameOrFile
}

// chooseName numbers a suggestion that is taken. It also removes the folders of old plans that have no work left.
func chooseName(ctx context.Context, host keeper.Host, asked, suggested string) (string, error) {
	copies := work.List(host.Machine(ctx))
	taken := func(name string) bool {
		return host.Store.Folder(name).IsHeld() || host.Store.Folder(name).IsLasting() ||
			slices.ContainsFunc(copies, func(r work.Record) bool { return r.Name == name || strings.HasPrefix(r.Name, name+".") })
	}
	for _, s := range all(host) {
		if time.Since(s.Created) > keptFor && !taken(s.Name) {
			_ = host.Store.Discard(host.Store.PlanDir(s.Name)) // or else the next time
		}
	}
	if asked != "" {
		if err := store.CheckName(asked); err != nil || len(asked) > maxName {
			return "", cmp.Or(err, hint.Wrap(fmt.Errorf("a plan's name may have %d bytes", maxName), "choose a shorter one"))
		} else if taken(asked) {
			return "", hint.Because(hint.Exists, fmt.Errorf("a sandbox, or work that waits, has the name %q", asked), "choose another --name, or go on with --resume; `hutch ls` lists them")
		}
		return asked, nil
	}
	if !idForm().MatchString(suggested) {
		suggested = "plan"
	}
	name := suggested
	for n := 2; taken(name); n++ {
		name = fmt.Sprint(suggested, "-", n)
	}
	return name, nil
}
