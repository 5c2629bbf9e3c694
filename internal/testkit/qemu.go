package testkit

import (
	"runtime"
	"testing"
)

// RequireQEMU returns the programs that the backend qemu needs on PATH, beside Kernel.
func RequireQEMU(t testing.TB) []string {
	t.Helper()
	Kernel(t)
	name := map[string]string{"amd64": "qemu-system-x86_64", "arm64": "qemu-system-aarch64"}[runtime.GOARCH]
	return []string{Require(t, name, "install qemu-system, or run .ci/install")}
}
