//go:build slow && linux

package slow

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hutch/hutch/internal/backendtest"
	"github.com/hutch/hutch/internal/testkit"
)

func TestJoinedMachine(t *testing.T) {
	if thisHost != "" {
		return // this is a guest itself
	}
	g := bootSSHGuest(t)
	for _, test := range []struct {
		name string
		run  func(*joiner)
	}{
		{"busybox", joinsWithOnlyBusybox},
		{"program", joinedProgramIsCopiedOnce},
		{"hostkey", joinsOnlyAKnownKey},
		{"sudo", joinsThroughSudo},
		{"unfit", joinsNoUnfitMachine},
		{"files", joinedMachineKeepsItsFiles},
		{"network", joinedMachineKeepsItsNetwork},
		{"secret", joinedSecretIsOnNoCommandLine},
		{"lasting", joinedSandboxLasts},
		{"killed", joinedSandboxEndsWithHutch},
		{"broken", joinedSandboxEndsWithItsConnection},
	} {
		t.Run(test.name, func(t *testing.T) {
			test.run(g.joiner(t))
			g.awaitClean(t)
		})
	}
	t.Run("conformance", func(t *testing.T) {
		backendtest.Run(t, "firecracker:"+plainAlias+":"+backendtest.Project, g.ssh)
		g.awaitClean(t)
	})
	// Last, since the guest cannot go back.
	t.Run("systemd", func(t *testing.T) {
		joinsUnderSystemd(g.joiner(t))
		g.awaitClean(t)
	})
}

func joinsWithOnlyBusybox(j *joiner) {
	j.guest.do(j.T, "rm -rf "+joinedState+"; modprobe -r fuse overlay")
	j.create("lean", j.backend(busyboxAlias))
	equal(j.T, "the folder and its file", j.in("lean", "pwd; cat notes"), "/workspace\nmine")
	must(j.T, j.hutch("rm", "lean"))
	equal(j.T, "what is kept", j.guest.do(j.T, "ls "+joinedState+"/kept"), "")
}

func joinedProgramIsCopiedOnce(j *joiner) {
	const look = "stat -c '%i %U %a' " + joinedState + " " + joinedState + "/bin/*"
	j.sh(j.backend(plainAlias), "true")
	first := j.guest.do(j.T, look)
	equal(j.T, "the count of what is root's alone in "+first, strings.Count(first, " root 700"), 2)
	sum, _, _ := strings.Cut(must(j.T, try(j.T, "sha256sum", j.program)), " ")
	equal(j.T, "the program's name", j.guest.do(j.T, "ls "+joinedState+"/bin"), sum)

	j.guest.do(j.T, "mkdir -p "+joinedState+"/runs/99999999/left-by-a-crash")
	j.sh(j.backend(plainAlias), "true")
	equal(j.T, "the files after another start", j.guest.do(j.T, look), first)
	equal(j.T, "what is there once hutch has returned", j.guest.leftovers(j.T), "")
}

func joinsOnlyAKnownKey(j *joiner) {
	j.refused(j.backend(changedAlias), "host key has changed", "ssh-keygen")
	j.refused(j.backend(strangerAlias), "host key is not known", "ssh root@"+strangerAlias)
	equal(j.T, "the file", j.sh(j.backend(plainAlias), "cat notes"), "mine")
}

func joinsThroughSudo(j *joiner) {
	// No config names this host, so the port is the argument's.
	equal(j.T, "the file", j.sh(j.backend("127.0.0.1", "admin", j.guest.port), "cat notes"), "mine")
	j.refused(j.backend(plainAlias, "plain"), "sudo -n", "NOPASSWD")
	j.refused(j.backend(plainAlias, "nobody-here"), "refused the login", "ssh-add")
}

