package container

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

func (w *wall) explainFailure(complaint string) error {
	lower := strings.ToLower(complaint)
	if slices.ContainsFunc([]string{"source path does not exist", "statfs ", "mounts denied", "not shared from the host"}, func(part string) bool { return strings.Contains(lower, part) }) {
		var named string
		for _, bind := range w.layout.binds {
			if strings.Contains(complaint, bind.Source) && len(bind.Source) > len(named) {
				named = bind.Source
			}
		}
		if named != "" {
			return w.unshared(unseenError(named))
		}
	}
	return w.engine.Explain(complaint)
}

// unseenError is a path of the host's that the engine does not have, or has another of.
type unseenError string

func (e unseenError) Error() string { return "the engine cannot see " + string(e) }

func (w *wall) unshared(err error) error {
	next := "share that folder with it: under Settings, Resources, File sharing in Docker Desktop, or with `colima start --mount DIR:w`; or move it into your home folder"
	if path, _ := errors.AsType[unseenError](err); hostpath.Within(string(path), filepath.Dir(w.owner.Ledger)) {
		next = "set HUTCH_HOME to a folder that it shares with this computer, as it usually does your home folder"
	}
	return hint.Wrap(err, next)
}

// verify finds a mount that is not the file that was meant. The engine may run on another machine,
// and it follows a link that a sandbox beside this one has put in place since the plan was made.
func (l *layout) verify(seen report, sameKernel bool) error {
	if len(seen.Files) != len(l.orders.Binds) {
		return errors.New("the guest's report is not whole")
	}
	for i, inside := range seen.Files {
		bind := l.binds[i]
		outside, err := identifySource(bind.Source)
		if err != nil {
			return err
		}
		// From a virtual machine, only the time tells. A folder that has just changed proves nothing by it.
		differs := bind.Kind == backend.Shared && inside.Changed != outside.Changed && time.Since(time.Unix(outside.Changed, 0)) > 10*time.Second
		if sameKernel {
			differs = inside.Device != outside.Device || inside.Inode != outside.Inode
		}
		if differs {
			return unseenError(bind.Source)
		}
	}
	return nil
}
