package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
)

// served is the sandbox of one `hutch mcp`.
//
// One that the user did not name has a claim: a file that its server keeps locked. One that nobody holds marks a leftover.
type served struct {
	client                *hutch.Client
	host                  keeper.Host
	name                  string
	asked                 hutch.Policy
	temporary, background bool
	claim                 *filelock.Held
	sweeping              sync.WaitGroup
}

func newServed(client *hutch.Client, host keeper.Host, name string, asked hutch.Policy, background bool) *served {
	s := &served{
		client: client, host: host, asked: asked, background: background,
		name: cmp.Or(name, "mcp-"+strings.ToLower(rand.Text()[:8])), temporary: name == "",
	}
	if background && asked.Net == string(policy.NetAsk) {
		s.asked.Net = string(policy.NetList)
	}
	s.sweeping.Go(s.sweep)
	return s
}

func (s *served) claims() string { return filepath.Join(s.host.Store.Dir, "mcp") }

func (s *served) prepare(ctx context.Context) error {
	for s.temporary && s.claim == nil {
		path := filepath.Join(s.claims(), s.name)
		err := cmp.Or(os.MkdirAll(s.claims(), 0o700), os.WriteFile(path, nil, 0o600))
		if err != nil {
			return err
		}
		// A sweep may have taken it away before it was locked.
		if s.claim, err = filelock.Hold(path, filelock.Exclusive); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	asked := s.asked
	whole, _, err := keeper.AbsorbFile(policy.Policy(asked))
	if err != nil {
		return err
	}
	if whole.Dir == "" && whole.Workspace != string(policy.Private) {
		asked.Dir = "." // Create's own default is no project
	}
	err = s.client.Create(ctx, s.name, asked, hutch.CreateOptions{})
	made := err == nil || s.temporary
	if reason, _ := hutch.Reason(err); reason == hutch.ReasonExists {
		err = s.checkFits(ctx, whole)
	}
	if err != nil || !s.background {
		return err
	}
	// A file or an isolation may be what asks.
	if e, err := s.client.ExplainSandbox(ctx, s.name); err != nil || e.Net != string(policy.NetAsk) {
		return err
	}
	if !made {
		return hint.Wrap(fmt.Errorf("%q asks the user about hosts, which --background forbids", s.name),
			fmt.Sprintf("drop --name, or run `hutch set %s --net list`", hint.ShellWord(s.name)))
	}
	return s.client.Set(ctx, s.name, hutch.Policy{Net: string(policy.NetList)}, hutch.SetOptions{})
}

// checkFits refuses a sandbox that exists and is not what the flags ask for. Serving it would drop them in silence.
func (s *served) checkFits(ctx context.Context, asked policy.Policy) error {
	name := hint.ShellWord(s.name)
	stats, statsErr := s.client.Stats(ctx, s.name)
	e, explainErr := s.client.ExplainSandbox(ctx, s.name)
	project, projectErr := keeper.ProjectAt(s.host, asked.Dir)
	if err := cmp.Or(statsErr, explainErr, projectErr); err != nil {
		return err
	}
	if stats.Project != project && (stats.Project != "" || asked.Dir != "") {
		return hint.Wrap(fmt.Errorf("%q is a sandbox of %s, not of %s", s.name, cmp.Or(stats.Project, "no project"), project), "choose another --name, or name its project with -C")
	}
	has := append(e.Settings, hutch.Setting{Key: "workspace", Value: e.Workspace}, hutch.Setting{Key: "net", Value: e.Net})
	var lacks []string
	for _, key := range policy.Keys() {
		// The agent may have changed the limits, and files were read when it was made.
		if slices.Contains(strings.Fields("project policy env-file cpus memory disk pids"), key.Name) {
			continue
		}
		for _, value := range asked.Get(key.Name) {
			value = comparableValue(key.Name, value)
			if !slices.ContainsFunc(has, func(own hutch.Setting) bool {
				return own.Key == key.Name && comparableValue(own.Key, own.Value) == value
			}) {
				lacks = append(lacks, "--"+key.Name+" "+hint.ShellWord(value))
			}
		}
	}
	if len(lacks) > 0 {
		return hint.Wrap(fmt.Errorf("%q exists, and lacks %s", s.name, hint.List(lacks)),
			fmt.Sprintf("change it with `hutch set %s`, or make it anew after `hutch rm %[1]s`", name))
	}
	return nil
}

func comparableValue(flag, value string) string {
	switch flag {
	case "ro", "rw", "hide", "ca":
		value, _ = filepath.Abs(expandHome(value))
	case "env":
		value, _, _ = strings.Cut(value, "=")
	}
	return value
}

// expandHome is needed since agents start a server without a shell.
func expandHome(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return keeper.HomeDir() + path[1:]
	}
	return path
}

func (s *served) sweep() {
	entries, _ := os.ReadDir(s.claims())
	for _, entry := range entries {
		if claim, err := filelock.Hold(filepath.Join(s.claims(), entry.Name()), filelock.Exclusive|filelock.NoWait); err == nil {
			s.release(entry.Name(), claim)
		}
	}
}

func (s *served) close() {
	if s.claim != nil {
		s.release(s.name, s.claim)
	}
	s.sweeping.Wait()
}

// release removes a sandbox, or leaves it to the user if it holds work. If that fails, the next server tries again.
func (s *served) release(name string, claim *filelock.Held) {
	defer claim.Close()
	err := s.client.Remove(context.Background(), name, hutch.RemoveOptions{})
	switch reason, _ := hutch.Reason(err); reason {
	case hutch.ReasonNotFound:
		err = nil
	case hutch.ReasonUnmerged:
		err = s.client.Stop(context.Background(), name)
		say(fmt.Sprintf("%s is kept for its unmerged work: `hutch diff %[1]s`, `hutch merge %[1]s`, then `hutch rm %[1]s`", name))
	}
	if err == nil {
		err = os.Remove(filepath.Join(s.claims(), name))
	}
	if err != nil {
		say(fmt.Sprintf("%s is left: %v", name, err))
	}
}
