package keeper

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

// amended returns p with more allows and denies. It reads no file, so nothing that the sandbox does can hold a deny up.
func (p plan) amended(rules policy.Policy) (*plan, error) {
	if !p.walled {
		return nil, hint.Wrap(fmt.Errorf("the %s backend cannot enforce a rule", p.backendName), "it can reach every host already")
	}
	allow, allowErr := p.network.parseRules("--allow", rules.Allow)
	deny, denyErr := p.network.parseRules("--deny", rules.Deny)
	asked, err := p.asked.Changed(rules.Only("allow", "deny"), nil)
	if err = cmp.Or(allowErr, denyErr, err); err != nil {
		return nil, err
	}
	p.ask(asked)
	p.network.allow, p.network.deny = slices.Concat(p.network.allow, allow), slices.Concat(p.network.deny, deny)
	if max(len(p.policy.Allow), len(p.policy.Deny)) > policy.MaxRules {
		return nil, errTooManyRules
	}
	return &p, p.checkAllows(rules.Allow)
}

// checkAllows refuses rules that would change nothing, since something else wins over them.
func (p *plan) checkAllows(texts []string) error {
	rules, err := p.network.parseRules("--allow", texts)
	judge := p.network.judge()
	for _, rule := range rules {
		verdict := judge.Judge(sampleOf(rule))
		if request, err := policy.ParseRequest(cmp.Or(strings.Split(rule.Methods, ",")[0], "GET"), rule.Path); err == nil {
			verdict = judge.JudgeRequest(sampleOf(rule), request)
		}
		if !verdict.Allowed && !strings.HasPrefix(rule.Origin, "@") {
			next := "change its policy: " + verdict.Remedy
			if p.lasting && strings.HasPrefix(verdict.Remedy, "drop --deny ") {
				next = "`hutch set " + hint.ShellWord(p.name) + " --reset deny` drops its own denies, and with --deny keeps some; `hutch explain` shows where each is from"
			}
			return hint.Wrap(fmt.Errorf("%s stays refused: %s (%s)", rule, verdict.Reason, verdict.Rule), next)
		}
	}
	return err
}

// amend adds rules to a run's. With nil it reads the vault again.
func (l *life) amend(rules *policy.Policy) (err error) {
	if l.gate == nil && rules == nil {
		return nil
	}
	l.amending.Lock()
	defer l.amending.Unlock()
	var next *plan
	if rules == nil {
		next, err = l.plan.revised(l.ctx, l.current.asked)
	} else {
		next, err = l.current.amended(*rules)
	}
	if err != nil {
		return err
	}
	l.mu.Lock()
	l.current = next
	l.mu.Unlock()
	return l.enforce(next)
}

// amend adds rules to a lasting sandbox's, for good.
func (r *resident) amend(rules policy.Policy) error {
	r.turn.Lock()
	defer r.turn.Unlock()
	if r.life == nil || r.ctx.Err() != nil {
		return control.ErrNoKeeper
	}
	next, err := r.current.amended(rules)
	if err != nil {
		return err
	}
	r.state.Lock()
	r.mu.Lock()
	r.spec.Policy, r.current = next.asked, next
	r.mu.Unlock()
	r.state.Unlock()
	_, _ = r.regate() // if the vault cannot be read, it enforces next
	// Last, since the sandbox may have filled the disk.
	return hint.Wrap(r.folder.WriteSpec(r.spec), "the rule holds only until the sandbox stops")
}
