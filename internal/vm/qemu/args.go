//go:build linux || darwin

package qemu

import (
	"fmt"
	"runtime"
	"strconv"

	"github.com/hutch/hutch/internal/vm"
)

const (
	// hardwareRevision must rise with each change here that a saved machine would notice.
	hardwareRevision = 2
	// translationMiB bounds the emulator's cache of code, which would otherwise grow to 1 GiB.
	translationMiB = 256
)

// handles are how QEMU names what it inherits.
type handles struct {
	control, line, console, root, data int
	// These are 0 or "" if the machine has none.
	memory, virtiofs  int
	kernel, initramfs string
}

type arguments []string

func (a *arguments) add(flag, format string, values ...any) {
	*a = append(*a, flag, fmt.Sprintf(format, values...))
}

func (s setup) arguments(spec vm.Spec, h handles) []string {
	a := arguments{"-nodefaults", "-no-user-config", "-no-reboot", "-nic", "none", "-display", "none"}
	if runtime.GOOS == "linux" {
		a.add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny")
	}
	s.addBoard(&a, spec, h)
	a.add("-chardev", "socket,id=control,fd=%d", h.control)
	a.add("-mon", "chardev=control,mode=control")
	a.add("-chardev", "socket,id=console,fd=%d", h.console)
	a.add("-serial", "chardev:console")
	addDevices(&a, spec, h)
	if h.kernel != "" {
		a = append(a, "-kernel", h.kernel, "-initrd", h.initramfs, "-append", s.commandLine())
	}
	if spec.From != "" {
		a = append(a, "-S", "-incoming", "defer")
	}
	return a
}

func (s setup) addBoard(a *arguments, spec vm.Spec, h handles) {
	// The guest gets no hypervisor of its own: that is much of KVM's code, and its state may not survive a save.
	board, model, features := "microvm,acpi=on,rtc=on,pcie=off,usb=off", "host", ",vmx=off,svm=off"
	if runtime.GOARCH == "arm64" {
		board, features = "virt,gic-version=max", ""
	}
	if s.accelerator == emulator {
		a.add("-accel", "tcg,thread=multi,tb-size=%d", translationMiB)
		// These are slow to emulate: the standard cipher for pointers, a fifth level of page tables, and copies that go byte by byte.
		if model = "max"; runtime.GOARCH == "arm64" {
			features += ",pauth-impdef=on"
		} else {
			features += ",la57=off,erms=off,fsrm=off"
		}
	} else {
		a.add("-accel", "%s", s.accelerator)
	}
	// Pages that were merged with another machine's would tell the guest what that one holds.
	a.add("-machine", "%s,memory-backend=ram,mem-merge=off", board)
	a.add("-cpu", "%s%s", model, features)
	a.add("-smp", "%d", spec.CPUs)
	a.add("-m", "%dM", spec.Memory>>20)
	if h.memory == 0 {
		a.add("-object", "memory-backend-ram,id=ram,size=%d,merge=off", spec.Memory)
	} else {
		a.add("-object", "memory-backend-file,id=ram,size=%d,merge=off,share=on,mem-path=%s", spec.Memory, vm.DescriptorPath(h.memory))
	}
}

func addDevices(a *arguments, spec vm.Spec, h handles) {
	a.add("-global", "virtio-mmio.force-legacy=false")
	a.add("-device", "virtio-serial-device,max_ports=2")
	a.add("-chardev", "socket,id=line,fd=%d", h.line)
	a.add("-device", "virtserialport,chardev=line,name=%s", vm.SerialName)

	addDisk(a, "root", h.root, "read-only=on")
	if spec.Lasting {
		addDisk(a, "data", h.data, "discard=unmap")
	} else {
		addDisk(a, "data", h.data, "discard=unmap,cache.no-flush=on")
	}
	// Only on Linux can QEMU give a page back.
	if runtime.GOOS == "linux" {
		a.add("-device", "virtio-balloon-device,free-page-reporting=on")
	}
	if h.virtiofs != 0 {
		a.add("-chardev", "socket,id=files,fd=%d", h.virtiofs)
		a.add("-device", "vhost-user-fs-device,chardev=files,num-request-queues=1,tag=%s", vm.VirtiofsTag)
	}
}

func addDisk(a *arguments, name string, fd int, options string) {
	a.add("-add-fd", "fd=%d,set=%[1]d", fd)
	a.add("-blockdev", "driver=file,node-name=%s,filename=/dev/fdset/%d,%s", name, fd, options)
	// By default a full disk on the host would pause the machine, and nobody would be told.
	a.add("-device", "virtio-blk-device,drive=%s,serial=%[1]s,werror=report,rerror=report", name)
}

func (s setup) commandLine() string {
	if runtime.GOARCH == "arm64" {
		return vm.CommandLine("ttyAMA0", vm.OnSerial)
	}
	extra := []string{"reboot=t", "pci=off"}
	// Only KVM tells the guest how fast its counter runs. Measuring that inside can hang.
	if s.accelerator != "kvm" {
		extra = append(extra, "tsc_early_khz="+strconv.FormatInt(counterKHz(), 10))
	}
	return vm.CommandLine("ttyS0", vm.OnSerial, extra...)
}
