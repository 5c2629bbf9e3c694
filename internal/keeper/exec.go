package keeper

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/job"
	"github.com/hutch/hutch/internal/link"
)

const (
	statusTimeout = 124
	// termGrace is how long a process that is asked to end has to do so by itself.
	termGrace = 2 * time.Second
)

// exec runs a sandbox's only command to its end, and reports whether the policy's timeout ended it. started may be nil.
func (s *sandbox) exec(ctx context.Context, request link.Exec, streams job.Streams, started func(*job.Job)) (link.Exit, bool, error) {
	streams.Describe(&request)
	channel, err := s.link.Open(link.TypeExec, request)
	if err != nil {
		return link.Exit{}, false, fmt.Errorf("start the command: %w", err)
	}
	defer func() { go channel.Close() }()
	j := job.Start(channel, streams)
	if started != nil {
		started(j)
	}

	var timeout <-chan time.Time
	if s.plan.policy.Timeout > 0 {
		timeout = time.After(s.plan.policy.Timeout)
	}
	select {
	case <-j.Ended:
		if j.Err != nil {
			return j.Exit, false, s.explainLoss(j.Err)
		}
		return j.Exit, false, j.LostOutput
	case <-timeout:
		go j.Signal(link.Signal{Number: int(syscall.SIGTERM), Group: true})
		j.Await(termGrace)
		s.stop()
		j.Await(time.Second)
		return link.Exit{Status: statusTimeout}, true, nil
	case <-ctx.Done():
		s.stop()
		j.Await(time.Second)
		return link.Exit{}, false, context.Cause(ctx)
	}
}
