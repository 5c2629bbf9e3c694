package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"time"
)

const (
	kernelVariable = "HUTCH_KERNEL"
	// A start from the template may take this much of a cold one, and that this much of bare QEMU's.
	templateTarget, coldTarget = 0.25, 1.3
	// A sandbox with machineLimit gets a machine of machineMiB.
	machineLimit, machineMiB = "--memory=256m", "512"
)

func benchMachine(ctx context.Context, l lab) error {
	kernel := os.Getenv(kernelVariable)
	if kernel == "" || runtime.GOARCH != "amd64" {
		return errors.New("it needs x86-64, QEMU and a kernel\nhint: run `sudo .ci/install`, and set " + kernelVariable + " to the path that it prints")
	}
	bare, bareErr := bareQEMU(ctx, l, kernel)
	cold, coldErr := machineSeries(ctx, l, "a cold boot", kernel, false)
	warm, err := machineSeries(ctx, l, "the template", kernel, true)
	all := []*series{bare, cold, warm}
	if err = cmp.Or(bareErr, coldErr, err); err == nil {
		err = interleave(all, rounds, 0, 2)
	}
	if err != nil {
		return err
	}
	return errors.Join(report(all, bare, cold, coldTarget), report(all, cold, warm, templateTarget))
}

func machineSeries(ctx context.Context, l lab, name, kernel string, template bool) (*series, error) {
	p, err := l.newProject(ctx)
	if err != nil {
		return nil, err
	}
	state, archive := filepath.Join(filepath.Dir(p.dir), "state"), p.output+".tar"
	settings := fmt.Appendf(nil, "[vm]\nkernel = %q\naccelerator = 'emulated'\ntemplate = %t\n", kernel, template)
	if err := cmp.Or(os.MkdirAll(state, 0o700), os.WriteFile(filepath.Join(state, "config.toml"), settings, 0o600), writeRoot(archive, 0)); err != nil {
		return nil, err
	}
	if _, err := p.hutch(ctx, l, "image", "import", archive, "small"); err != nil {
		return nil, err
	}
	return p.series(ctx, name, []string{l.program("hutch"), "run", "--backend=qemu:small", "--cpus=1", machineLimit, "--"})
}

// bareQEMU boots the kernel with no device but a console, to an init that ends the machine.
func bareQEMU(ctx context.Context, l lab, kernel string) (*series, error) {
	p, projectErr := l.newProject(ctx)
	busybox, busyboxErr := os.ReadFile("/bin/busybox")
	processor, err := os.ReadFile("/proc/cpuinfo")
	if err = cmp.Or(projectErr, busyboxErr, err); err != nil {
		return nil, err
	}
	speed := regexp.MustCompile(`cpu MHz\s*: (\d+)`).FindSubmatch(processor)
	initramfs := p.output + ".cpio"
	if err := os.WriteFile(initramfs, appendCpio(appendCpio(nil, "reboot", busybox), "TRAILER!!!", nil), 0o644); err != nil || speed == nil {
		return nil, cmp.Or(err, errors.New("/proc/cpuinfo has no speed"))
	}
	argv := []string{
		"qemu-system-x86_64", "-M", "microvm", "-accel", "tcg", "-cpu", "max", "-m", machineMiB, "-nodefaults", "-nic", "none", "-display", "none",
		"-no-reboot", "-serial", "stdio", "-kernel", kernel, "-initrd", initramfs,
		"-append", fmt.Sprintf("console=ttyS0 quiet panic=-1 reboot=t tsc_early_khz=%s000 rdinit=/reboot -- -f", speed[1]),
	}
	return &series{name: "bare QEMU", once: func() (time.Duration, error) {
		took, err := p.time(ctx, argv)
		// A panic ends it with the same status.
		if said, _ := os.ReadFile(p.output); err == nil && !bytes.Contains(said, []byte("Restarting system")) {
			err = fmt.Errorf("bare QEMU did not reach its init:\n%s", said)
		}
		return took, err
	}}, nil
}

func appendCpio(archive []byte, name string, program []byte) []byte {
	pad := func(data []byte) []byte { return append(data, make([]byte, -len(data)&3)...) }
	archive = fmt.Appendf(archive, "070701%08x%08x%016x%08x%08x%08x%032x%08x%08x%s\x00", 1, 0o100755, 0, 1, 0, len(program), 0, len(name)+1, 0, name)
	return pad(append(pad(archive), program...))
}
