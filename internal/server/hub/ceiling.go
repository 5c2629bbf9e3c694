package hub

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/server/team"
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
