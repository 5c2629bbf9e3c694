package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/wire"
)

// orgKeys are those that an organisation's policy may have.
var orgKeys = strings.Fields(`backend net allow deny no-presets inspect cpus memory disk pids`)

// usualQuota is how many sandboxes a member may have, unless a quota says otherwise.
const usualQuota = 20

// CheckOrgPolicy holds an organisation to what a caller without permits may choose.
func (h *Hub) CheckOrgPolicy(sent wire.Policy) error {
	next := "an organisation's policy takes " + strings.Join(orgKeys, ", ") + ", as hutch.toml has them"
	for key := range sent {
		if !slices.Contains(orgKeys, key) {
			return hint.Wrap(fmt.Errorf("it cannot have the key %.40q", key), next)
		}
	}
	asked, err := sent.Decode()
	if err == nil {
		err = asked.Check()
	}
	if err != nil {
		return hint.Wrap(err, next)
	}
	rules := *h.Front.Rules()
	rules.permits = nil
	if err := rules.check(context.Background(), "", asked); err != nil {
		return err
	}
	// A rule that cannot be planned would stop every member's sandboxes.
	whole, _ := rules.Base.Changed(asked, nil)
	whole.Backend, whole.Dir, whole.Workspace = "", "", string(policy.Private)
	_, err = h.Front.Client.Explain(h.Closing, hutch.Policy(whole), "true")
	return err
}

// standing is what the database says of a desk.
type standing struct {
	member team.Member
	org    team.Org
}

func (h *Hub) standingOf(ctx context.Context, member string) (s standing, err error) {
	if member == "" {
		return s, nil
	}
	ctx, cancel := context.WithTimeout(ctx, database.Patience)
	defer cancel()
	if s.member, err = team.GetMember(ctx, h.DB, member); err == nil {
		s.org, err = team.GetOrg(ctx, h.DB, s.member.Org)
	}
	return s, h.DB.Explain(err)
}

func (s standing) String() string {
	return fmt.Sprint(s.member.State, s.member.Quota, s.member.Revision, s.org.Policy, s.org.Quota, s.org.Revision)
}

// refresh returns once the desk's rules, and its sandboxes, are as the database has them.
func (h *Hub) refresh(ctx context.Context) error {
	if h.Member == "" || h.evicted.Err() != nil {
		return nil
	}
	// At first without the lock, so that a member's requests do not take turns.
	if now, err := h.standingOf(ctx, h.Member); err != nil || now.String() == h.standing.Load() {
		return err
	}
	h.refreshing.Lock()
	defer h.refreshing.Unlock()
	now, err := h.standingOf(ctx, h.Member)
	if err != nil || now.String() == h.standing.Load() {
		return err
	}
	h.standing.Store("")
	if err = h.adopt(now); err == nil {
		err = h.RefitAll(h.Closing)
	}
	if err == nil {
		h.standing.Store(now.String())
	}
	return err
}

// adopt lays the organisation's policy and the member's quota over the operator's rules.
func (h *Hub) adopt(s standing) error {
	r := *h.Front.Rules()
	r.hub, r.Quota.Sandboxes = h, h.Settings.MaxSandboxes
	if h.Member != "" {
		asked, err := s.org.Policy.Decode()
		most, ceilingErr := r.Ceiling()
		if err = cmp.Or(err, ceilingErr); err != nil {
			return err
		}
		r.permits, r.Org, r.Quota = nil, s.org.ID, s.member.Quota.Over(s.org.Quota)
		r.Quota.Sandboxes = min(cmp.Or(r.Quota.Sandboxes, usualQuota), h.Settings.MaxSandboxes)
		// The operator may have tightened their own since the organisation's was checked.
		if r.checkBackend(context.Background(), asked.Backend) != nil {
			asked.Backend = ""
		}
		if r.Base, err = r.Base.Changed(r.fit(asked).Only(orgKeys...), nil); err != nil {
			return err
		}
		r.Net = narrower(r.Net, policy.NetMode(cmp.Or(asked.Net, string(policy.NetOpen))))
		r.Base = lowered(r.Base, r.Quota.Limits(), most)
		_ = h.Host.Store.CapHosts(r.Net != policy.NetOpen) // a full disk must not hold the ceiling up
	}
	h.rules.Store(&r)
	if h.Member != "" && s.member.State != team.Active {
		h.evict(errNoDesk)
	}
	return nil
}

var netModes = []policy.NetMode{policy.NetOff, policy.NetList, policy.NetAsk, policy.NetOpen}

func narrower(a, b policy.NetMode) policy.NetMode {
	if slices.Index(netModes, b) < slices.Index(netModes, a) {
		return b
	}
	return a
}

