package keeper

import (
	"time"

	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/work"
)

// beginWork makes what the wall will mount. A copy or a checkpoint must be whole before that.
func (r *run) beginWork() error {
	w := r.plan.work
	if w == nil || len(w.Pairs) == 0 {
		return nil
	}
	if err := w.Create(); err != nil {
		return err
	}
	if r.hasWork = true; !w.Snapshot {
		return nil
	}
	slow := time.AfterFunc(time.Second, func() {
		if console.IsTerminal(r.command.Stderr) {
			r.command.Notify("reading the project's files")
		}
	})
	defer slow.Stop()
	err := w.Fill()
	if err != nil {
		w.Abandon()
		w.Close()
	}
	return err
}

// fillWorkAside does what beginWork has left, while the wall is built.
func (r *run) fillWorkAside() <-chan error {
	filled := make(chan error, 1)
	if r.hasWork && !r.plan.work.Snapshot {
		go func() { filled <- r.plan.work.Fill() }()
	} else {
		filled <- nil
	}
	return filled
}

// endWork keeps what the sandbox has done, once nothing runs in it.
func (r *run) endWork(result *Result) error {
	w := r.plan.work
	if r.hasWork {
		defer w.Close()
	}
	if r.began.IsZero() {
		if r.hasWork {
			w.Abandon()
		}
		return nil
	}
	if w != nil && w.Mode == policy.Live {
		result.Flags = w.Touched(r.fileClock, time.Since(r.began))
	}
	if !r.hasWork {
		return nil
	}
	notices, err := w.Finish()
	for _, notice := range notices {
		r.command.Notify(notice)
	}
	result.Waiting = w.State == work.Waiting || w.State == work.Held
	return err
}