func joinsNoUnfitMachine(j *joiner) {
	j.sh(j.backend(plainAlias), "true")
	const state, unmount = joinedState, "umount " + joinedState
	for _, unfit := range []struct{ spoil, mend, words string }{
		{"chmod 777 " + state, "chmod 700 " + state, state + " could be changed"},
		{"chown admin /var/lib", "chown root /var/lib", "/var/lib could be changed"},
		{"mount -t tmpfs -o mode=700,size=1m none " + state, `test -z "$(find ` + state + ` -type f)"; ` + unmount, "cannot be written"},
		{"mount -t tmpfs -o mode=700,ro none " + state, unmount, "cannot be written"},
		{"mount --bind -o noexec " + state + " " + state, unmount, "noexec"},
		{"mkdir -p /run/u /run/w; mount -t overlay -o lowerdir=" + state + ",upperdir=/run/u,workdir=/run/w none " + state, unmount, "is on an overlay"},
		{"modprobe -r fuse; mv /usr/lib/modules /usr/lib/away", "mv /usr/lib/away /usr/lib/modules", "its kernel has no fuse"},
		{`printf '#!/bin/sh\necho Linux riscv64\n' >/usr/sbin/uname; chmod +x /usr/sbin/uname`, "rm /usr/sbin/uname", "it is Linux riscv64"},
	} {
		j.guest.do(j.T, unfit.spoil)
		j.refused(j.backend(plainAlias), unfit.words)
		j.guest.do(j.T, unfit.mend)
	}
	j.sh(j.backend(plainAlias), "true")
}

func joinedMachineKeepsItsFiles(j *joiner) {
	j.guest.do(j.T, "echo private | tee /root/diary /home/tester/diary; echo open >/etc/greeting")
	j.create("neighbour", j.backend(plainAlias))
	j.in("neighbour", "echo private >/neighbours")
	// Each has its parent renamed first, which would leave a mere mount behind at the next start.
	j.in("neighbour", "mv /etc/ssh /etc/moved; mv /var/lib /var/moved")
	must(j.T, j.hutch("stop", "neighbour"))
	const look = `for path in /etc/greeting /root/diary /home/tester /etc/*/ssh_host_ed25519_key /var/*/hutch-vm/kept /etc/*/sshd_config; do
		if [ -e $path ]; then echo $path; fi; done`
	equal(j.T, "what the guest has", len(strings.Fields(j.guest.do(j.T, look))), 6)
	equal(j.T, "what a sandbox has", j.sh(j.backend(plainAlias), look), "/etc/greeting\n/etc/ssh/sshd_config")
	equal(j.T, "what one has that renamed folders", j.in("neighbour", look), "/etc/greeting\n/etc/moved/sshd_config")

	j.sh(j.backend(plainAlias), "echo changed >/etc/greeting; rm /usr/bin/sudo; touch /root/made /made; echo inside >made")
	equal(j.T, "the guest's file", j.guest.do(j.T, "test -x /usr/bin/sudo -a ! -e /made -a ! -e /root/made -a ! -e /workspace; cat /etc/greeting"), "open")
	equal(j.T, "the project's file", testkit.Read(j.T, j.project+"/made"), "inside\n")
	must(j.T, j.hutch("rm", "neighbour"))
}

func joinedMachineKeepsItsNetwork(j *joiner) {
	const greeting = `python3 -Sc 'import socket, sys
for host in "127.0.0.1", "10.0.2.15":
    try: print(socket.create_connection((host, 22), 20).recv(3) == b"SSH")
    except OSError: print(False)'`
	equal(j.T, "reaching its sshd from the guest", j.guest.do(j.T, greeting), "True\nTrue")
	equal(j.T, "reaching it from a sandbox", j.sh(j.backend(plainAlias), greeting), "False\nFalse")
}

// hostCommandLines returns that of every process on this side.
func hostCommandLines() string {
	var all strings.Builder
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		line, _ := os.ReadFile(path) // a process may end meanwhile
		all.WriteString(strings.ReplaceAll(string(line), "\x00", " "))
	}
	return all.String()
}

