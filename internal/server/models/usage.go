package models

import (
	"context"
	"time"

	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/server/team"
)

// Usage is what one member has had of one provider in a day.
type Usage struct {
	Member   string `json:"member" doc:"Their id."`
	Day      string `json:"day" format:"date" doc:"In UTC."`
	Style    string `json:"style" enum:"anthropic,openai,gemini"`
	Requests int64  `json:"requests"`
	Input    int64  `json:"input_tokens"`
	Output   int64  `json:"output_tokens"`
	Cached   int64  `json:"cached_tokens" doc:"Those of the input that were read from a prompt cache."`
}

func dayOf(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// Usage lists the caller's for some days up to today, or for an admin everybody's. The newest comes first.
func (o Office) Usage(ctx context.Context, c team.Caller, org string, days int) ([]Usage, error) {
	return team.Look(ctx, o.Team, c, org, team.Ordinary, func(ctx context.Context, a *team.Act) ([]Usage, error) {
		only := a.By.ID
		if a.By.Role.AtLeast(team.Admin) {
			only = ""
		}
		return database.List(ctx, a, func(row database.Scanner) (u Usage, err error) {
			err = row.Scan(&u.Member, &u.Day, &u.Style, &u.Requests, &u.Input, &u.Output, &u.Cached)
			return u, err
		}, `SELECT member, day, style, requests, input_tokens, output_tokens, cached_tokens FROM model_usage JOIN members ON id = member
			WHERE org = $1 AND day > $2 AND $3 IN ('', member) ORDER BY day DESC, member, style LIMIT 100000`, org, dayOf(time.Now().UTC().AddDate(0, 0, -days)), only)
	})
}

func (u Usage) store(ctx context.Context, q database.Querier) error {
	_, err := q.ExecContext(ctx, `INSERT INTO model_usage VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (member, day, style) DO UPDATE SET
		requests = model_usage.requests + $4, input_tokens = model_usage.input_tokens + $5,
		output_tokens = model_usage.output_tokens + $6, cached_tokens = model_usage.cached_tokens + $7`,
		u.Member, u.Day, u.Style, u.Requests, u.Input, u.Output, u.Cached)
	return err
}

func tokensOn(ctx context.Context, q database.Querier, member, day string) (tokens int64, err error) {
	err = q.QueryRowContext(ctx, `SELECT CAST(COALESCE(SUM(input_tokens + output_tokens), 0) AS BIGINT) FROM model_usage WHERE member = $1 AND day = $2`, member, day).Scan(&tokens)
	return tokens, err
}
