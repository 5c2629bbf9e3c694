package virtual

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/govern"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/pressure"
	"github.com/hutch/hutch/internal/program"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/boot"
	"github.com/hutch/hutch/internal/vm/disks"
	"github.com/hutch/hutch/internal/vm/line"
	"github.com/hutch/hutch/internal/vm/share"
)

// Start goes on with a saved machine if plan asks for that and still fits it.
func (o opened) Start(ctx context.Context, plan backend.Plan) (_ backend.Wall, err error) {
	w := &wall{opened: o, plan: plan, limits: plan.Limits, link: newStream()}
	defer func() {
		if err != nil {
			w.Close()
			err = cmp.Or(context.Cause(ctx), err)
		}
	}()
	if err := w.prepare(ctx); err != nil {
		return nil, err
	}
	if o.fitness.Emulated != "" {
		plan.Owner.Notify("the machine is emulated, and so is slow: " + o.fitness.Emulated)
	}
	var state line.Answer
	if saved, fits := w.findSaved(); fits {
		state, err = w.resume(ctx, saved)
	} else {
		state, err = w.begin(ctx)
	}
	if err != nil {
		return nil, err
	}
	if !state.Catches {
		plan.Owner.Notify("the machine's kernel has neither nft_tproxy nor nft_nat, so a connection to an address, or to a port that no rule names, is refused with no event")
	}
	var caps govern.Caps
	if w.capped = state.Capped; w.capped {
		caps = guestCaps{w, state.CapsCPU}
	}
	w.Governor = govern.New(plan, &w.remote, caps)
	if err := w.Check(plan.Limits); err != nil {
		return nil, err
	}
	if _, saves := w.connection().machine.(vm.Saver); saves && plan.Owner.Lasting {
		return savingWall{w}, nil
	}
	return w, nil
}

// sizeFor adds what the kernel and hutch's two processes take.
func (o opened) sizeFor(limits backend.Limits) (cpus int, memory int64) {
	const own, step = 192 << 20, 64 << 20
	return min(max(int(math.Ceil(limits.CPUs)), 1), runtime.NumCPU(), cmp.Or(o.fitness.MostCPUs, math.MaxInt)), (limits.Memory + limits.Memory/32 + own + step - 1) / step * step
}

// prepare makes the files that the machine is made of.
func (w *wall) prepare(ctx context.Context) (err error) {
	owner, host := w.plan.Owner, w.request.Machines
	w.spec = vm.Spec{Host: host, Dir: owner.Dir, Lasting: owner.Lasting, Argument: w.request.Name, Key: owner.Key}
	if w.plan.Limits.Memory > pressure.Total() {
		return hint.Wrap(fmt.Errorf("this computer has %d MiB of memory, too little for a machine with %d MiB", pressure.Total()>>20, w.plan.Limits.Memory>>20), "ask for less with --memory")
	}
	for _, m := range w.plan.Mounts {
		if info, err := os.Lstat(m.Source); m.Kind == backend.Shared && err == nil && info.Mode()&(fs.ModeSocket|fs.ModeDevice|fs.ModeNamedPipe) != 0 {
			return hint.Wrap(fmt.Errorf("%s is a socket, a pipe or a device, which another kernel cannot use", m.Source), "serve it on a TCP port, and give that with --route")
		}
	}
	w.spec.CPUs, w.spec.Memory = w.sizeFor(w.plan.Most)
	if w.spec.Program, err = program.Open(w.plan.Program, runtime.GOARCH); err != nil {
		return err
	}
	if err := os.MkdirAll(owner.Dir, 0o700); err != nil || !w.OnImage {
		return err
	}
	if w.Managed {
		files, err := boot.Prepare(ctx, host, &w.image, w.spec.Program)
		if w.spec.Kernel, w.spec.Initramfs, w.bootID = files.Kernel, files.Initramfs, files.ID; err != nil {
			return err
		}
	}
	if w.spec.Root, err = disks.Root(ctx, host.Cache, w.image, owner.Notify); err != nil {
		return err
	}
	const smallestDisk = 256 << 20
	w.spec.Data = filepath.Join(owner.Dir, "data.img")
	return disks.Data(ctx, host.Find, w.spec.Data, max(w.plan.Most.Disk, smallestDisk), owner.Lasting)
}

