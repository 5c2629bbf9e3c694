package container

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/govern"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
)

// answerTimeout is for a guest that is running, and has nothing left to do but answer.
const answerTimeout = 30 * time.Second

// Start uses a lasting sandbox's container again, if it is there and still fits.
func (m managed) Start(ctx context.Context, plan backend.Plan) (_ backend.Wall, err error) {
	w := &wall{managed: m, owner: plan.Owner, user: plan.User, name: "hutch-" + plan.Owner.Key}
	if err := govern.New(plan, nil, m.caps("", nil, nil)).Check(plan.Limits); err != nil {
		return nil, err
	}
	if err := placeGuest(plan, m.engine.Arch); err != nil {
		return nil, err
	}
	if w.layout, err = layOut(plan, m.request.Runtime != ""); err != nil {
		return nil, err
	}
	var before bool
	if w.entry, before, err = enter(plan.Owner, record{Engine: m.engine.Address, Container: w.name}); err != nil {
		return nil, err
	}
	if err = w.start(ctx, plan, before); err != nil {
		// An old one that the engine could not start may still be good.
		w.discard = w.made && !before
		w.Close()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return w, nil
}

func (w *wall) start(ctx context.Context, plan backend.Plan, before bool) error {
	settings, sizes := w.arguments(plan, w.layout)
	stamp := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %d", settings, link.Version)))
	root := w.image.ID
	if before {
		why, err := w.resume(ctx, plan, stamp)
		if why == "" {
			return err
		}
		if root, err = w.replace(ctx, why); err != nil {
			return err
		}
	}
	args := slices.Concat([]string{
		"run", "--name=" + w.name, fmt.Sprint("--rm=", !plan.Owner.Lasting), "--label=" + labelSandbox + "=" + plan.Owner.Name, "--label=" + labelKey + "=" + plan.Owner.Key,
		"--label=" + labelSettings + "=" + stamp, fmt.Sprintf("--label=%s=%d@%d", labelOwner, os.Getpid(), time.Now().Unix()),
	}, settings, sizes, []string{"--label=" + labelImage + "=" + w.image.ID, "--", root, Entry, roleGuest})
	w.made = true
	return w.launch(ctx, plan, plan.Limits, args)
}

// launch returns once the guest is ready for the link. had are the limits that the container has.
func (w *wall) launch(ctx context.Context, plan backend.Plan, had backend.Limits, args []string) (err error) {
	direct := offerDirect(w.layout.covers)
	defer direct.withdraw()
	if w.guest, err = startPiped(w.engine.Address, args...); err != nil {
		return err
	}
	guest := w.guest
	defer context.AfterFunc(ctx, guest.hangUp)()
	w.Governor = govern.New(plan, &w.remote, w.caps(w.name, &had, &w.remote))
	channel := link.NewChannel(guest)
	var seen report
	_ = channel.Send(link.TypePlan, w.layout.orders) // an engine that has failed says why below
	if err := channel.ReceiveInto(&seen); errors.As(err, new(link.RemoteError)) {
		return hint.Wrap(err, "--backend native:IMAGE needs no engine")
	} else if err != nil {
		return w.explainFailure(guest.complaint())
	}
	w.sameKernel = isThisKernel(seen.Boot)
	if err := w.layout.verify(seen, w.sameKernel); err != nil {
		return w.unshared(err)
	}
	if w.transport = (link.Transport{Stream: guest}); seen.Direct {
		if w.transport, err = direct.accept(); err != nil {
			return err
		}
		// A sandbox must not outlive its engine, which can no longer end it.
		go func(transport link.Transport) {
			<-guest.ended
			transport.Close()
		}(w.transport)
	}
	err = w.catchConnections(ctx)
	if err != nil && w.request.Runtime == "" && ctx.Err() == nil {
		plan.Owner.Notify(fmt.Sprintf("not every connection can be caught (%v): %s", err, portByPort))
	}
	// Podman can stay attached to a container that has been killed by now.
	defer time.AfterFunc(answerTimeout, guest.hangUp).Stop()
	if err = cmp.Or(channel.Send(link.TypePlan, err == nil), channel.AwaitReply()); err != nil && !errors.As(err, new(link.RemoteError)) {
		return w.explainFailure(guest.complaint())
	}
	return err
}

// catchConnections has a second container set the network up. The sandbox's own never has the capability that this takes.
func (w *wall) catchConnections(ctx context.Context) error {
	helper, err := startPiped(w.engine.Address, w.helper("container:"+w.name, []string{"--network=container:" + w.name, "--cap-add=NET_ADMIN"}, roleNetwork)...)
	if err != nil {
		return err
	}
	// Its removal need not hold the first command up.
	defer w.helpers.Go(func() { helper.end() })
	defer context.AfterFunc(ctx, helper.hangUp)()
	if err = link.NewChannel(helper).AwaitReply(); err != nil && !errors.As(err, new(link.RemoteError)) {
		err = w.engine.Explain(helper.complaint())
	}
	return err
}

// helper returns the command that runs this program once in a container beside the sandbox's.
func (w *wall) helper(podmanUsers string, flags []string, args ...string) []string {
	if flags = append(flags, "--rm", "--label="+labelKey+"="+w.owner.Key, bindFlag(w.layout.binds[0])); w.engine.Name == engine.Podman && w.engine.Rootless {
		flags = append(flags, "--userns="+podmanUsers)
	}
	return slices.Concat([]string{"run"}, w.common(), flags, []string{"--", w.image.ID, Entry}, args)
}