// lowered gives p each limit of bound that is below its own, or where it has none, that is within most.
func lowered(p, bound policy.Policy, most policy.Limits) policy.Policy {
	has, _ := p.Limits(most) // both have been checked
	wants, _ := bound.Limits(policy.Limits{})
	lower := func(text *string, to string, has, wants float64) {
		if to != "" && (has == 0 || wants < has || wants == has && *text == "") {
			*text = to
		}
	}
	lower(&p.CPUs, bound.CPUs, has.CPUs, wants.CPUs)
	lower(&p.Memory, bound.Memory, float64(has.Memory), float64(wants.Memory))
	lower(&p.Disk, bound.Disk, float64(has.Disk), float64(wants.Disk))
	lower(&p.Pids, bound.Pids, float64(has.Pids), float64(wants.Pids))
	return p
}

// fit returns a policy as it is once it has nothing that the rules would refuse, and all that they lay under a new one.
func (r Rules) fit(p policy.Policy) policy.Policy {
	mode := policy.NetMode(cmp.Or(p.Net, map[bool]string{true: string(policy.NetAsk), false: string(policy.NetList)}[p.Isolation == "strict"]))
	if narrower(mode, r.Net) != mode {
		p.Net = string(r.Net)
	}
	if r.Net != policy.NetOpen {
		p.Allow = slices.DeleteFunc(slices.Clone(p.Allow), func(rule string) bool { return !slices.Contains(r.Base.Allow, rule) })
		p.Secrets = slices.DeleteFunc(slices.Clone(p.Secrets), func(secret string) bool {
			return !slices.Contains(r.Base.Secrets, secret) && r.CheckSecretHosts(context.Background(), secret) != nil
		})
	}
	p.Allow, p.Deny = including(p.Allow, r.Base.Allow), including(p.Deny, r.Base.Deny)
	p.NoPresets, p.Inspect = p.NoPresets || r.Base.NoPresets, p.Inspect || r.Base.Inspect
	return lowered(p, r.Base, policy.Limits{})
}

func including(list, more []string) []string {
	return slices.Concat(list, slices.DeleteFunc(slices.Clone(more), func(item string) bool { return slices.Contains(list, item) }))
}

// Refit brings a member's sandbox within their ceiling, and dresses it. One that cannot be changed as it runs is stopped.
func (h *Hub) Refit(ctx context.Context, name string) error {
	if h.Member == "" || h.evicted.Err() != nil {
		return h.Mirror(ctx, name)
	}
	s := h.Sandbox(name)
	spec, err := s.Spec()
	if err != nil {
		return nil //nolint:nilerr // one that is gone or damaged cannot start
	}
	fitted := h.Rules().fit(spec.Policy)
	if h.Dress != nil {
		if fitted.Env, err = h.Dress(ctx, name, fitted.Env); err != nil {
			return err
		}
		slices.Sort(fitted.Env)
		slices.Sort(spec.Policy.Env)
	}
	r, keys := h.Rules(), fitted.Differences(spec.Policy)
	if len(keys) > 0 && s.Set(ctx, fitted.Only(keys...), keys, nil) != nil || r.isOverreached(ctx, s) {
		err = s.Impose(ctx, "its organisation's policy has changed", func(spec *store.Spec, state *store.State) {
			spec.Policy, _ = spec.Policy.Changed(fitted.Only(keys...), keys)
			state.Processes = slices.DeleteFunc(state.Processes, r.refusesSecretsOf)
		})
	}
	// One whose record is damaged cannot start either, and must not hold up its removal.
	if _, damage := h.Host.Store.Folder(name).State(); hint.Is(err, hint.NotFound) || damage != nil {
		err = nil
	}
	return cmp.Or(err, h.Mirror(ctx, name))
}

func (r Rules) refusesSecretsOf(p store.Process) bool {
	return r.CheckSecretHosts(context.Background(), p.Secrets...) != nil
}

// isOverreached looks at what a policy does not show: a boost, and the hosts of a command's secrets.
func (r Rules) isOverreached(ctx context.Context, s lasting.Sandbox) bool {
	var status control.Status
	if r.CheckBoost(context.Background()) != nil && s.Ask(ctx, control.Request{Op: control.OpStatus}, &status) == nil && status.Boosted {
		return true
	}
	if r.Net == policy.NetOpen {
		return false
	}
	processes, _, _ := s.Processes(ctx)
	return slices.ContainsFunc(processes, func(p control.Process) bool { return (p.Restart || p.PID != 0) && r.refusesSecretsOf(p.Process) })
}

// RefitAll is Refit for each of a member's.
func (h *Hub) RefitAll(ctx context.Context) (err error) {
	if h.Member == "" {
		return nil
	}
	for _, name := range h.Names() {
		err = errors.Join(err, h.Refit(ctx, name))
	}
	return err
}

// Names lists the desk's lasting sandboxes whose records can be read.
func (h *Hub) Names() (names []string) {
	for _, folder := range h.Host.Store.Folders() {
		if spec, err := folder.Spec(); err == nil {
			names = append(names, spec.Name)
		}
	}
	slices.Sort(names)
	return names
}
