package e2b

import (
	"context"

	"github.com/hutch/hutch/internal/server/e2b/envd"
)

func (s *server) forEnvd(r record) envd.Box {
	return envd.Box{
		Name: r.ID, Token: s.accessToken(r), DefaultUser: account, OneAccount: r.OneAccount,
		Env: []string{"E2B_SANDBOX=true", "E2B_SANDBOX_ID=" + r.ID, "E2B_TEMPLATE_ID=" + r.Template},
	}
}

// Find implements envd.Boxes.
func (s *server) Find(id string) (envd.Box, bool) {
	if r := s.box(id).record(); r.isSandbox() {
		return s.forEnvd(r), true
	}
	return envd.Box{}, false
}

// All implements envd.Boxes.
func (s *server) All() (all []envd.Box) {
	for _, r := range s.records(record.isSandbox) {
		all = append(all, s.forEnvd(r))
	}
	return all
}

// Use implements envd.Boxes.
func (s *server) Use(ctx context.Context, id string) (envd.Box, error) {
	r, err := s.use(ctx, id)
	return s.forEnvd(r), err
}

// use admits a request to what runs inside, and resumes a sandbox that has asked for that.
func (s *server) use(ctx context.Context, id string) (record, error) {
	r, err := s.look(id)
	if err != nil || r.State == paused && !r.AutoResume {
		return r, envd.ErrGone
	}
	if r.State == running {
		return r, nil
	}
	b, err := s.take(id)
	if err != nil {
		return r, envd.ErrGone
	}
	defer b.turn.Unlock()
	if b.record().State == paused {
		err = s.resume(ctx, b, max(r.Term, defaultTimeout))
	}
	return b.record(), err
}

func (s *server) previewToken(name string) (token string, ok bool) {
	if r := s.box(name).record(); r.isSandbox() && s.isThere(r) {
		return s.trafficToken(r), true
	}
	return "", false
}

// previewAllowed is asked once the visitor is known, so it may resume.
func (s *server) previewAllowed(name string) bool {
	if r := s.box(name).record(); r.State == "" || !s.isThere(r) {
		return true // it is not one of ours
	}
	_, err := s.use(s.Closing, name)
	return err == nil
}