func joinedSecretIsOnNoCommandLine(j *joiner) {
	const kept, revealed = "made-up-key-kept-0123456789", "made-up-key-revealed-0123456789"
	j.Setenv("KEPT", kept)
	j.Setenv("REVEALED", revealed)
	var got atomic.Value
	server := testkit.ServeTLS(j.T, func(_ http.ResponseWriter, r *http.Request) { got.Store(r.Header.Get("Authorization")) })
	// What ssh is given shows even if it is given only for a moment.
	log := filepath.Join(testkit.TempDir(j.T), "log")
	logging := testkit.Write(j.T, log+".bin/ssh", fmt.Sprintf("#!/bin/sh\necho \"$@\" >>%s\nexec %s \"$@\"\n", log, j.guest.ssh))
	j.Setenv("PATH", filepath.Dir(logging)+":"+os.Getenv("PATH"))

	run := j.linger(`echo "$REVEALED" >revealed; python3 -Sc 'import os, socket, ssl
tls = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
tls.sendall(b"GET / HTTP/1.1\r\nHost: api.test\r\nAuthorization: " + os.environb[b"KEPT"] + b"\r\n\r\n")
tls.recv(1)'`, append(server.Flags("api.test"), j.backend(plainAlias, "admin"), "--secret=KEPT@api.test", "--reveal=REVEALED")...)
	defer run.kill()
	equal(j.T, "what the host got", got.Load(), any(kept))
	equal(j.T, "what the sandbox got", testkit.Read(j.T, j.project+"/revealed"), revealed+"\n")
	for control, lines := range map[string]string{"-l admin": hostCommandLines(), "sudo -n sh": testkit.Read(j.T, log), "__vm stdio": j.guest.commandLines(j.T)} {
		equal(j.T, "finding "+control, strings.Contains(lines, control), true)
		equal(j.T, "finding a secret beside "+control, strings.Contains(lines, kept) || strings.Contains(lines, revealed), false)
	}
	environments := j.guest.do(j.T, `cat /proc/[0-9]*/environ 2>/dev/null | tr '\0' ' '`)
	equal(j.T, "finding the revealed one in an environment there", strings.Contains(environments, revealed), true)
	equal(j.T, "finding the other", strings.Contains(environments, kept), false)
}

// lingering is a `hutch run` whose sandbox stays until something ends it.
type lingering struct {
	*exec.Cmd
	stderr strings.Builder
}

// linger returns once script has run.
func (j *joiner) linger(script string, flags ...string) *lingering {
	j.Helper()
	script += "\nsetsid sh -c 'sleep 3600; :' lingerer <notes >held & echo ready; wait"
	run := &lingering{Cmd: exec.CommandContext(j.Context(), j.program, slices.Concat([]string{"run"}, flags, []string{"--", "sh", "-ec", script})...)}
	run.Stderr = &run.stderr
	stdout, err := run.StdoutPipe()
	testkit.Check(j.T, cmp.Or(err, run.Start()))
	if _, err := fmt.Fscanln(stdout, new(string)); err != nil {
		j.Fatalf("the sandbox did not start: %v: %s", run.Wait(), &run.stderr)
	}
	equal(j.T, "finding the sandbox in the guest", j.guest.leftovers(j.T) != "", true)
	return run
}

func (run *lingering) kill() {
	_ = run.Process.Kill()
	_ = run.Wait()
}

func joinedSandboxLasts(j *joiner) {
	j.create("box", j.backend(plainAlias), "--memory=96m")
	j.in("box", "echo kept >/usr/local/made; echo home >~/made; echo live >made")
	equal(j.T, "the project's file", testkit.Read(j.T, j.project+"/made"), "live\n")
	killedForMemory(j.T, j.hutch(append([]string{"exec", "box", "--"}, hog...)...))

	must(j.T, j.hutch("exec", "box", "-d", "--", "sh", "-c", "echo $$ >/tmp/pid; sleep 3600; :", "lingerer"))
	must(j.T, j.hutch("sleep", "box"))
	equal(j.T, "the state asleep", j.guest.do(j.T, "grep -h frozen /sys/fs/cgroup/hutch-*/cap/cgroup.events"), "frozen 1")
	j.in("box", "until [ -s /tmp/pid ]; do sleep 1; done; kill -0 $(cat /tmp/pid)")

	must(j.T, j.hutch("stop", "box"))
	equal(j.T, "what is there after stop", j.guest.leftovers(j.T), "")
	equal(j.T, "the files after stop", j.in("box", "cat /usr/local/made ~/made"), "kept\nhome")
	j.sh(j.backend(plainAlias), "test ! -e /usr/local/made")

	const kept = "ls " + joinedState + "/kept"
	equal(j.T, "the count of kept folders", len(strings.Fields(j.guest.do(j.T, kept))), 1)
	must(j.T, j.hutch("rm", "box"))
	equal(j.T, "what is kept after rm", j.guest.do(j.T, kept), "")

	// A machine that has gone does not keep a sandbox from being removed.
	j.create("stranded", j.backend(plainAlias))
	must(j.T, j.hutch("stop", "stranded"))
	config := testkit.Read(j.T, j.guest.config)
	testkit.Write(j.T, j.guest.config, "Port "+freePort(j.T)+config)
	r := j.hutch("rm", "stranded")
	testkit.Write(j.T, j.guest.config, config)
	if left := joinedState + "/kept/" + j.guest.do(j.T, kept); r.status != 0 || !strings.Contains(r.stderr, left) {
		j.Errorf("rm should succeed and name %s, but ended with status %d: %s", left, r.status, r.stderr)
	}
	j.guest.do(j.T, "rm -r "+joinedState+"/kept/*")
}

