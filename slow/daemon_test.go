//go:build slow && linux

package slow

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

const apiKey = "made-up-key-for-the-slow-tests"

// caller uses a hutchd through the CLI.
type caller struct {
	*testing.T
	program, url string
}

// command has a CLI that knows nothing but the server.
func (c caller) command(args ...string) []string {
	return slices.Concat([]string{"env", "-i", "HOME=" + c.TempDir(), "HUTCH_SERVER=" + c.url, "HUTCH_TOKEN=" + apiKey, c.program}, args)
}

func (c caller) try(args ...string) result {
	c.Helper()
	command := c.command(args...)
	return tryFor(c.T, podPatience, command[0], command[1:]...)
}

func (c caller) do(args ...string) string {
	c.Helper()
	return must(c.T, c.try(args...))
}

// sh requires a script to succeed in a lasting sandbox.
func (c caller) sh(name, script string) string {
	c.Helper()
	return c.do("exec", name, "--", "sh", "-ec", script)
}

// daemon is a hutchd outside the cluster, with a state of its own.
type daemon struct {
	caller
	home string
	pid  int
	// kill is the loss of its machine: it and its keepers all end by SIGKILL.
	kill func()
}

// setUp is how one daemon differs from another.
type setUp struct {
	// api is where it finds the API server. settings go in [kubernetes], and policy in its --policy.
	api, settings, policy string
	// replica has the flags that it shares with the other replicas.
	replica []string
}

func (c *cluster) startDaemon(t *testing.T, s setUp) *daemon {
	address, home := "127.0.0.1:"+freePort(t), testkit.TempDir(t)
	d := &daemon{caller: caller{t, c.bin + "/hutch", "http://" + address}, home: home}
	testkit.Write(t, home+"/state/config.toml", c.settings(s.settings))
	policy := testkit.Write(t, home+"/policy.toml", fmt.Sprintf("backend = %q\n%s\n", "kubernetes:"+c.image, s.policy))
	// In a PID namespace, as in a pod, so that its keepers end with it.
	args := []string{"--pid", "--fork", "--mount-proc", "--kill-child", "catatonit", "--", c.bin + "/hutchd", "--listen", address, "--policy", policy}
	if s.replica != nil {
		args = slices.Concat(args, s.replica, []string{"--replica-url", d.url})
	}
	log, err := os.Create(home + "/log")
	testkit.Check(t, err)
	defer log.Close()
	command := exec.Command("unshare", args...)
	command.Stdout, command.Stderr = log, log
	command.Env = []string{
		"PATH=/usr/bin:/bin", "HOME=" + home, "HUTCH_HOME=" + home + "/state", "HUTCHD_API_KEY=" + apiKey,
		"KUBECONFIG=" + c.kubeconfig(t, cmp.Or(s.api, apiServer)),
	}
	testkit.Check(t, command.Start())
	d.pid = command.Process.Pid
	d.kill = sync.OnceFunc(func() {
		// unshare waits for the namespace's first process, which waits for the rest.
		for _, first := range children(d.pid) {
			_ = syscall.Kill(number(t, first), syscall.SIGKILL)
		}
		_ = command.Wait()
	})
	t.Cleanup(func() {
		if d.kill(); t.Failed() {
			t.Logf("the log of %s:\n%s", d.url, testkit.Read(t, log.Name()))
		}
	})
	testkit.Eventually(t, "hutchd listens", func() bool { return strings.Contains(testkit.Read(t, log.Name()), "hutchd listens at") })
	return d
}

// children lists those of every thread of a process.
func children(pid int) (pids []string) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		list, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/children", pid, thread.Name()))
		pids = append(pids, strings.Fields(string(list))...)
	}
	return pids
}
