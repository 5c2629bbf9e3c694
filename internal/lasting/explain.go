package lasting

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
)

// Explain describes what is in force in a sandbox or a run, or else what a stopped sandbox would start with.
func (s Sandbox) Explain(ctx context.Context) (e keeper.Explanation, err error) {
	s.awaitRun()
	askErr := s.Ask(ctx, control.Request{Op: control.OpExplain}, &e)
	if askErr != nil && !errors.Is(askErr, control.ErrNoKeeper) {
		return e, askErr
	}
	var next keeper.Explanation
	spec, err := s.Spec()
	if err == nil {
		next, err = keeper.ExplainLasting(ctx, s.Host, spec)
	}
	if askErr != nil {
		return next, err
	}
	switch {
	case !s.folder().IsLasting():
	case err != nil:
		e.NotEnforced = append(e.NotEnforced, "it will not start again as it is: "+err.Error())
	default:
		if changes := slices.Concat(missing(next.Settings, e.Settings, ""), missing(e.Settings, next.Settings, "no ")); len(changes) > 0 {
			e.NotEnforced = append(e.NotEnforced, "its files have changed, and only its next start brings: "+hint.List(changes))
		}
	}
	e.JudgePath = func(path string) (verdict keeper.PathVerdict, err error) {
		if rest, inHome := strings.CutPrefix(path+"/", "~/"); inHome {
			path = filepath.Join(keeper.HomeDir(), rest)
		}
		if path, err = filepath.Abs(path); err == nil {
			err = s.Ask(ctx, control.Request{Op: control.OpExplain, Path: path}, &verdict)
		}
		return verdict, err
	}
	return e, nil
}

// missing spells those of settings that others lack.
func missing(settings, others []config.Setting, prefix string) (texts []string) {
	for _, s := range config.Without(settings, others) {
		texts = append(texts, prefix+s.Key+" "+s.Value)
	}
	return texts
}
