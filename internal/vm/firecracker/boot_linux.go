package firecracker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/pressure"
	"github.com/hutch/hutch/internal/vm"
)

const (
	mostCPUs = 32
	// guestCID may be the same for all: no two machines share a vsock.
	guestCID = 3
)

type machine struct {
	// Process is nil until Firecracker has started.
	*vm.Process
	spec vm.Spec
	// kind is what a saved machine must have in common with this one.
	kind string
	home home
	// inside returns Firecracker's name for an entry of the home.
	inside func(name string) string
	line   line

	// life ends at Close.
	life    context.Context
	end     context.CancelCauseFunc
	tidying sync.Once
}

// Boot implements vm.Monitor. It returns when the init has accepted the line.
func (Monitor) Boot(ctx context.Context, spec vm.Spec) (vm.Machine, error) {
	s, err := findWorkingSetup(spec.Host)
	if err != nil {
		return nil, err
	}
	return s.boot(ctx, spec)
}

func (s setup) boot(ctx context.Context, spec vm.Spec) (vm.Machine, error) {
	if spec.Virtiofs != nil {
		return nil, hint.Wrap(fmt.Errorf("virtiofs on Firecracker: %w", errors.ErrUnsupported), `set vm.files to "auto"`)
	}
	// A snapshot has the paths of the disks in it, and they differ by the wall.
	m := &machine{spec: spec, kind: fmt.Sprintf("Firecracker behind %s, board %d, %d CPUs", s.wall(), hardwareRevision, spec.CPUs)}
	m.life, m.end = context.WithCancelCause(context.Background())
	if err := m.boot(ctx, s); err != nil {
		if m.Close(); m.Process != nil {
			err = hint.Wrap(m.Explain(fmt.Errorf("start the VM: %w", err)), "`hutch doctor` shows which Firecracker and which kernel are used")
		}
		return nil, err
	}
	return m, nil
}

func (m *machine) boot(ctx context.Context, s setup) (err error) {
	var saved *vm.Saved
	if m.spec.From != "" {
		if saved, err = vm.OpenSaved(m.spec.From, m.kind, m.spec.Memory); err != nil {
			return err
		}
		defer saved.Close()
	}
	if err := vm.CheckRoom(m.spec.Memory, saved, pressure.Total(), pressure.InUse()); err != nil {
		return err
	}
	if m.home, err = makeHome(m.spec.Dir); err != nil {
		return fmt.Errorf("make Firecracker's folder: %w", err)
	}
	l := &vm.Launch{Name: "Firecracker", Program: s.program, KVM: true}
	l.Settle(string(m.home), s.jailer)
	m.inside = l.HomePath
	// The disks come first, so that they have the same paths in every machine.
	f := files{root: l.Share("root disk", m.spec.Root, false), data: l.Share("data disk", m.spec.Data, true)}
	if saved == nil {
		f.kernel, f.initramfs = l.Show("kernel", m.spec.Kernel), l.Show("initramfs", m.spec.Initramfs)
	}
	// Its log goes to the console, where it would push out the guest's last words.
	l.Args = []string{"--api-sock", m.inside(apiSocket), "--level", "Error"}
	if m.Process, err = l.Start(m.spec.Host); err != nil {
		return err
	}
	if saved != nil {
		err = m.load(ctx, saved)
	} else {
		err = m.send(ctx, m.bootRequests(f)...)
	}
	if err != nil {
		return err
	}
	return m.connect(ctx)
}

// files are paths in Firecracker.
type files struct{ root, data, kernel, initramfs string }

// bootRequests ask for no device for entropy: the init is sent a seed.
func (m *machine) bootRequests(f files) []request {
	cache := "Unsafe"
	if m.spec.Lasting {
		cache = "Writeback"
	}
	return []request{
		put("/machine-config", object{"vcpu_count": min(m.spec.CPUs, mostCPUs), "mem_size_mib": m.spec.Memory >> 20}),
		// Firecracker ends at a reset through the keyboard's controller.
		put("/boot-source", object{"kernel_image_path": f.kernel, "initrd_path": f.initramfs, "boot_args": vm.CommandLine("ttyS0", vm.OnVsock, "reboot=k")}),
		// Neither is the root as Firecracker means it: the init mounts them.
		put("/drives/root", object{"drive_id": "root", "path_on_host": f.root, "is_root_device": false, "is_read_only": true}),
		put("/drives/data", object{"drive_id": "data", "path_on_host": f.data, "is_root_device": false, "is_read_only": false, "cache_type": cache}),
		put("/vsock", object{"guest_cid": guestCID, "uds_path": m.inside(lineSocket)}),
		put("/actions", object{"action_type": "InstanceStart"}),
	}
}

// Line implements vm.Machine.
func (m *machine) Line() io.ReadWriter { return &m.line }

// Close implements vm.Machine.
func (m *machine) Close() (err error) {
	defer m.end(errEnded)
	if m.Process != nil {
		err = m.Process.Close()
	}
	// Only once, since the next machine has the same home.
	m.tidying.Do(func() { err = cmp.Or(err, os.RemoveAll(string(m.home))) })
	return err
}
