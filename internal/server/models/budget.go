package models

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/server/team"
)

// maxAtOnce also bounds how far a member can go over their tokens, which are known only afterwards.
const maxAtOnce = 64

// budget holds one member to their quota. One replica keeps their desk, so it sees all of their requests.
type budget struct {
	mu       sync.Mutex
	underWay int
	// recent is the requests that have not yet drained away, as of drained.
	recent  float64
	drained time.Time
	// owed is the use that the database has yet to take.
	owed []Usage
}

const askAdmin = "an admin can raise your quota"

// enter admits a request, or says how long to wait. If it does, leave must follow.
func (b *budget) enter(ctx context.Context, q database.Querier, member string, quota team.Quota, now time.Time) error {
	if err := b.settle(ctx, q); err != nil {
		return err
	}
	if quota.TokensPerDay > 0 {
		used, err := tokensOn(ctx, q, member, dayOf(now))
		if err != nil {
			return err
		}
		if used >= quota.TokensPerDay {
			const day = 24 * time.Hour
			return busy(now.Truncate(day).Add(day).Sub(now), fmt.Sprintf("you have used your %d tokens for today", quota.TokensPerDay), "the day ends at midnight UTC, and "+askAdmin)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.underWay >= maxAtOnce {
		return busy(time.Second, fmt.Sprintf("you have %d requests under way", maxAtOnce), "wait for one to end")
	}
	if rate := float64(quota.RequestsPerMinute); rate > 0 {
		b.recent, b.drained = max(0, min(b.recent, rate)-rate*now.Sub(b.drained).Minutes()), now
		if over := b.recent + 1 - rate; over > 0 {
			return busy(time.Duration(over/rate*float64(time.Minute)), fmt.Sprintf("you are over your %d requests a minute", quota.RequestsPerMinute), "wait a moment; "+askAdmin)
		}
		b.recent++
	}
	b.underWay++
	return nil
}

func busy(wait time.Duration, why, next string) error {
	refused := refuse(http.StatusTooManyRequests, why, next)
	refused.wait = wait
	return refused
}

func (b *budget) leave() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.underWay--
}

// settle stores what is owed, and more. What it cannot store stays owed, and no request enters until that is stored.
func (b *budget) settle(ctx context.Context, q database.Querier, more ...Usage) error {
	b.mu.Lock()
	owed := append(b.owed, more...)
	b.owed = nil
	b.mu.Unlock()
	for i, u := range owed {
		if err := u.store(ctx, q); err != nil {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.owed = append(b.owed, owed[i:]...)
			return err
		}
	}
	return nil
}
