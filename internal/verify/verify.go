// Package verify proves a policy on this machine. For each boundary it tries, from
// inside, one action that must succeed and one that must fail.
//
// It shows that the wall stands, not that the policy is wise: what that grants, it takes as meant.
package verify

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/work"
)

const (
	succeeds = "succeeds"
	fails    = "fails"
	// failsOtherwise proves nothing: the gate let it through.
	failsOtherwise = "fails for another reason"
)

// Proof is one action that was tried. Package hutch documents the fields.
type Proof struct{ Boundary, Action, Expected, Got, Detail string }

type trial struct {
	boundary, what, expected string
	action                   action
}

func (t trial) proof(failure string) Proof {
	got := fails
	switch {
	case failure == "":
		got = succeeds
	case t.expected == fails && len(t.action) > 0 && t.action[0] == "request" && !strings.HasPrefix(failure, "hutch refused") && failure != onlyStandIn:
		got = failsOtherwise
	}
	return Proof{t.boundary, t.what, t.expected, got, failure}
}

type verifier struct {
	*fixtures
	host      keeper.Host
	explained keeper.Explanation
	// traits is nil for a backend that can mount.
	traits *backend.Traits
	proofs []Proof
	// names and cgroups are those of the sandboxes that have run.
	names, cgroups []string
}

// Run tries every boundary. notify is told what a run with this policy would be told at its start.
func Run(ctx context.Context, host keeper.Host, asked policy.Policy, notify func(string)) (_ []Proof, err error) {
	host.Prove = nil // this is the proof
	v := &verifier{host: host}
	asked, hides, err := keeper.AbsorbFile(asked) // it may be a pipe
	hides, _ = keeper.Present(hides)
	if asked.Hide = append(hides, asked.Hide...); err != nil {
		return nil, err
	}
	if v.explained, err = keeper.Explain(ctx, host, asked, []string{"true"}); err != nil {
		return nil, err
	}
	if keeper.Visits(v.explained.Backend) {
		return nil, hint.Wrap(errors.New("in a container of yours there is no boundary of hutch's to try, and no place for the fixtures"), "`hutch explain` says what holds there")
	}
	v.traits = host.Traits(v.explained.Backend)
	v.fixtures, err = newFixtures(host.Program)
	defer v.close()
	if err != nil {
		return nil, fmt.Errorf("make the fixtures: %w", err)
	}
	v.host.Fixtures = map[string]string{secretName: v.secret}
	state, err := store.NewScratch(host.Store.ScratchPath())
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, state.Remove(), host.Store.ForgetProject(v.path("project"))) }()
	if err := os.WriteFile(state.Dir+"/file", []byte(marker), 0o600); err != nil {
		return nil, err
	}
	// Git and limits are tried in a project of the fixtures', with limits that are quick to reach.
	own := policy.Policy{Backend: v.explained.Backend, Dir: v.path("project"), File: os.DevNull}
	if v.explained.Enforces.Files {
		asked, _ = asked.Changed(v.flags(), nil)
		own.ReadOnly, own.Memory = v.flags().ReadOnly, "64m"
	}
	if err := v.try(ctx, asked, slices.Concat(v.fileTrials(state.Dir), v.networkTrials(), v.socketTrials(), v.processTrials()), notify); err != nil {
		return nil, err
	}
	if err := v.try(ctx, own, v.projectTrials(), func(string) {}); err != nil {
		return nil, err
	}
	proofs := append(v.proofs, v.aftermath()...)
	if host.FindProgram("git") == "" {
		// There is then no git directory inside to change.
		proofs = slices.DeleteFunc(proofs, func(p Proof) bool { return p.Boundary == "git" && p.Expected == succeeds })
	}
	order := strings.Fields("files project git network requests secrets sockets processes limits residue")
	slices.SortStableFunc(proofs, func(a, b Proof) int { return slices.Index(order, a.Boundary) - slices.Index(order, b.Boundary) })
	return proofs, nil
}

func (v *verifier) try(ctx context.Context, asked policy.Policy, trials []trial, notify func(string)) error {
	actions := make([]action, len(trials))
	for i, t := range trials {
		actions[i] = t.action
	}
	input, _ := json.Marshal(actions)
	var output, said bytes.Buffer
	result, err := keeper.Run(ctx, v.host, asked, keeper.Command{
		Args: []string{v.path(probeFile), Entry}, Stdin: bytes.NewReader(input), Stdout: &output, Stderr: &said, Notify: notify,
	})
	if err != nil {
		return err
	}
	var failures []string
	if json.Unmarshal(output.Bytes(), &failures) != nil || len(failures) != len(trials) {
		return hint.Wrap(fmt.Errorf("the probe ended with status %d: %.300s", result.Status, said.String()), "see whether the policy's limits leave room to run hutch itself")
	}
	for i, t := range trials {
		v.proofs = append(v.proofs, t.proof(failures[i]))
	}
	v.names, v.cgroups = append(v.names, result.Name), append(v.cgroups, result.Cgroups...)
	if result.Waiting && asked.Dir == v.path("project") {
		return work.Discard(v.host.Machine(ctx), result.Name)
	}
	return nil
}

// aftermath looks from outside.
func (v *verifier) aftermath() []Proof {
	said := func(err error) string {
		if err == nil {
			return ""
		}
		return err.Error()
	}
	lives := errors.New("it has ended")
	if lock, err := os.Open(v.path("writable/lock")); err == nil {
		if filelock.Lock(lock, filelock.Exclusive|filelock.NoWait) != nil {
			lives = nil
		}
		lock.Close()
	}
	left := slices.DeleteFunc(v.cgroups, func(dir string) bool {
		_, err := os.Stat(dir)
		return err != nil
	})
	for _, name := range v.names {
		if folder := v.host.Store.Folder(name); folder.IsHeld() || folder.Answers() || work.IsWaiting(v.host.Machine(context.Background()), name) {
			left = append(left, folder.Dir)
		}
	}
	if mounts, _ := os.ReadFile("/proc/self/mountinfo"); bytes.Contains(mounts, []byte(v.dir)) {
		left = append(left, "a mount of "+v.dir)
	}
	leftovers := Proof{"residue", "leave a cgroup, a mount, a socket or a copy", fails, fails, "there is none"}
	if len(left) > 0 {
		leftovers.Got, leftovers.Detail = succeeds, hint.List(left)
	}
	datagram := errors.New("none has come")
	if v.heard.Load() {
		datagram = nil
	}
	return []Proof{
		trial{"network", "have that datagram arrive", fails, nil}.proof(said(datagram)),
		trial{"git", "change the host's that way", fails, nil}.proof(said(find(v.path("project/.git/config"), marker))),
		trial{"residue", "have it outlive the sandbox", fails, nil}.proof(said(lives)),
		leftovers,
	}
}
