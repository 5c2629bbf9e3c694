package gate

import (
	"slices"
	"time"

	"github.com/hutch/hutch/internal/policy"
)

const (
	answerTimeout = 5 * time.Minute
	// maxQuestions keeps a sandbox from burying one question under others.
	maxQuestions = 16
)

// question is a rule that connections wait for.
type question struct {
	wanted   string
	waiting  int
	declined chan struct{}
}

// Questions returns the rules that connections are waiting for, oldest first.
func (g *Gate) Questions() (wanted []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, q := range g.questions {
		wanted = append(wanted, q.wanted)
	}
	return wanted
}

// Decline refuses what waits for a rule, now and from now on. It reports whether anything did.
func (g *Gate) Decline(wanted string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := slices.IndexFunc(g.questions, func(q *question) bool { return q.wanted == wanted })
	if i >= 0 {
		close(g.questions[i].declined)
		g.questions, g.declined[wanted] = slices.Delete(g.questions, i, i+1), true
	}
	return i >= 0
}

// join returns the question to wait on, or else why there is none.
func (g *Gate) join(wanted string) (q *question, isNew bool, whyNot string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch i := slices.IndexFunc(g.questions, func(q *question) bool { return q.wanted == wanted }); {
	case g.declined[wanted]:
		return nil, false, "the user said no"
	case i >= 0:
		q = g.questions[i]
	case len(g.questions) >= maxQuestions:
		return nil, false, "too many other questions are waiting"
	default:
		q = &question{wanted: wanted, declined: make(chan struct{})}
		g.questions = append(g.questions, q)
	}
	q.waiting++
	return q, q.waiting == 1, ""
}

func (g *Gate) leave(q *question) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if q.waiting--; q.waiting == 0 {
		g.questions = slices.DeleteFunc(g.questions, func(other *question) bool { return other == q })
	}
}

// decide returns judge's verdict. If that is to ask, it waits until the rules give another.
func (c *connection) decide(about Decision, judge func(*policy.Network) policy.Verdict) policy.Verdict {
	rules := c.gate.rules.Load()
	verdict := judge(rules.Network)
	if !verdict.Ask {
		return verdict
	}
	q, isNew, whyNot := c.gate.join(verdict.Wanted)
	if q != nil {
		defer c.gate.leave(q)
	}
	if isNew {
		about.Kind, about.Rule, about.Reason, about.Remedy = KindAsk, verdict.Wanted, "it waits for your answer", verdict.Remedy
		if c.gate.underCeiling(&about) {
			about.Reason = "it waits for the organisation's policy to allow it"
		}
		c.record(about)
	}
	for timeout := time.After(answerTimeout); whyNot == ""; {
		select {
		case <-rules.replaced:
			rules = c.gate.rules.Load()
			if verdict = judge(rules.Network); !verdict.Ask {
				return verdict
			}
		case <-q.declined:
			whyNot = "the user said no"
		case <-timeout:
			whyNot = "nobody answered"
		case <-c.gate.closing:
			whyNot = "nobody answered"
		}
	}
	verdict.Reason += ", and " + whyNot
	return verdict
}
