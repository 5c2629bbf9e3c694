package native

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Obstacles lists what on this machine is known to stop Start, each with its fix.
func (Backend) Obstacles() []string {
	var found []string
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name)
	release := unix.ByteSliceToString(name.Release[:])
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err == nil && (major < 5 || major == 5 && minor < 12) {
		found = append(found, "Linux "+release+" is too old: upgrade to 5.12 or later")
	}
	for _, setting := range []struct{ name, stops, allows string }{
		{"user.max_user_namespaces", "0", "15000"},
		{"kernel.unprivileged_userns_clone", "0", "1"},
		{"kernel.apparmor_restrict_unprivileged_userns", "1", "0"},
	} {
		value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(setting.name, ".", "/"))
		if strings.TrimSpace(string(value)) == setting.stops {
			found = append(found, fmt.Sprintf("%s withholds user namespaces: `sudo sysctl -w %[1]s=%s` allows them for every program",
				setting.name, setting.allows))
		}
	}
	if mode, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); err == nil && mode != 0 {
		found = append(found, "a seccomp filter is in force, as in a container: run hutch outside it, or in one that allows user namespaces")
	}
	return found
}
