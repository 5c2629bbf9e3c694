package container

import (
	"cmp"
	"context"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/govern"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/mount"
)

// Start uses a lasting sandbox's container again, if it is there and still fits.
func (m managed) Start(ctx context.Context, plan backend.Plan) (_ backend.Wall, err error) {
	w := &wall{managed: m, owner: plan.Owner, name: "hutch-" + plan.Owner.Key}
	if err := govern.New(plan, nil, m.caps("", nil, nil)).Check(plan.Limits); err != nil {
		return nil, err
	}
	if err := placeGuest(plan); err != nil {
		return nil, err
	}
	// A runtime with a file system of its own would not be held by a pin.
	if w.layout, err = layOut(plan, m.request.Runtime == ""); err != nil {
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
		if why == otherSettings && w.carryOver(ctx) {
			root = carriedImage(w.name)
		} else {
			plan.Owner.Notify(fmt.Sprintf("the container of %s %s, so it gets a new one: its home and workspace are kept, but not what was installed elsewhere", plan.Owner.Name, why))
		}
		if _, err := w.engine.Remove(ctx, w.name); err != nil {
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

const otherSettings = "has other mounts or settings"

// carriedImage holds what was installed in a sandbox's earlier containers.
func carriedImage(container string) string { return "hutch.localhost/carried:" + container }

// carryOver saves the old container's root for the next: a new .env is enough to change the mounts.
func (w *wall) carryOver(ctx context.Context) bool {
	slow := time.AfterFunc(3*time.Second, func() { w.owner.Notify("moving what is installed in " + w.owner.Name + " to a new container") })
	defer slow.Stop()
	return w.engine.Run(ctx, nil, io.Discard, "commit", "--", w.name, carriedImage(w.name)) == nil
}

// resume says why the old container will not do, or else starts it.
func (w *wall) resume(ctx context.Context, plan backend.Plan, stamp string) (why string, err error) {
	old, has, err := w.engine.Container(ctx, w.name)
	switch {
	case err != nil:
		return "", err
	case !has:
		return "has vanished", nil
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
	if err := receiveReport(channel, &seen); errors.As(err, new(link.RemoteError)) {
		return hint.Wrap(err, "--backend native:IMAGE needs no engine")
	} else if err != nil {
		return w.explainFailure(guest.complaint())
	}
	w.sameKernel = seen.Boot == bootID()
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
	if err = cmp.Or(channel.Send(link.TypePlan, err == nil), channel.AwaitReply()); err != nil && !errors.As(err, new(link.RemoteError)) {
		return w.explainFailure(guest.complaint())
	}
	return err
}

// catchConnections has a second container set the network up. The sandbox's own never has the capability that this takes.
func (w *wall) catchConnections(ctx context.Context) error {
	helper, err := startPiped(w.engine.Address, w.helper([]string{"--network=container:" + w.name, "--cap-add=NET_ADMIN"}, roleNetwork)...)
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

// helper returns the command that runs this program once in a container beside the sandbox's, with none of its files.
func (w *wall) helper(flags []string, args ...string) []string {
	if flags = append(flags, "--rm", "--label="+labelKey+"="+w.owner.Key, bindFlag(w.layout.binds[0])); w.engine.Name == engine.Podman && w.engine.Rootless {
		flags = append(flags, "--userns=container:"+w.name)
	}
	return slices.Concat([]string{"run"}, w.common(), flags, []string{"--", w.image.ID, Entry}, args)
}

func receiveReport(channel *link.Channel, into *report) error {
	frame, err := channel.Receive()
	if err != nil {
		return err
	}
	if frame.Type == link.TypeFailed {
		return link.RemoteError(frame.Payload[:min(len(frame.Payload), 1024)])
	}
	return frame.Decode(into)
}

func (w *wall) explainFailure(complaint string) error {
	lower := strings.ToLower(complaint)
	if slices.ContainsFunc([]string{"source path does not exist", "statfs ", "mounts denied", "not shared from the host"}, func(part string) bool { return strings.Contains(lower, part) }) {
		var named string
		for _, bind := range w.layout.binds {
			if strings.Contains(complaint, bind.Source) && len(bind.Source) > len(named) {
				named = bind.Source
			}
		}
		if named != "" {
			return w.unshared(unseenError(named))
		}
	}
	return w.engine.Explain(complaint)
}

// unseenError is a path of the host's that the engine does not have, or has another of.
type unseenError string

func (e unseenError) Error() string { return "the engine cannot see " + string(e) }

func (w *wall) unshared(err error) error {
	next := "share that folder with it: under Settings, Resources, File sharing in Docker Desktop, or with `colima start --mount DIR:w`; or move it into your home folder"
	if path, _ := errors.AsType[unseenError](err); hostpath.Within(string(path), filepath.Dir(w.owner.Ledger)) {
		next = "set HUTCH_HOME to a folder that it shares with this computer, as it usually does your home folder"
	}
	return hint.Wrap(err, next)
}

// verify finds a mount that is not the file that was meant. The engine may run on another machine,
// and it follows a link that a sandbox beside this one has put in place since the plan was made.
func (l *layout) verify(seen report, sameKernel bool) error {
	if len(seen.Files) != len(l.orders.Binds) {
		return errors.New("the guest's report is not whole")
	}
	for i, inside := range seen.Files {
		bind := l.binds[i]
		place, err := mount.Locate(unix.AT_FDCWD, bind.Source)
		if err != nil {
			return err
		}
		outside, err := identify(fmt.Sprint("/proc/self/fd/", place.Fd()))
		if place.Close(); err != nil {
			return err
		}
		// From a virtual machine, only the time tells. A folder that has just changed proves nothing by it.
		differs := bind.Kind == backend.Shared && inside.Changed != outside.Changed && time.Since(time.Unix(outside.Changed, 0)) > 10*time.Second
		if sameKernel {
			differs = inside.Device != outside.Device || inside.Inode != outside.Inode
		}
		if differs {
			return unseenError(bind.Source)
		}
	}
	return nil
}

// placeGuest puts this program where an engine in a virtual machine can see it too, and under a name that outlasts an upgrade.
func placeGuest(plan backend.Plan) error {
	program, err := openStatic(plan.Program)
	if err != nil {
		return err
	}
	defer program.Close()
	info, err := program.Stat()
	if err != nil {
		return err
	}
	cache := filepath.Join(plan.Owner.Ledger, "guest")
	cached, own := filepath.Join(cache, fmt.Sprint(info.Size(), "-", info.ModTime().UnixNano())), filepath.Join(plan.Owner.Dir, "guest")
	if _, err := os.Stat(cached); err != nil {
		older, _ := os.ReadDir(cache)
		for _, entry := range older {
			if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Hour {
				_ = os.Remove(filepath.Join(cache, entry.Name()))
			}
		}
		if err := cmp.Or(os.MkdirAll(cache, 0o700), copyProgram(program, cached)); err != nil {
			return err
		}
	}
	_ = os.Remove(own)
	if err := os.MkdirAll(plan.Owner.Dir, 0o700); err != nil || os.Link(cached, own) == nil {
		return err
	}
	return copyProgram(program, own)
}

func copyProgram(program *os.File, to string) error {
	out, err := os.CreateTemp(filepath.Dir(to), ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(out.Name())
	_, err = io.Copy(out, io.NewSectionReader(program, 0, math.MaxInt64))
	if err = errors.Join(err, out.Chmod(0o555), out.Sync(), out.Close()); err != nil {
		return err
	}
	return os.Rename(out.Name(), to)
}

func openStatic(path string) (*os.File, error) {
	program, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if parsed, err := elf.NewFile(program); err != nil || slices.ContainsFunc(parsed.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		program.Close()
		return nil, hint.Wrap(errors.New("this hutch needs the host's libraries, so it cannot run in a container"), "build it with CGO_ENABLED=0")
	}
	return program, nil
}
