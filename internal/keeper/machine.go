package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/backend/builtin"
	"github.com/hutch/hutch/internal/backend/virtual"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/image"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/ssh"
)

// inMachine reports whether the sandbox has a kernel of its own.
func (p *plan) inMachine() bool { return p.backend.Enforces().OwnKernel }

// machineOf returns the make of machine that a backend names.
func machineOf(name string) (virtual.Backend, bool) {
	kind, argument, _ := strings.Cut(name, ":")
	for _, machine := range builtin.Machines() {
		if machine.Name == kind {
			return machine.For(argument), true
		}
	}
	return virtual.Backend{}, false
}

// IsMachine reports whether a backend has a kernel of its own, and whether its argument is then an image.
func IsMachine(name string) (is, onImage bool) {
	machine, is := machineOf(name)
	return is, machine.OnImage
}

// JoinedPath returns the HOST-PATH of a backend that is a machine of the user's own, or "".
func JoinedPath(name string) string {
	if machine, is := machineOf(name); !is || machine.Joiner == nil {
		return ""
	}
	_, argument, _ := strings.Cut(name, ":")
	return virtual.JoinedPath(argument)
}

// WithJoinedPath makes that the project, unless the policy says otherwise.
func WithJoinedPath(asked policy.Policy) policy.Policy {
	if asked.Dir == "" && asked.Workspace != string(policy.Private) {
		asked.Dir = JoinedPath(asked.Backend)
	}
	return asked
}

// showAtWorkspace comes after the project is chosen.
func (p *plan) showAtWorkspace() error {
	path := JoinedPath(p.backendName)
	if path == "" || p.project == "" {
		return nil
	}
	if found, err := p.resolve(path); err != nil || found.Path != p.project {
		return hint.Wrap(fmt.Errorf("the backend shows %s at %s, but the project is %s", path, backend.AliasDir, p.project), "name the same folder with -C")
	}
	p.dir = backend.AliasDir
	return nil
}

// Machines returns what a monitor of virtual machines may use.
func (h Host) Machines() (vm.Host, error) {
	settings, err := config.Load(h.ConfigFile())
	set := settings.VM
	return vm.Host{
		Settings: vm.Settings{Kernel: set.Kernel, Modules: set.Modules, Accelerator: set.Accelerator, Files: set.Files, Template: set.Template, Patience: set.Patience.Duration},
		Find:     h.FindProgram, Search: h.searchPath, Cache: h.Store.MachinesDir(), Program: h.Program,
	}, err
}

func (h Host) searchPath() []string {
	written, err := h.Store.Written()
	if err != nil {
		return nil
	}
	return hostpath.Resolver{Tainted: written}.SearchPath(os.Getenv("PATH"))
}

// LeaveMachines removes what a lasting sandbox has kept in machines of the user's own. The error says what is left there.
func (h Host) LeaveMachines(ctx context.Context, name string, created time.Time) error {
	host, _ := h.Machines() // its settings are for machines that hutch boots
	return ssh.Forget(ctx, host, h.Store.OwnerKey(name, created))
}

// bestMachine is what --isolation max stands for: the first that the hardware runs, or else the first that is emulated or needs the image to bring a kernel.
func (h Host) bestMachine() (string, error) {
	host, err := h.Machines()
	if err != nil {
		return "", err
	}
	var lesser string
	var reasons []string
	for _, machine := range builtin.Machines() {
		if !machine.OnImage {
			continue // it would not have the tools that a policy expects
		}
		fitness, err := machine.Check(context.Background(), host)
		if name := machine.Name + ":" + image.Default; err != nil {
			reasons = append(reasons, fmt.Sprintf("%s: %v", machine.Name, err))
		} else if _, noKernel := machine.Kernel(host); fitness.Emulated == "" && noKernel == nil {
			return name, nil
		} else {
			lesser = cmp.Or(lesser, name)
		}
	}
	if lesser != "" {
		return lesser, nil
	}
	return "", hint.Wrap(errors.New("--isolation max needs a virtual machine, and none can run here: "+strings.Join(reasons, "; ")),
		"`hutch doctor` says what would mend each", "or use --isolation strict --no-presets, which shares the kernel")
}

// adviseOnMax is for an image that --isolation max has chosen, and that cannot be had.
func (p *plan) adviseOnMax(err error) error {
	if kind, _, _ := strings.Cut(p.backendName, ":"); p.policy.Isolation == "max" && p.argument == image.Default {
		return hint.Wrap(err, "--isolation max runs on the image default; for another, add --backend "+kind+":IMAGE")
	}
	return err
}

// refuseSharedKernel is for --isolation max with a backend that was named.
func (p *plan) refuseSharedKernel() error {
	named := image.Default
	if p.argument != "" && !Visits(p.backendName) {
		named = p.argument
	}
	return hint.Wrap(fmt.Errorf("--isolation max needs a kernel of its own, which the %s backend lacks", p.backendName),
		fmt.Sprintf("use --backend %s, or --backend auto for the best virtual machine here", hint.ShellWord("qemu:"+named)))
}

// fitMachine leaves room for a boost, since a machine cannot grow.
func (p *plan) fitMachine(forWall *backend.Plan) error {
	if p.project != "" && p.dir != p.project {
		forWall.Alias = p.project
	}
	if forWall.Most, forWall.Resume = forWall.Limits, p.saved != nil; !p.lasting {
		return nil
	}
	settings, err := config.Load(p.host.ConfigFile())
	if err != nil {
		return err
	}
	most, err := p.boosted(settings)
	forWall.Most = p.wallLimits(most)
	return err
}
