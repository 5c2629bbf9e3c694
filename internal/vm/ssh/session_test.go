//go:build linux

package ssh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/vm"
)

func TestMain(m *testing.M) { os.Exit(testkit.Main(m)) }

// client is a made-up user's ssh, whose config turns the check of host keys off.
type client struct {
	*testing.T
	dir  string
	host vm.Host
	to   target
}

// newClient has serve answer at the client's target.
func newClient(t *testing.T, serve func(dir string, conn net.Conn)) *client {
	program, dir := testkit.Require(t, "ssh", "install openssh-client"), testkit.TempDir(t)
	for _, name := range []string{"host", "user", "other"} {
		testkit.Check(t, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", dir+"/"+name).Run())
	}
	testkit.Write(t, dir+"/config", fmt.Sprintf("HostName 127.0.0.1\nHostKeyAlias vm.test\nStrictHostKeyChecking no\nNoHostAuthenticationForLocalhost yes\nLogLevel QUIET\n"+
		"UserKnownHostsFile %s/known\nGlobalKnownHostsFile /dev/null\nIdentityFile %[1]s/user\nIdentityAgent none\nIdentitiesOnly yes\nKexAlgorithms curve25519-sha256\n", dir))
	ssh := testkit.Write(t, dir+"/ssh", fmt.Sprintf("#!/bin/sh\nexec %s -F %s/config \"$@\"\n", program, dir))
	me, err := user.Current()
	testkit.Check(t, err)
	_, port, _ := net.SplitHostPort(testkit.Serve(t, "tcp", "127.0.0.1:0", func(conn net.Conn) { serve(dir, conn) }))
	c := &client{t, dir, vm.Host{Find: func(string) string { return ssh }, Search: func() []string { return []string{"/trusted"} }, Cache: dir + "/cache"}, target{"vm.test", me.Username, port}}
	c.knows("host")
	return c
}

// withSSHD has a real sshd for each connection.
func withSSHD(t *testing.T) *client {
	const sshd = "/usr/sbin/sshd"
	if _, err := os.Stat(sshd); err != nil {
		testkit.Missing(t, "sshd; install openssh-server, or run .ci/install")
	}
	if _, err := os.Stat("/run/sshd"); err != nil && os.Geteuid() == 0 {
		testkit.Missing(t, "/run/sshd; make it, or run .ci/install")
	}
	c := newClient(t, func(dir string, conn net.Conn) {
		socket, _ := conn.(*net.TCPConn).File()
		defer socket.Close()
		server := exec.Command(sshd, "-i", "-f", dir+"/sshd", "-E", dir+"/log")
		server.Stdin, server.Stdout = socket, socket
		_ = server.Run()
	})
	testkit.Write(t, c.dir+"/sshd", fmt.Sprintf("HostKey %s/host\nAuthorizedKeysFile %[1]s/user.pub\nStrictModes no\nUsePAM no\nPermitUserRC no\nSetEnv HOME=%[1]s\n", c.dir))
	return c
}

func (c *client) knows(key string) {
	testkit.Write(c.T, c.dir+"/known", "vm.test "+testkit.Read(c.T, c.dir+"/"+key+".pub"))
}

// hear runs a command in the place of the script, which must say "hello".
func (c *client) hear(ctx context.Context, command string) error {
	s, err := dial(ctx, c.host, c.to, command)
	testkit.Check(c.T, err)
	defer s.Close()
	return s.settle(ctx, s.expect("hello"))
}

func (c *client) says(err error, words ...string) {
	c.Helper()
	for _, word := range words {
		if text := fmt.Sprint(err, hint.Of(err)); !strings.Contains(text, word) {
			c.Errorf("%q lacks %q", text, word)
		}
	}
}

const hello = "echo " + mark + "hello"

func TestOnlyAKnownHostKeyIsAccepted(t *testing.T) {
	c := withSSHD(t)
	ran := c.dir + "/ran"
	command := "touch " + ran + "; " + hello

	c.knows("other")
	c.says(c.hear(t.Context(), command), "join vm.test: its host key has changed", "ssh-keygen -R")
	testkit.Write(t, c.dir+"/known", "")
	c.says(c.hear(t.Context(), command), "its host key is not known", "ssh -p "+c.to.port+" "+c.to.user+"@vm.test")
	if _, err := os.Stat(ran); err == nil || testkit.Read(t, c.dir+"/known") != "" {
		t.Error("the command ran, or the key was learnt")
	}

	c.knows("host")
	testkit.Check(t, c.hear(t.Context(), command))
	testkit.Read(t, ran)
}

func TestALoginThatNeedsAPasswordIsRefused(t *testing.T) {
	c := withSSHD(t)
	testkit.Check(t, c.hear(t.Context(), hello))
	testkit.Check(t, os.Rename(c.dir+"/other.pub", c.dir+"/user.pub"))
	testkit.Check(t, os.Remove(c.dir+"/user"))
	c.says(c.hear(t.Context(), hello), "refused the login", "ssh-add")
}

func TestWhatTheMachineSaysIsBoundedAndPrintable(t *testing.T) {
	c := withSSHD(t)
	testkit.Check(t, c.hear(t.Context(), "echo welcome; printf unfinished; "+hello))
	for command, words := range map[string]string{
		"yes":                               "does not answer as",
		"cat /dev/zero":                     "does not answer as",
		"echo " + mark + "other":            "does not answer as",
		"echo why >&2; exit 3":              "status 3: why",
		`printf '` + mark + `arch \033x\n'`: "it is x, which",
	} {
		c.says(c.hear(t.Context(), command), words)
	}
}

func TestASilentMachineIsGivenUpWithTheContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	hungUp := make(chan struct{})
	c := newClient(t, func(_ string, conn net.Conn) {
		cancel()
		_, _ = io.Copy(io.Discard, conn)
		close(hungUp)
	})
	if err := c.hear(ctx, hello); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	<-hungUp
}

func TestAProxyCommandIsFoundOnlyInTrustedPlaces(t *testing.T) {
	c := newClient(t, func(string, net.Conn) {})
	t.Setenv("SHELL", "/bin/sh")
	testkit.Write(t, c.dir+"/config", `ProxyCommand /bin/sh -c 'echo "$PATH in $(pwd)" >&2'`+"\n"+testkit.Read(t, c.dir+"/config"))
	c.says(c.hear(t.Context(), hello), "ssh failed", "/trusted in /;")
}

func TestForgetTriesEachNotedMachineOnce(t *testing.T) {
	var connections atomic.Int32
	c := newClient(t, func(string, net.Conn) { connections.Add(1) })
	testkit.Check(t, errors.Join(note(c.host, "key", c.to), note(c.host, "key-service", c.to), Forget(t.Context(), c.host, "other")))
	c.says(Forget(t.Context(), c.host, "key"), "remove "+stateDir+"/kept/key*", "ssh failed")
	testkit.Check(t, Forget(t.Context(), c.host, "key"))
	if connections.Load() != 1 {
		t.Errorf("it connected %d times", connections.Load())
	}
	c.says(Forget(t.Context(), c.host, "../key"), "cannot name a folder")
}

func TestCheckNeedsSSH(t *testing.T) {
	if fitness, err := (Monitor{}).Check(t.Context(), vm.Host{Find: func(name string) string { return "/bin/" + name }}); err != nil || !fitness.Borrowed {
		t.Errorf("with ssh: %+v, %v", fitness, err)
	}
	if _, err := (Monitor{}).Check(t.Context(), vm.Host{Find: func(string) string { return "" }}); len(hint.Of(err)) == 0 {
		t.Errorf("without ssh: %v", err)
	}
}
