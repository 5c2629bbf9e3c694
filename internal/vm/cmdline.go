package vm

import (
	"runtime"
	"slices"
	"strings"
)

// CommandLine returns the kernel's, for a console such as ttyS0 and a place of the line. A panic resets the machine,
// which must end its monitor. Nothing in it turns off a protection.
//
// Each of extra needs a = or a dot. The kernel would hand a bare word that it does not know to the init, ahead of Entry.
func CommandLine(console, place string, extra ...string) string {
	words := []string{
		"console=" + console, "quiet", "panic=-1",
		// Self-tests of ciphers, and 64 MiB of buffers for devices that cannot reach all memory.
		"cryptomgr.notests", "swiotlb=noforce",
		// Loading a module and mounting both wait for grace periods.
		"rcupdate.rcu_expedited=1",
	}
	if runtime.GOARCH == "amd64" {
		// The checks of timers fail when the host is busy, and there is no keyboard to look for.
		words = append(words, "tsc=reliable", "no_timer_check=1", "noreplace-smp=1", "i8042.noaux", "i8042.nomux", "i8042.dumbkbd")
	}
	return strings.Join(slices.Concat(words, extra, []string{"--", Entry, place}), " ")
}
