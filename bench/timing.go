package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

const (
	rounds    = 5
	blockRuns = 20
	warmUps   = 2 // untimed, at the head of every block
	// settle lets the kernel finish tearing down the last block's namespaces.
	settle     = 250 * time.Millisecond
	runTimeout = 15 * time.Minute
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
func interleave(all []*series, rounds, warmUps, blockRuns int) error {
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

// report prints each series beside peer, and fails if subject takes over target times as long.
func report(all []*series, peer, subject *series, target float64) error {
	ratio := func(s *series) float64 { return float64(s.median()) / float64(peer.median()) }
	ms := func(d time.Duration) float64 { return d.Seconds() * 1000 }
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\tmedian ms\tp10\tp90\tratio\t")
	for _, s := range all {
		fmt.Fprintf(table, "%s\t%.1f\t%.1f\t%.1f\t%.2f\t\n", s.name, ms(s.median()), ms(s.percentile(10)), ms(s.percentile(90)), ratio(s))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Printf("\n%d runs each, as uid %d\n", len(subject.times), os.Getuid())
	finding := fmt.Sprintf("%s takes %.2fx %s", subject.name, ratio(subject), peer.name)
	if ratio(subject) > target {
		return fmt.Errorf("%s, over its target of %gx", finding, target)
	}
	fmt.Printf("%s, within its target of %gx\n\n", finding, target)
	return nil
}
