// Package msb runs virtual machines with microsandbox.
//
// Each machine has a home of msb's to itself, inside the sandbox's folder, so the user's own `msb list` never has it.
// Its root is a folder with little but hutch's program. The image and the sandbox's changes are hutch's two disks.
//
// `msb run` owns the machine, because `msb create` would leave it running after a killed hutch.
// Only `msb exec` streams stdin, so that carries the line.
package msb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/tether"
)

// Entry is the hidden command that must call Hold.
const Entry = "__msb"

// These are on the host. They are relative, since msb puts sockets in its home, and splits a disk's path at a colon.
const (
	name, homeDir, rootDir = "hutch", "home", "./root"
	rootLink, dataLink     = "./root.raw", "./data.raw"
	logsDir                = homeDir + "/sandboxes/" + name + "/logs/"
)

// These are in the machine. Its disks are in the order of their flags and of their mount points alike.
const (
	programFile, readyFile = "/hutch", "/ready"
	rootMount, dataMount   = "/disk1", "/disk2"
	rootDevice, dataDevice = "/dev/vda", "/dev/vdb"
)

// Monitor implements vm.Monitor.
type Monitor struct{}

type machine struct{ *tether.Machine }

// Layout implements vm.Hosted.
func (machine) Layout() vm.Layout { return vm.Layout{Root: rootDevice, Data: dataDevice} }

// Boot implements vm.Monitor.
func (Monitor) Boot(ctx context.Context, spec vm.Spec) (vm.Machine, error) {
	program, err := Find(spec.Find)
	if err != nil {
		return nil, err
	}
	tethered, err := tether.New(filepath.Join(spec.Dir, "microsandbox"))
	if err != nil {
		return nil, err
	}
	m := machine{tethered}
	m.Env, m.Logs = append(environment(spec.Host, homeDir), "TMPDIR="+m.Dir), []string{logsDir + "kernel.log", logsDir + "runtime.log"}
	if err = m.furnish(spec); err == nil {
		err = m.run(ctx, program, spec)
	}
	if err == nil {
		// msb copies there all that crosses the line, and has no switch for that.
		_ = os.Remove(filepath.Join(m.Dir, logsDir, "exec.log"))
		err = m.Carry(exec.Command(program, "exec", "--quiet", "--stream", name, "--", programFile, vm.Entry, vm.OnStdio))
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// furnish copies the program: through a link, the machine could change hutch itself.
func (m machine) furnish(spec vm.Spec) error {
	in := func(path string) string { return filepath.Join(m.Dir, path) }
	if err := cmp.Or(os.Symlink(spec.Root, in(rootLink)), os.Symlink(spec.Data, in(dataLink)), os.MkdirAll(in(rootDir+"/etc"), 0o755)); err != nil {
		return err
	}
	// msb runs no command for an account that it cannot look up.
	if err := os.WriteFile(in(rootDir+"/etc/passwd"), []byte("root:x:0:0::/:/\n"), 0o644); err != nil {
		return err
	}
	copied, err := os.OpenFile(in(rootDir+programFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	if _, err = spec.Program.Seek(0, io.SeekStart); err == nil {
		_, err = io.Copy(copied, spec.Program)
	}
	if err = cmp.Or(err, copied.Close()); err != nil {
		return hint.Wrap(fmt.Errorf("copy hutch for the machine: %w", err), "if the disk is full, free some space")
	}
	return nil
}

// run returns once Hold runs in the machine.
func (m machine) run(ctx context.Context, program string, spec vm.Spec) error {
	ended, err := m.Start(exec.Command(program, "run", "--quiet", "--no-tty", "--log-level=warn", "--no-net", "--name="+name,
		fmt.Sprint("--cpus=", spec.CPUs), fmt.Sprintf("--memory=%dM", spec.Memory>>20),
		"--mount-disk="+rootLink+":"+rootMount+":ro,format=raw,fstype=ext4", "--mount-disk="+dataLink+":"+dataMount+":format=raw,fstype=ext4",
		rootDir, "--", programFile, Entry))
	if err != nil {
		return hint.Wrap(err, installHint)
	}
	for began := time.Now(); ; {
		if _, err := os.Lstat(filepath.Join(m.Dir, rootDir, readyFile)); err == nil {
			return nil
		}
		select {
		case <-time.After(2*time.Millisecond + min(time.Since(began)/32, time.Second)): // a slow host needs its processor for the boot
		case <-ended:
			return m.explain(errors.New("msb ended"), "`msb doctor` checks what it needs, but for one thing: "+spec.Dir+" must be on a file system with extended attributes")
		case <-ctx.Done():
			return m.explain(context.Cause(ctx), `on a slow computer, set patience = "10m" under [vm] in config.toml`)
		}
	}
}

func (m machine) explain(err error, next string) error {
	m.Close()
	return hint.Wrap(fmt.Errorf("%w; its last words: %s", err, cmp.Or(m.LastWords(), "none")), next)
}
