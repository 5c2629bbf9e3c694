// Package virtual builds a wall from a virtual machine, with any monitor. The machine has no network, and sees the
// host's files only through a server in this process, so the wall holds even against its own kernel.
package virtual

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime"
	"strings"

	"github.com/hutch/hutch/internal/account"
	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/pressure"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/boot"
)

// Backend is one make of machine. Only an opened one can start.
type Backend struct {
	Name    string
	Monitor vm.Monitor
	// Managed means that the machine boots hutch's kernel and disks. Otherwise it is vm.Hosted.
	Managed bool
	// OnImage means that the backend's argument is an image.
	OnImage bool
	// Joiner, if set, takes the Monitor's place for an argument that has a JoinedPath.
	Joiner vm.Monitor
	// Untried means that no machine of the Monitor's has been booted by hutch's tests.
	Untried bool
}

// NotYetRun is said of a Backend that is Untried.
const NotYetRun = "not yet run for real"

// JoinedPath returns the HOST-PATH of VM-ID:HOST-PATH[:...], or "". No image has a name of that form.
func JoinedPath(argument string) string {
	if fields := strings.Split(argument, ":"); len(fields) > 1 && strings.HasPrefix(fields[1], "/") {
		return fields[1]
	}
	return ""
}

// For returns the Backend that an argument means.
func (b Backend) For(argument string) Backend {
	if b.Joiner != nil && JoinedPath(argument) != "" {
		return b.Joined()
	}
	return b
}

// Joined returns the Backend of b's Joiner.
func (b Backend) Joined() Backend { return Backend{Name: b.Name, Monitor: b.Joiner, Joiner: b.Joiner} }

// Check says whether it can work here, without an image.
func (b Backend) Check(ctx context.Context, host vm.Host) (vm.Fitness, error) {
	if runtime.GOOS == "windows" {
		return vm.Fitness{}, hint.Wrap(errors.New("a machine keeps each path the same inside, and a Windows path cannot be one in Linux"), "run hutch in WSL2 (`wsl --install`)")
	}
	return b.Monitor.Check(ctx, host)
}

// Kernel describes the one that an image without its own would boot. It is "" if the machine brings one.
func (b Backend) Kernel(host vm.Host) (string, error) {
	if !b.Managed {
		return "", nil
	}
	return boot.Check(host)
}

// usualMemory is the default limit. A machine takes memory for the whole of its size, so it is less than elsewhere.
const usualMemory = 2 << 30

// Enforces everything.
func (Backend) Enforces() backend.Promises {
	return backend.Promises{Files: true, Network: true, Secrets: true, Limits: true, OwnKernel: true}
}

// Caveats are those of an opened one.
func (Backend) Caveats(backend.Plan) []string { return nil }

// Start needs Open.
func (Backend) Start(context.Context, backend.Plan) (backend.Wall, error) {
	return nil, errors.New("this backend needs a name after a colon")
}

// opened is a Backend that can work here, with its image if it has one.
type opened struct {
	Backend
	request backend.Request
	fitness vm.Fitness
	image   backend.Unpacked
	user    link.Account
}

// Open implements backend.Opener.
func (b Backend) Open(ctx context.Context, request backend.Request) (_ backend.Opened, err error) {
	b = b.For(request.Name)
	if request.Trace {
		return nil, hint.Wrap(errors.New("a virtual machine cannot enforce --trace"), "drop that flag, or use --backend native")
	}
	o := opened{Backend: b, request: request, user: link.Account{UID: os.Geteuid(), GID: os.Getegid()}}
	if o.fitness, err = b.Check(ctx, request.Machines); err != nil || !b.OnImage {
		return o, err
	}
	if o.image, err = request.Images.Unpacked(ctx, request.Wanted); err != nil {
		return nil, err
	}
	accounts := account.Files{Passwd: o.image.Settings.Passwd, Group: o.image.Settings.Group}
	if name := cmp.Or(request.User, o.image.Settings.User); name == "" {
		o.user = accounts.ByID(o.user.UID, o.user.GID)
	} else if o.user, err = accounts.Find(name); err != nil {
		o.Close()
		return nil, err
	}
	return o, nil
}

func (o opened) Close() error {
	if !o.OnImage {
		return nil
	}
	return o.image.Held.Close()
}

func (o opened) Interior() backend.Interior {
	in := backend.Interior{Pin: o.image.ID, Settings: o.image.Settings, Account: o.user, CPUs: runtime.NumCPU(), Memory: pressure.Total(), UsualMemory: usualMemory}
	if !o.OnImage {
		in.RunAs = o.request.User
	}
	return in
}

func (o opened) Caveats(backend.Plan) []string {
	caveats := []string{
		"the host's files are served to the machine: they are slower than its own, all belong to one account, and have no extended attributes; " +
			"your changes to them raise no inotify event inside, locks are not shared, and a socket of the host's does not connect",
		"the limits are held by the machine's kernel, and root inside can get round them; from outside it is held only to its size, which is that of a boost in a lasting sandbox",
	}
	if o.fitness.Emulated != "" {
		caveats = append(caveats, "the machine is emulated, which is slow, and is a wall that QEMU's makers do not vouch for: "+o.fitness.Emulated)
	}
	if o.Untried {
		caveats = append(caveats, o.Name+" is "+NotYetRun)
	}
	return append(caveats, o.fitness.Caveats...)
}
