//go:build slow && linux

package soak

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/testkit"
)

var leftoverKinds = []string{"process", "mount", "cgroup", "descriptor", "container", "git", "state"}

// census returns, by kind, what should not be there between two lives.
func (u *user) census() map[string][]string {
	hutchd := u.hutchd.Process.Pid
	reap(hutchd)
	left := map[string][]string{
		"mount":     without(u.listMounts(), u.mounts),
		"cgroup":    cgroupsIn(laneCgroups()...),
		"container": without(u.listContainers(), u.containers),
		"state":     u.matches("work/active/*", "work/waiting/*"),
		// Its pool of connections to the database grows and shrinks, up to a bound.
		"descriptor": slices.DeleteFunc(without(descriptors(hutchd), u.hutchd.descriptors), func(target string) bool { return strings.Contains(target, "/hutchd.db") }),
	}
	for _, p := range descendants() {
		if p.pid != hutchd {
			left["process"] = append(left["process"], fmt.Sprintf("%d %.80q", p.pid, p.args))
		}
	}
	// A lock stops the user's own git, and a pin keeps objects for ever.
	for _, pattern := range []string{"*.lock", "refs/heads/*.lock", "refs/hutch/*/base/*"} {
		found, _ := filepath.Glob(u.project + "/.git/" + pattern)
		left["git"] = append(left["git"], found...)
	}
	for kind, found := range left {
		if len(found) == 0 {
			delete(left, kind)
		}
	}
	return left
}

// report counts leftovers, and returns an error that names them.
func (u *user) report(left map[string][]string) (err error) {
	for _, kind := range leftoverKinds {
		if found := left[kind]; len(found) > 0 {
			u.counts.add("leftovers", kind, len(found))
			err = errors.Join(err, fmt.Errorf("left: %s %s", kind, strings.Join(found, ", ")))
		}
	}
	return err
}

// stateDir has a name that no other user's has, since a loop device may know only the path within its disk.
func (u *user) stateDir() string { return u.home + "/" + u.stateName }

// matches globs in the state folder.
func (u *user) matches(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		found, _ := filepath.Glob(u.stateDir() + "/" + pattern)
		paths = append(paths, found...)
	}
	return paths
}

// listMounts has the user's loop devices too, which show a mount in a namespace that no process is in any more.
func (u *user) listMounts() (points []string) {
	for line := range strings.Lines(testkit.Read(u.t, "/proc/self/mountinfo")) {
		points = append(points, strings.Fields(line)[4])
	}
	loops, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, loop := range loops {
		if image, _ := os.ReadFile(loop); strings.Contains(string(image), u.stateName) {
			points = append(points, loop)
		}
	}
	return points
}

func (u *user) listContainers() []string {
	if !u.hasEngine() {
		return nil
	}
	return strings.Fields(u.must(u.needs, "ps", "--all", "--quiet"))
}

// without takes one of all away for each of some.
func without(all, some []string) []string {
	for _, one := range some {
		if i := slices.Index(all, one); i >= 0 {
			all = slices.Delete(all, i, i+1)
		}
	}
	return all
}
