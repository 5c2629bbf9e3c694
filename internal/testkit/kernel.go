package testkit

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// Kernel returns the path of a Linux kernel for virtual machines, which has its modules near it.
func Kernel(t testing.TB) string {
	t.Helper()
	const prefix = "HUTCH_KERNEL="
	var path string
	if i := slices.IndexFunc(realEnv, func(entry string) bool { return strings.HasPrefix(entry, prefix) }); i >= 0 {
		path = realEnv[i][len(prefix):]
	}
	if _, err := os.Stat(path); err != nil {
		Missing(t, "a kernel; run `sudo .ci/install`, and set HUTCH_KERNEL to the path that it prints")
	}
	Static(t)
	return path
}
