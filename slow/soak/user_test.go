//go:build slow && linux

package soak

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/testkit"
)

// How long a command may take, and a leftover may linger, on a machine that is very busy.
const patience, lingering = 5 * time.Minute, time.Minute

// user is a lane's made-up person, with a project and a hutchd.
type user struct {
	lane
	t      *testing.T
	counts tally
	// home has the state folder. It and project are disks of their own, unless the lane has an engine.
	root, home, project, programs, stateName string
	env                                      []string
	hutchd                                   *daemon
	// mounts and containers were there before any life.
	mounts, containers []string
	// ledger has what must outlast the life that it was acknowledged to.
	ledger []item
	// usual is how long each kind of step has been taking.
	usual map[string]time.Duration
	// transcript has the commands of this life, and what befell them.
	transcript strings.Builder
}

func newUser(t *testing.T, l lane, counts tally) *user {
	u := &user{lane: l, t: t, counts: counts, root: openDir(t), programs: os.Getenv(programsVariable), usual: map[string]time.Duration{}}
	u.home, u.project, u.stateName = u.root+"/home", u.root+"/project", "state-"+rand.Text()[:8]
	t.Cleanup(u.leave)
	for _, dir := range []string{u.home, u.project} {
		testkit.Check(t, os.Mkdir(dir, 0o755))
		if !l.hasEngine() {
			testkit.Check(t, unix.Mount("soak", dir, "tmpfs", 0, roomy+",mode=755"))
		}
		testkit.Check(t, os.Chown(dir, l.uid, l.uid))
	}
	u.env = []string{"HOME=" + u.home, "HUTCH_HOME=" + u.stateDir(), "PATH=" + u.programs + ":" + u.root + "/bin", "LANG=C.UTF-8", "HUTCH_KEYCHAIN=off"}
	// Only these are on PATH, so that no package manager needs asking.
	programs := []string{"/bin/sh", "/bin/cat", "/bin/sleep", "/usr/bin/sha256sum", "/usr/bin/git"}
	if l.needs == "qemu" {
		programs, u.env = append(programs, testkit.RequireQEMU(t)...), append(u.env, "HUTCH_KERNEL="+testkit.Kernel(t))
	} else if l.hasEngine() {
		programs, u.env = append(programs, testkit.Require(t, l.needs, "install it")), append(u.env, "SANDBOX_CLI="+l.needs, "DOCKER_HOST="+os.Getenv("DOCKER_HOST"))
	}
	testkit.Check(t, os.Mkdir(u.root+"/bin", 0o755))
	for _, program := range programs {
		testkit.Check(t, os.Symlink(program, filepath.Join(u.root, "bin", filepath.Base(program))))
	}
	u.must("sh", "-ec", `git config --global user.name Ada; git config --global user.email ada@example.test
		git init -q -b main; echo first > notes; git add notes; git commit -qm first; hutch image import "$0" soak`, u.programs+"/image.tar")
	u.mounts, u.containers = u.listMounts(), u.listContainers()
	testkit.Check(t, u.serve())
	return u
}

// leave ends and removes all that the user has, without relying on hutch.
func (u *user) leave() {
	if u.root == "" {
		return
	}
	testkit.Eventually(u.t, "the lane is empty", func() bool {
		empty := true
		for _, p := range descendants() {
			empty = false
			kill(p.pid, false)
		}
		for _, dir := range cgroupsIn(laneCgroups()...) {
			empty = removeCgroup(dir) && empty
		}
		reap(0)
		return empty
	})
	// Twice, since one may depend on another.
	for range 2 {
		for _, left := range without(u.listContainers(), u.containers) {
			u.try(u.needs, "rm", "--force", left)
		}
	}
	_, _ = unix.Unmount(u.home, unix.MNT_DETACH), unix.Unmount(u.project, unix.MNT_DETACH)
	u.root = ""
}

// A call is a command of the user's.
type call struct {
	program string
	args    []string
	stdin   string
	// byServer sends hutch through hutchd.
	byServer bool
}

type result struct {
	stdout string
	// err has the standard error of a command that failed.
	err error
}

func (u *user) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	dir := u.root + "/bin"
	if strings.HasPrefix(program, "hutch") {
		dir = u.programs
	}
	command := exec.CommandContext(ctx, filepath.Join(dir, program), args...)
	command.Dir, command.Env = u.project, u.env[:len(u.env):len(u.env)]
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(u.uid), Gid: uint32(u.uid)}}
	return command
}

var errHung = errors.New("it hung")

// run makes a call. meanwhile, if set, gets its process id and a channel that is closed at its end.
func (u *user) run(c call, meanwhile func(pid int, ended <-chan struct{})) result {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	command := u.command(ctx, c.program, c.args...)
	if c.byServer {
		command.Env = append(command.Env, "HUTCH_SERVER="+u.hutchd.url, "HUTCH_TOKEN="+apiKey)
	}
	if c.stdin != "" {
		command.Stdin = strings.NewReader(c.stdin)
	}
	// Not package exec's pipes, which are read until a killed command's children have gone too.
	stdout, stderr := u.newPipe(), u.newPipe()
	command.Stdout, command.Stderr = stdout.File, stderr.File
	fmt.Fprintf(&u.transcript, "$ %s %.600q\n", c.program, c.args)
	testkit.Check(u.t, command.Start())
	var err error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err = command.Wait()
	}()
	if meanwhile != nil {
		meanwhile(command.Process.Pid, ended)
	}
	<-ended
	if ctx.Err() != nil {
		err = errHung
	}
	r, said := result{stdout: stdout.drain()}, stderr.drain()
	fmt.Fprintf(&u.transcript, "%.1000s%.3000s", r.stdout, said)
	if err != nil {
		fmt.Fprintf(&u.transcript, "[%v]\n", err)
		r.err = fmt.Errorf("%s %s: %w: %.500s", c.program, c.args[0], err, strings.TrimSpace(said))
	}
	return r
}

func (u *user) try(program string, args ...string) result {
	return u.run(call{program: program, args: args}, nil)
}

func (u *user) must(program string, args ...string) string {
	u.t.Helper()
	r := u.try(program, args...)
	testkit.Check(u.t, r.err)
	return r.stdout
}

// A pipe holds all that a command prints, which is little, until it has ended.
type pipe struct {
	*os.File
	readEnd int
}

func (u *user) newPipe() pipe {
	var ends [2]int
	testkit.Check(u.t, unix.Pipe2(ends[:], unix.O_CLOEXEC))
	testkit.Check(u.t, errors.Join(unix.SetNonblock(ends[0], true), unix.Fchown(ends[1], u.uid, u.uid)))
	return pipe{os.NewFile(uintptr(ends[1]), "pipe"), ends[0]}
}

func (p pipe) drain() string {
	defer unix.Close(p.readEnd)
	defer p.Close()
	data := make([]byte, 64<<10)
	count, _ := unix.Read(p.readEnd, data)
	return string(data[:max(count, 0)])
}
