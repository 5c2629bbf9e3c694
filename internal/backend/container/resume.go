package container

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
)

const otherSettings, vanished = "has other mounts or settings", "has vanished"

// carriedImage holds what was installed in a sandbox's earlier containers.
func carriedImage(container string) string { return "hutch.localhost/carried:" + container }

// replace removes the old container, and returns what to make the new one from.
// It saves the old root first: a new .env is enough to change the mounts.
func (w *wall) replace(ctx context.Context, why string) (root string, err error) {
	root, lost := w.image.ID, "what was installed elsewhere"
	if why == otherSettings {
		slow := time.AfterFunc(3*time.Second, func() { w.owner.Notify("moving what is installed in " + w.owner.Name + " to a new container") })
		defer slow.Stop()
		if err := w.engine.Run(ctx, nil, io.Discard, "commit", "--", w.name, carriedImage(w.name)); err != nil {
			return "", hint.Wrap(fmt.Errorf("save what is installed in its container: %w", err), fmt.Sprintf("to go on without that, run `%s rm %s`", w.engine.Name, w.name))
		}
	}
	carried, has, err := w.engine.Image(ctx, carriedImage(w.name))
	if err != nil {
		return "", err
	}
	if has && carried.Config.Labels[labelImage] == w.image.ID && (why == otherSettings || why == vanished) {
		root, lost = carried.ID, "what was installed elsewhere since its mounts last changed"
	}
	if why != otherSettings {
		w.owner.Notify(fmt.Sprintf("the container of %s %s, so it gets a new one: its home and workspace are kept, but not %s", w.owner.Name, why, lost))
	}
	_, err = w.engine.Remove(ctx, w.name)
	return root, err
}

// resume says why the old container will not do, or else starts it.
func (w *wall) resume(ctx context.Context, plan backend.Plan, stamp string) (why string, err error) {
	old, has, err := w.engine.Container(ctx, w.name)
	switch {
	case err != nil:
		return "", err
	case !has:
		return vanished, nil
	case old.Config.Labels[labelImage] != w.image.ID:
		return "is of another image", nil
	case old.State.Running || old.State.Paused:
		_, _ = w.engine.Output(ctx, "kill", "--", w.name)
		_, _ = w.engine.Output(ctx, "wait", "--", w.name)
	}
	if old.Config.Labels[labelSettings] != stamp {
		return otherSettings, nil
	}
	had := backend.Limits{Memory: old.HostConfig.Memory, Pids: old.HostConfig.PidsLimit - guestThreads, CPUs: float64(old.HostConfig.NanoCpus) / 1e9}
	args := []string{"start", "--attach", "--interactive"}
	if w.engine.Name == engine.Podman {
		args = append(args, "--detach-keys=")
	}
	if err = w.launch(ctx, plan, had, append(args, "--", w.name)); err == nil {
		if w.Resize(plan.Limits) == nil {
			return "", nil
		}
		why = otherSettings
	} else if errors.As(err, new(link.RemoteError)) {
		why = fmt.Sprintf("no longer fits (%v)", err)
	} else {
		return "", err
	}
	w.hangUp()
	return why, nil
}
