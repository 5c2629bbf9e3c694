//go:build slow && linux

package slow

import (
	"os"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// The hosts that the guest is in turn. testdata/boot sets each up, and knows its port.
const (
	noSystemd   = "no-systemd"   // root, in the root cgroup
	systemdRoot = "systemd-root" // root, logged in under systemd
	systemdUser = "systemd-user" // an ordinary user, logged in and with a user bus
)

var hosts = []string{noSystemd, systemdRoot, systemdUser}

// thisHost is empty outside the guest. This test program runs on both sides.
var thisHost = os.Getenv("HUTCH_SLOW_HOST")

func TestMain(m *testing.M) {
	if thisHost != "" {
		os.Exit(m.Run())
	}
	os.Exit(testkit.Main(m))
}
