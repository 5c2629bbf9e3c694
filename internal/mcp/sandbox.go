package mcp

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch"
)

const maxRefusals = 10

type sandboxInput struct {
	CPUs   float64 `json:"cpus,omitempty"`
	Memory int64   `json:"memory_mib,omitempty"`
	Disk   int64   `json:"disk_mib,omitempty"`
	Pids   int64   `json:"pids,omitempty" jsonschema:"processes and threads"`
}

func (s *server) sandbox(ctx context.Context, _ *sdk.CallToolRequest, in sandboxInput) (*sdk.CallToolResult, error) {
	// A stopped one does not know its default limits.
	if err := s.client.Wake(ctx, s.Sandbox); err != nil {
		return nil, err
	}
	ceiling, err := s.ceiling(ctx)
	if err == nil && in != (sandboxInput{}) {
		err = s.setLimits(ctx, in, ceiling)
	}
	if err != nil {
		return nil, err
	}
	stats, statsErr := s.client.Stats(ctx, s.Sandbox)
	e, err := s.client.ExplainSandbox(ctx, s.Sandbox)
	if err = cmp.Or(err, statsErr); err != nil {
		return nil, err
	}
	var out strings.Builder
	fmt.Fprintf(&out, "sandbox %s: %s on %s\nworkspace: %s, at %s\n", s.Sandbox, stats.State, e.Backend, e.Workspace, e.Dir)
	fmt.Fprintf(&out, "limits: %s\nceiling: %s\n", spellLimits(stats.Limits), spellLimits(ceiling))
	fmt.Fprintf(&out, "in use: disk_mib %d, pids %d\nnetwork: %s\n", stats.Disk>>20, stats.Threads, e.Net)
	line := func(title string, items []string) {
		if len(items) > 0 {
			fmt.Fprintf(&out, "%s: %s\n", title, strings.Join(items, ", "))
		}
	}
	var hosts, secrets []string
	for _, host := range e.Reachable {
		hosts = append(hosts, host.What)
	}
	for _, secret := range e.Secrets {
		secrets = append(secrets, fmt.Sprintf("%s (%s)", secret.What, secret.Why))
	}
	line("hosts", hosts)
	line("secrets in every call", secrets)
	line("secrets for a call that names them", s.Lend)
	line("waiting for the user's `hutch allow`", stats.Questions)
	line("lately refused", s.refusals(ctx))
	return text(clip(out.String(), maxOutput, "")), nil
}

func spellLimits(l hutch.Limits) string {
	return fmt.Sprintf("cpus %v, memory_mib %d, disk_mib %d, pids %d", l.CPUs, l.Memory>>20, l.Disk>>20, l.Pids)
}

func (s *server) refusals(ctx context.Context) (last []string) {
	for event, err := range s.client.Events(ctx, hutch.EventFilter{Sandbox: s.Sandbox, Denied: true}) {
		if err != nil {
			return append(last, fmt.Sprintf("[%v]", err))
		}
		told := fmt.Sprintf("%.200s (%.200s)", cmp.Or(event.Host+event.Path, event.Rule), cmp.Or(event.Remedy, event.Reason))
		if !slices.Contains(last, told) {
			last = append(last[max(0, len(last)+1-maxRefusals):], told)
		}
	}
	return last
}

// ceiling is never under what the user gave the sandbox, so that a limit that was lowered can be put back.
func (s *server) ceiling(ctx context.Context) (most hutch.Limits, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.firstLimits == nil {
		stats, err := s.client.Stats(ctx, s.Sandbox)
		if err != nil {
			return most, err
		}
		s.firstLimits = &stats.Limits
	}
	if s.Ceiling != nil {
		most, err = s.Ceiling()
	}
	first := s.firstLimits
	return hutch.Limits{
		CPUs: max(most.CPUs, first.CPUs), Memory: max(most.Memory, first.Memory), Disk: max(most.Disk, first.Disk), Pids: max(most.Pids, first.Pids),
	}, err
}

func (s *server) setLimits(ctx context.Context, in sandboxInput, ceiling hutch.Limits) error {
	var change hutch.Policy
	for _, limit := range []struct {
		name, unit  string
		asked, most float64
		into        *string
	}{
		{"cpus", "", in.CPUs, ceiling.CPUs, &change.CPUs},
		{"memory_mib", "m", float64(in.Memory), float64(ceiling.Memory >> 20), &change.Memory},
		{"disk_mib", "m", float64(in.Disk), float64(ceiling.Disk >> 20), &change.Disk},
		{"pids", "", float64(in.Pids), float64(ceiling.Pids), &change.Pids},
	} {
		if limit.asked < 0 || limit.asked > limit.most {
			return refuse("only the user can raise that, under [boost] in config.toml", "%s must be above 0, and at most the ceiling of %.10g", limit.name, limit.most)
		}
		if limit.asked > 0 {
			*limit.into = strconv.FormatFloat(limit.asked, 'f', -1, 64) + limit.unit
		}
	}
	return s.client.Set(ctx, s.Sandbox, change, hutch.SetOptions{})
}
