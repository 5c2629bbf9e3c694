package keeper

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/image"
)

// Catalog returns where images come from.
func (h Host) Catalog(notify func(string)) (image.Catalog, error) {
	written, err := h.Store.Written()
	settings, configErr := config.Load(h.ConfigFile())
	paths := hostpath.Resolver{Tainted: written}
	var finding sync.Once
	var found *engine.Engine
	var findErr error
	return image.Catalog{
		Store: image.Store{State: h.Store}, Home: HomeDir(), Paths: paths, Notify: notify,
		DefaultFrom: settings.Images.Default, DefaultArgs: settings.Images.BuildArgs,
		Engine: func(ctx context.Context) (*engine.Engine, error) {
			finding.Do(func() { found, findErr = engine.Find(ctx, paths) })
			return found, findErr
		},
	}, cmp.Or(err, configErr)
}

// PinnedImages returns those that lasting sandboxes have started on. It fails if a record cannot be read, which may name any.
func (h Host) PinnedImages() (ids []string, err error) {
	for _, folder := range h.Store.AllFolders() {
		spec, err := folder.AnySpec()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		ids = slices.AppendSeq(ids, maps.Values(spec.Pins))
	}
	return ids, nil
}

// pinName is the same for every image of a pod, whose Pin names where its volume is.
func (p *plan) pinName() string {
	if p.inPod() {
		return podKind
	}
	return p.backendName
}

// usedPins keeps those of earlier backends too, since what was installed on them is still there.
func (p *plan) usedPins() map[string]string {
	pins := map[string]string{}
	maps.Copy(pins, p.pins)
	if p.interior != nil && p.interior.Pin != "" {
		pins[p.pinName()] = p.interior.Pin
	}
	for _, s := range p.services {
		maps.Copy(pins, s.plan.usedPins())
	}
	return pins
}
