//go:build slow && linux

package soak

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/testkit"
)

// What a lane's process is told.
const (
	laneVariable     = "HUTCH_SOAK_LANE"
	programsVariable = "HUTCH_SOAK_PROGRAMS"
	tallyVariable    = "HUTCH_SOAK_TALLY"
	cgroupsVariable  = "HUTCH_SOAK_CGROUPS"
)

const nobody = 65534

// A lane is a process that goes through one life at a time. It has mounts and cgroups of its own and inherits its
// orphans, so whatever it finds there after a life was left by that life.
type lane struct {
	name string
	// uid runs hutch. Only root gets cgroups from it.
	uid int
	// share is how many of 10,000 lives it has.
	share int
	// needs is "docker", "podman" or "qemu", for a lane that has only that.
	needs string
}

var lanes = []lane{
	{"root-1", 0, 1650, ""}, {"root-2", 0, 1650, ""}, {"root-3", 0, 1650, ""},
	{"user-1", nobody, 1650, ""}, {"user-2", nobody, 1650, ""}, {"user-3", nobody, 1640, ""},
	{"docker", nobody, 50, "docker"}, {"podman", 0, 50, "podman"}, {"qemu", 0, 10, "qemu"},
}

func (l lane) hasEngine() bool { return l.needs == "docker" || l.needs == "podman" }

func requireHost(t *testing.T) {
	if os.Geteuid() != 0 {
		testkit.Missing(t, "root, to mount small disks and to be a second user; run `sudo .ci/soak`")
	}
	if len(ownCgroups(t)) != 4 {
		testkit.Missing(t, "cgroups v1; boot with systemd.unified_cgroup_hierarchy=0")
	}
	testkit.Require(t, "git", "install git")
}

// openDir returns a temporary folder that another user can enter.
func openDir(t *testing.T) string {
	dir := testkit.TempDir(t)
	testkit.Check(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755)))
	return dir
}

// sharePrograms returns a folder from which every lane's user can run hutch and hutchd, and import the image.
func sharePrograms(t *testing.T) string {
	dir := openDir(t)
	for _, built := range []string{testkit.Hutch(t), testkit.Build(t, "cmd/hutchd", false)} {
		testkit.Check(t, os.Chmod(testkit.Write(t, filepath.Join(dir, filepath.Base(built)), testkit.Read(t, built)), 0o755))
	}
	testkit.Write(t, dir+"/image.tar", string(imageWithGit(t)))
	return dir
}

// imageWithGit is busybox with the host's git, so that a life on an image can commit too.
func imageWithGit(t *testing.T) []byte {
	const git, endOfArchive = "/usr/bin/git", 1024
	libraries, err := exec.Command("ldd", git).Output()
	testkit.Check(t, err)
	files := []testkit.File{{Name: "bin/git", Content: testkit.Read(t, git)}}
	for word := range strings.FieldsSeq(string(libraries)) {
		if filepath.IsAbs(word) {
			files = append(files, testkit.File{Name: word[1:], Content: testkit.Read(t, word)})
		}
	}
	busybox := testkit.Busybox(t)
	return append(busybox[:len(busybox)-endOfArchive], testkit.Tar(t, files...)...)
}

// ownCgroups returns this process's, of the controllers that hutch uses under v1.
func ownCgroups(t *testing.T) (dirs []string) {
	for line := range strings.Lines(testkit.Read(t, "/proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		for controller := range strings.SplitSeq(fields[1], ",") {
			if slices.Contains([]string{"freezer", "memory", "pids", "cpu"}, controller) {
				dirs = append(dirs, filepath.Join("/sys/fs/cgroup", controller, fields[2]))
			}
		}
	}
	return dirs
}

// start runs a test in the lane's process, and returns what that has counted.
func (l lane) start(t *testing.T, test, programs string) (counted tally) {
	if l.needs == "qemu" {
		testkit.RequireQEMU(t)
	} else if l.hasEngine() && exec.Command(l.needs, "ps").Run() != nil {
		testkit.Missing(t, "a running "+l.needs+"; install docker.io and podman, and run `sudo .ci/soak`")
	}
	var cgroups []string
	for _, parent := range ownCgroups(t) {
		dir, err := os.MkdirTemp(parent, "soak-")
		testkit.Check(t, err)
		t.Cleanup(func() { testkit.Eventually(t, dir+" is empty", func() bool { return removeCgroup(dir) }) })
		cgroups = append(cgroups, dir)
	}
	result := filepath.Join(t.TempDir(), "tally.json")
	process := exec.Command("/proc/self/exe", "-test.run=^"+test+"$", "-test.timeout=0")
	process.Env = append(os.Environ(), laneVariable+"="+l.name, programsVariable+"="+programs, tallyVariable+"="+result, cgroupsVariable+"="+strings.Join(cgroups, ":"))
	process.Stdout, process.Stderr = os.Stdout, os.Stderr
	process.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	runtime.LockOSThread() // Pdeathsig belongs to the thread
	defer runtime.UnlockOSThread()
	if err := process.Run(); err != nil {
		t.Errorf("the lane has failed: %v", err)
	}
	testkit.Check(t, json.Unmarshal([]byte(testkit.Read(t, result)), &counted))
	return counted
}

// enterLane reports whether this process is a lane's, and then completes it.
func enterLane(t *testing.T) (lane, bool) {
	i := slices.IndexFunc(lanes, func(l lane) bool { return l.name == os.Getenv(laneVariable) })
	if i < 0 {
		return lane{}, false
	}
	for _, dir := range laneCgroups() {
		testkit.Check(t, os.WriteFile(dir+"/cgroup.procs", []byte("0"), 0))
	}
	testkit.Check(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	return lanes[i], true
}

func laneCgroups() []string { return filepath.SplitList(os.Getenv(cgroupsVariable)) }

// cgroupsIn returns those that lie directly beneath dirs.
func cgroupsIn(dirs ...string) (found []string) {
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.IsDir() {
				found = append(found, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return found
}

// removeCgroup thaws it too, since a frozen process does not even die.
func removeCgroup(dir string) (gone bool) {
	_ = os.WriteFile(dir+"/freezer.state", []byte("THAWED"), 0)
	for _, child := range cgroupsIn(dir) {
		removeCgroup(child)
	}
	err := unix.Rmdir(dir)
	return err == nil || errors.Is(err, fs.ErrNotExist)
}