// begin boots a machine, or copies the template, and gives it its orders.
func (w *wall) begin(ctx context.Context) (state line.Answer, err error) {
	if w.files, err = share.New(w.plan.Mounts, w.plan.User, nil); err != nil {
		return state, err
	}
	orders, spec := w.orders(), w.spec
	if orders.Virtiofs, err = w.usesVirtiofs(); err == nil && orders.Virtiofs {
		spec.Virtiofs, err = serveVirtiofs(w.files)
		defer spec.Virtiofs.Close()
	}
	var c *connection
	if err == nil && w.Managed && spec.Template && !orders.Virtiofs {
		c, err = w.fromTemplate(ctx)
	}
	if err == nil && c == nil {
		c, err = w.boot(ctx, spec)
	}
	if err != nil {
		return state, err
	}
	if hosted, is := c.machine.(vm.Hosted); is {
		orders.Layout = hosted.Layout()
	}
	if data, err := os.Stat(spec.Data); err == nil {
		orders.DataBytes = data.Size()
	}
	w.attach(c)
	return c.askWithin(ctx, w.patience(), line.Request{Op: line.Start, Orders: &orders, Limits: w.limits})
}

func (w *wall) orders() line.Orders {
	orders := line.Orders{Hostname: w.plan.Hostname, Alias: []byte(w.plan.Alias), Lasting: w.spec.Lasting, Changes: fmt.Sprintf("root-%.8x", sha256.Sum256([]byte(w.image.ID)))}
	for _, m := range w.plan.Mounts {
		ordered := line.Mount{Kind: m.Kind, Target: []byte(m.Target), Writable: m.Writable, Size: m.Size}
		if !m.FromHost() {
			ordered.Name = []byte(m.Source)
		}
		if !m.IsCover() {
			orders.Mounts = append(orders.Mounts, ordered)
		}
	}
	return orders
}

// usesVirtiofs weighs its speed against a template and sleep, since QEMU cannot save a machine that has it.
func (w *wall) usesVirtiofs() (bool, error) {
	if asked := w.spec.Files == "virtiofs"; asked && w.Managed && !w.fitness.Virtiofs {
		return false, hint.Wrap(fmt.Errorf("%s has no virtiofs here", w.fitness.Detail), `remove files = "virtiofs" from [vm] in config.toml`)
	} else if w.spec.Lasting || !w.fitness.Virtiofs {
		return false, nil
	}
	return w.spec.Files == "virtiofs" || w.spec.Files == "auto" && w.fitness.Emulated == "", nil
}

func (w *wall) patience() time.Duration {
	if w.fitness.Emulated != "" || !w.Managed {
		return cmp.Or(w.spec.Patience, 2*time.Minute)
	}
	return cmp.Or(w.spec.Patience, 30*time.Second)
}

// livePatience is for a machine that has processes to lose.
func (w *wall) livePatience() time.Duration { return max(w.patience(), 3*time.Minute) }

// boot returns a machine whose init waits for requests, and has fresh entropy and the right time.
func (w *wall) boot(ctx context.Context, spec vm.Spec) (*connection, error) {
	c, err := w.connect(ctx, spec)
	if err == nil {
		err = w.wake(ctx, c, w.patience(), false)
	}
	return c, err
}

func (w *wall) connect(ctx context.Context, spec vm.Spec) (*connection, error) {
	ctx, cancel := withPatience(ctx, w.patience())
	defer cancel()
	machine, err := w.Monitor.Boot(ctx, spec)
	if errors.Is(err, errSilent) {
		return nil, hint.Wrap(err, morePatience)
	} else if err != nil {
		return nil, err
	}
	c := connect(machine, w.files)
	if spec.From == "" {
		if _, err = c.await(ctx); err != nil {
			c.close()
			return nil, err
		}
	}
	return c, nil
}

// wake closes c if it fails.
func (w *wall) wake(ctx context.Context, c *connection, patience time.Duration, newLink bool) error {
	seed := make([]byte, 64)
	_, _ = rand.Read(seed)
	_, err := c.askWithin(ctx, patience, line.Request{Op: line.Wake, Time: w.now(), Seed: seed, NewLink: newLink})
	if err != nil {
		c.close()
	}
	return err
}

// now is 0 for a machine whose clock is not hutch's to set.
func (w *wall) now() int64 {
	if w.fitness.Borrowed {
		return 0
	}
	return time.Now().UnixNano()
}

const morePatience = `on a slow computer, set patience = "10m" under [vm] in config.toml`

var errSilent = errors.New("the machine did not answer")

func withPatience(ctx context.Context, patience time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, patience, fmt.Errorf("%w within %v", errSilent, patience))
}
