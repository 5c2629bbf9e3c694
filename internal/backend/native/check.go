//go:build linux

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
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err == nil && (major < 5 || major == 5 && minor < 14) {
		found = append(found, "Linux "+release+" is too old: upgrade to 5.14 or later")
	}
	found = append(found, withholding(readSetting)...)
	if mode, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); err == nil && mode != 0 {
		found = append(found, "a seccomp filter is in force, as in a container: run hutch outside it, or in one that allows user namespaces")
	}
	if len(found) == 0 {
		found = append(found, "no setting here is known to withhold user namespaces: a container or a sandbox around this one may limit them")
	}
	return found
}

// withholding names each setting that stops user namespaces.
func withholding(read func(name string) string) (found []string) {
	for _, setting := range settings {
		if read(setting.name) != setting.stops {
			continue
		}
		fix := fmt.Sprintf("`sudo sysctl -w %s=%s` allows them for every program", setting.name, setting.allows)
		if strings.Contains(setting.name, "apparmor") {
			fix = "this allows them for hutch alone: " + installProfile
		}
		found = append(found, setting.name+" withholds user namespaces; "+fix)
	}
	return found
}

var settings = []struct{ name, stops, allows string }{
	{"user.max_user_namespaces", "0", "15000"},
	{"kernel.unprivileged_userns_clone", "0", "1"},
	{"kernel.apparmor_restrict_unprivileged_userns", "1", "0"},
}

const installProfile = "`hutch doctor --apparmor | sudo tee /etc/apparmor.d/hutch | sudo apparmor_parser -r`"

func readSetting(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	return strings.TrimSpace(string(value))
}

// Circumstances implements backend.Diagnoser.
func (Backend) Circumstances() string {
	users, _ := os.Readlink("/proc/self/ns/user")
	profile, _ := os.ReadFile("/proc/self/attr/current")
	filtered, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	text := fmt.Sprint(users, string(profile), filtered)
	for _, setting := range settings {
		text += " " + readSetting(setting.name)
	}
	return text
}