// sshChildren returns the ids of a process's ssh.
func sshChildren(process *os.Process) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", process.Pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			if name, _ := os.ReadFile("/proc/" + child + "/comm"); string(name) == "ssh\n" {
				pid, _ := strconv.Atoi(child)
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

func (j *joiner) sshOf(run *lingering) int {
	j.Helper()
	pids := sshChildren(run.Process)
	if len(pids) != 1 {
		j.Fatalf("want one ssh, but hutch has %v", pids)
	}
	return pids[0]
}

func joinedSandboxEndsWithHutch(j *joiner) {
	// This process is left waiting for the host's files.
	run := j.linger("while :; do echo >busy; done &", j.backend(plainAlias))
	ssh := j.sshOf(run)
	run.kill()
	j.guest.awaitClean(j.T)
	patiently(j.T, "ssh has ended", func() bool {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", ssh))
		return len(line) == 0
	})

	run = j.linger("", j.backend(plainAlias, "admin"))
	testkit.Check(j.T, syscall.Kill(j.sshOf(run), syscall.SIGKILL))
	if _ = run.Wait(); run.ProcessState.ExitCode() != 125 || !strings.Contains(run.stderr.String(), "ended unexpectedly") {
		j.Errorf("without its ssh, hutch ended with %v: %s", run.ProcessState, &run.stderr)
	}
}

// Neither side is told of this break.
func joinedSandboxEndsWithItsConnection(j *joiner) {
	const cut, mend, retries = "ip address del 10.0.2.16/32 dev eth0", "ip address add 10.0.2.16/32 dev eth0", " >/proc/sys/net/ipv4/tcp_retries2"
	j.create("cut-off", j.backend(fragileAlias))
	j.in("cut-off", "echo kept >/made")
	j.guest.do(j.T, cut)
	patiently(j.T, "hutch has given up", func() bool { return strings.Contains(j.hutch("ls").stdout, "stopped") })
	// Its init has not, and must not share its folder with the next.
	const inits = "grep -al '__v[m].stdio' /proc/[0-9]*/cmdline 2>/dev/null || true"
	old, config := j.guest.do(j.T, inits), testkit.Read(j.T, j.guest.config)
	testkit.Write(j.T, j.guest.config, "Port "+j.guest.port+config)
	defer testkit.Write(j.T, j.guest.config, config)
	equal(j.T, "the file after a new start", j.in("cut-off", "cat /made"), "kept")
	if now := strings.Fields(j.guest.do(j.T, inits)); old == "" || len(now) != 1 || now[0] == old {
		j.Errorf("the inits were %q, and are %q", old, now)
	}
	must(j.T, j.hutch("rm", "cut-off"))
	testkit.Write(j.T, j.guest.config, config)

	// By default the kernel tries for a quarter of an hour.
	j.guest.do(j.T, mend)
	defer j.linger("", j.backend(fragileAlias)).kill()
	j.guest.do(j.T, "echo 3"+retries+"; "+cut)
	defer j.guest.do(j.T, "echo 15"+retries+"; "+mend)
	j.guest.awaitClean(j.T)
}

func joinsUnderSystemd(j *joiner) {
	j.guest.do(j.T, "kill -USR1 1")
	patiently(j.T, "systemd answers", func() bool {
		return try(j.T, j.guest.ssh, "root@"+plainAlias, "busctl status org.freedesktop.systemd1").status == 0
	})
	j.create("scoped", j.backend(plainAlias, "admin"), "--memory=96m")
	equal(j.T, "having a scope", j.guest.do(j.T, "systemctl list-units --plain --no-legend 'hutch-*'") != "", true)
	killedForMemory(j.T, j.hutch(append([]string{"exec", "scoped", "--"}, hog...)...))
	must(j.T, j.hutch("rm", "scoped"))
}
