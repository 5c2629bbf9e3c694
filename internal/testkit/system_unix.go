//go:build unix

package testkit

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// Exe ends the name of a program.
const Exe = ""

func holdForks() (release func()) {
	syscall.ForkLock.RLock()
	return syscall.ForkLock.RUnlock
}

func makeWritable(dir string) { _ = exec.Command("/bin/chmod", "-R", "u+rwX", dir).Run() }

// Symlink makes a link, or skips a test on a system that does not let it.
func Symlink(t testing.TB, text, path string) {
	t.Helper()
	Check(t, os.Symlink(text, path))
}
