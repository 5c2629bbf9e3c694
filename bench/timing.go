package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const (
	rounds    = 5
	blockRuns = 20
	warmUps   = 2 // untimed, at the head of every block
	// settle lets the kernel finish tearing down the last block's namespaces.
	settle     = 250 * time.Millisecond
	runTimeout = time.Minute
)

// time runs a command in the project and returns the time from start to exit.
// A command that fails gives an error with its output, never a time.
func (p project) time(ctx context.Context, argv []string) (time.Duration, error) {
	// A file, because a pipe would add this program's copying to the time.
	output, err := os.OpenFile(p.output, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return 0, err
	}
	defer output.Close()
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.Dir, command.Env, command.Stdout, command.Stderr = p.dir, p.env, output, output

	began := time.Now()
	err = command.Run()
	took := time.Since(began)
	if err != nil {
		said, _ := os.ReadFile(p.output)
		return 0, fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, said)
	}
	return took, nil
}

// A series is one thing to time, and its times so far in ascending order.
type series struct {
	name  string
	once  func() (time.Duration, error)
	times []time.Duration
}

func (s *series) percentile(p int) time.Duration { return s.times[(len(s.times)-1)*p/100] }

func (s *series) median() time.Duration { return s.percentile(50) }

// interleave times each series in turn, so that a change in the machine's load
// reaches all alike. A turn is a block of runs: the kernel tears namespaces down
// after their program has exited, and taking single turns would bill that to a peer.
func interleave(all []*series) error {
	for round := range rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d\n", round+1, rounds)
		for _, s := range all {
			time.Sleep(settle)
			for run := range warmUps + blockRuns {
				took, err := s.once()
				if err != nil {
					return err
				}
				if run >= warmUps {
					s.times = append(s.times, took)
				}
			}
			slices.Sort(s.times)
		}
	}
	return nil
}
