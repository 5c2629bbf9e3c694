// Package vm is the contract between the backend of virtual machines and the monitors that run them.
//
// A monitor starts a machine with no network, runs hutch's init there as root, and provides one byte stream to it: the line.
// Files, limits and the link all go over that.
package vm

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"time"
)

// Entry is the hidden command that is the init. Its one argument says where the line is.
const Entry = "__vm"

// The places of the line.
const (
	// OnSerial is the virtio-serial port named SerialName.
	OnSerial, SerialName = "serial", "hutch"
	// OnVsock is the next connection from the host to VsockPort, on which the init listens.
	OnVsock, VsockPort = "vsock", 1024
	// OnStdio is for an init that is an ordinary program, in a machine that has booted by itself. It ends with its stdin.
	OnStdio = "stdio"
)

// VirtiofsTag names the device of Spec.Virtiofs.
const VirtiofsTag = "hutch"

// Settings are the table [vm] of config.toml. docs/vms.md describes the keys.
type Settings struct {
	Kernel, Modules string
	// Accelerator is "auto", "hardware" or "emulated". Files is "auto", "virtiofs" or "link".
	Accelerator, Files string
	Template           bool
	// Patience is how long a machine may take to boot. 0 suits the accelerator.
	Patience time.Duration
}

// Host is what a monitor may use of this machine.
type Host struct {
	Settings
	// Find returns a program on PATH that no sandbox can have written, or "".
	Find func(name string) string
	// Search returns the folders of PATH that Find trusts, for a program that runs others.
	Search func() []string
	// Cache is a folder for what can be made again. It may not exist yet.
	Cache string
	// Program is hutch itself, which builds the wall around a monitor.
	Program string
}

// Monitor runs machines of one make.
type Monitor interface {
	// Check is quick, and starts no machine. Its error says why this monitor cannot work here, with a hint.
	Check(context.Context, Host) (Fitness, error)
	// Boot may return before the init runs. If it fails, or this process is killed, nothing is left running.
	Boot(context.Context, Spec) (Machine, error)
}

// Fitness describes a monitor that can work.
type Fitness struct {
	// Detail is for people, like "QEMU 7.2 with KVM".
	Detail string
	// Emulated, if set, says why the hardware does not run the machine.
	Emulated string
	// Build changes whenever a machine that was saved might no longer load.
	Build string
	// MostCPUs, if it is not 0, bounds those of a Spec.
	MostCPUs int
	// Virtiofs means that a Spec may ask for it.
	Virtiofs bool
	// Caveats say what the wall around the monitor itself lacks here.
	Caveats []string
	// Borrowed means that the machine is the user's own: hutch does not size it, set its clock or end it.
	Borrowed bool
}

// Spec describes one machine.
type Spec struct {
	Host
	// Dir is the monitor's own, and lasts as long as the sandbox. Its path may be too long for a socket.
	Dir  string
	CPUs int
	// Memory is in bytes, and a multiple of 2 MiB.
	Memory int64

	// Argument follows the backend's name, and Program is the static hutch that must become the init. Key is fit for
	// a name, and no other sandbox has it. These three are for a monitor whose machines are Hosted, and which ignores what it cannot use of the rest.
	Argument, Key string
	Program       *os.File

	// Kernel runs the /init of Initramfs, with the arguments Entry and the place of the line.
	Kernel, Initramfs string
	// Root is a read-only raw disk, and Data a writable, sparse one that passes discards on if the monitor can. Both are virtio-blk.
	Root, Data string
	// Lasting means that flushes of Data must reach the disk, and that the machine may be saved.
	Lasting bool
	// From, if set, is a folder that Save has filled, and that Boot only reads. The machine goes on from there.
	// Everything else is as it was then, but that Dir may differ, and that disks which the guest had not mounted may be others, and smaller.
	From string
	// Virtiofs, if set, is a connected vhost-user socket, for a device with one request queue. Such a machine is never saved.
	Virtiofs *os.File
}

// Machine is one that runs.
type Machine interface {
	// Line ends when the machine does. The Machine owns it.
	Line() io.ReadWriter
	// LastWords returns the last lines of its console and of its monitor. The text is untrusted.
	LastWords() string
	// Close ends the machine at once, and returns when it has gone. It may be called again, and at any time.
	Close() error
}

// Hosted is a Machine that boots by itself, and runs the init as an ordinary program.
type Hosted interface {
	Layout() Layout
}

// Layout says what a sandbox's root is made of, inside the machine.
type Layout struct {
	// Root and Data are the devices of the two disks. Without Root, the machine's own takes its place, and is not changed.
	Root, Data string
	// Dir takes the place of Data. It is not in /tmp, and is removed unless the sandbox lasts. Without either, changes are in memory.
	Dir string
	// Hidden are patterns of what the machine's own root has, and the sandbox's lacks. A folder is left empty.
	Hidden []string
}

// Saver is a Machine whose memory can be written out. One whose Spec was Lasting can be saved.
type Saver interface {
	// Save fills an empty folder, durably, and ends the machine. Nothing is on the line meanwhile. If it fails, the machine goes on.
	Save(ctx context.Context, dir string) error
}

// ErrDamaged means that what Spec.From names cannot be loaded.
var ErrDamaged = errors.New("its saved memory is damaged")

// QEMUProgram names the QEMU for this machine's processor, which more than one monitor runs.
func QEMUProgram() string {
	if runtime.GOARCH == "arm64" {
		return "qemu-system-aarch64"
	}
	return "qemu-system-x86_64"
}
