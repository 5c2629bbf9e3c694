//go:build slow && linux

package slow

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

// The ssh aliases of the guest.
const (
	plainAlias    = "guest.test"
	busyboxAlias  = "busybox.test"  // gives only busybox's shell and tools
	fragileAlias  = "fragile.test"  // is at an address that the guest can drop
	changedAlias  = "changed.test"  // is known by another key
	strangerAlias = "stranger.test" // is not known
)

const joinedState = "/var/lib/hutch-vm"

// sshGuest is a guest that runs sshd, and can reach nothing. Ports of loopback lead to it.
type sshGuest struct {
	// ssh is the real one with a config of its own, since it finds the user's without $HOME.
	ssh, config, port string
}

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return port
}

func bootSSHGuest(t *testing.T) *sshGuest {
	dir, ssh := testkit.TempDir(t), testkit.Require(t, "ssh", "run .ci/slow")
	public := map[string]string{}
	for _, name := range []string{"host", "user", "other"} {
		must(t, try(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, name)))
		public[name] = testkit.Read(t, filepath.Join(dir, name+".pub"))
	}
	testkit.Write(t, dir+"/known", "guest "+public["host"]+"changed "+public["other"])
	g, busyboxPort, fragilePort := &sshGuest{port: freePort(t)}, freePort(t), freePort(t)
	// The methods are those that an emulator is quickest at. The user has turned the check of host keys off.
	g.config = testkit.Write(t, dir+"/config", fmt.Sprintf(`
Host %s
	Port %s
Host %s
	Port %s
Host %s
	HostKeyAlias changed
Host %s
	HostKeyAlias stranger
Host *.test
	Port %s
Host *
	HostName 127.0.0.1
	HostKeyAlias guest
	UserKnownHostsFile %s/known
	GlobalKnownHostsFile /dev/null
	StrictHostKeyChecking no
	IdentityFile %[8]s/user
	IdentityAgent none
	IdentitiesOnly yes
	KexAlgorithms curve25519-sha256
	Ciphers chacha20-poly1305@openssh.com
`, busyboxAlias, busyboxPort, fragileAlias, fragilePort, changedAlias, strangerAlias, g.port, dir))
	g.ssh = testkit.Write(t, dir+"/bin/ssh", fmt.Sprintf("#!/bin/sh\nexec %s -F %s \"$@\"\n", ssh, g.config))

	ctx, cancel := context.WithCancel(context.Background())
	command := guestCommand(ctx, t, dir, map[string]string{
		"boot": testkit.Read(t, "testdata/boot-sshd"), "busybox": testkit.Read(t, "/bin/busybox"),
		"host-key": testkit.Read(t, dir+"/host"), "authorized-keys": public["user"],
	}, "-device", "virtio-net-device,netdev=net", "-netdev", fmt.Sprintf(
		"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:%s-:22,hostfwd=tcp:127.0.0.1:%s-:23,hostfwd=tcp:127.0.0.1:%s-10.0.2.16:22", g.port, busyboxPort, fragilePort))
	ended := make(chan error, 1)
	go func() { ended <- runGuest(command) }()
	t.Cleanup(func() {
		cancel()
		if err := <-ended; t.Failed() {
			console, _ := os.ReadFile(dir + "/console")
			lines := slices.DeleteFunc(strings.Split(string(console), "\n"), func(line string) bool { return strings.Contains(line, " 10.0.2.2 port ") })
			t.Logf("%v\nthe guest's console:\n%s", err, strings.Join(lines, "\n"))
		}
	})
	patiently(t, "the guest's sshd answers", func() bool {
		return len(ended) > 0 || try(t, g.ssh, "-o", "ConnectTimeout=3", "root@"+plainAlias, "true").status == 0
	})
	g.do(t, "true")
	return g
}

// patiently is testkit.Eventually for an emulated guest.
func patiently(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(300 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

// do requires a script to succeed in the guest, as root and outside any sandbox.
func (g *sshGuest) do(t *testing.T, script string) string {
	t.Helper()
	return must(t, try(t, g.ssh, "root@"+plainAlias, "set -e; "+script))
}

// commandLines returns that of every process in the guest.
func (g *sshGuest) commandLines(t *testing.T) string {
	t.Helper()
	return g.do(t, `cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' ' '`)
}

// leftovers lists what a sandbox has in the guest while it runs. The brackets keep grep from finding itself.
func (g *sshGuest) leftovers(t *testing.T) string {
	t.Helper()
	return g.do(t, `grep -alE '__v[m]|lingere[r]' /proc/[0-9]*/cmdline 2>/dev/null || true
		grep -E ' (overlay|fuse) ' /proc/1/mounts || true
		find /sys/fs/cgroup `+joinedState+`/runs -mindepth 1 -maxdepth 2 '(' -name 'hutch-*' -o -path '*/runs/*' ')' 2>/dev/null || true`)
}

func (g *sshGuest) awaitClean(t *testing.T) {
	t.Helper()
	var left string
	defer func() {
		if left != "" {
			t.Log("left in the guest:\n" + left)
		}
	}()
	patiently(t, "nothing is left in the guest", func() bool {
		left = g.leftovers(t)
		return left == ""
	})
}

// joiner is a made-up user, who has one project and the guest's ssh.
type joiner struct {
	*testing.T
	guest            *sshGuest
	program, project string
}

func (g *sshGuest) joiner(t *testing.T) *joiner {
	home := testkit.TempDir(t)
	j := &joiner{T: t, guest: g, program: testkit.Hutch(t), project: filepath.Dir(testkit.Write(t, home+"/project/notes", "mine"))}
	t.Setenv("HOME", home)
	t.Setenv("HUTCH_HOME", home+"/state")
	t.Setenv("PATH", filepath.Dir(g.ssh)+":/usr/bin:/bin")
	return j
}

// backend is the flag for an alias, and for what follows the path.
func (j *joiner) backend(alias string, rest ...string) string {
	return "--backend=" + strings.Join(append([]string{"firecracker", alias, j.project}, rest...), ":")
}

func (j *joiner) hutch(args ...string) result {
	j.Helper()
	return try(j.T, j.program, args...)
}

// sh requires a script to succeed in a new sandbox.
func (j *joiner) sh(backend, script string) string {
	j.Helper()
	return must(j.T, j.hutch("run", backend, "--", "sh", "-ec", script))
}

// in requires a script to succeed in a lasting sandbox.
func (j *joiner) in(name, script string) string {
	j.Helper()
	return must(j.T, j.hutch("exec", name, "--", "sh", "-ec", script))
}

// create makes a lasting sandbox, until the test ends.
func (j *joiner) create(name string, flags ...string) {
	j.Helper()
	j.Cleanup(func() { j.hutch("rm", "--force", name) })
	must(j.T, j.hutch(append([]string{"create", name}, flags...)...))
}

// refused requires a sandbox not to start, and hutch to say each of these.
func (j *joiner) refused(backend string, words ...string) {
	j.Helper()
	r := j.hutch("run", backend, "--", "touch", "ran")
	if _, err := os.Stat(j.project + "/ran"); r.status != 125 || err == nil {
		j.Fatalf("%s\nshould be refused, but ended with status %d: %s", r.command, r.status, r.stderr)
	}
	for _, word := range words {
		if !strings.Contains(r.stderr, word) {
			j.Errorf("%q lacks %q", r.stderr, word)
		}
	}
}
