package capture

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// inOwnNetwork is false in the process that runs the test again, as root of a new network namespace.
func inOwnNetwork(t *testing.T) bool {
	const inside = "HUTCH_TEST_INSIDE"
	if os.Getenv(inside) == "" {
		again := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		again.Env, again.SysProcAttr = []string{inside + "=1", "PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin"}, &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		if out, err := again.CombinedOutput(); again.ProcessState == nil && os.Getenv("HUTCH_TEST_REQUIRE") == "" {
			t.Skip("missing: user namespaces; `hutch doctor` says how to allow them")
		} else if err != nil {
			t.Errorf("%v\n%s", err, out)
		}
		return false
	}
	return true
}

func TestTranslatedConnectionKeepsItsDestination(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	check(routeAllToLoopback())
	sockets, err := Translate()
	check(err)
	want := netip.AddrPortFrom(Names.Addr().Next(), 8443)
	_, err = net.Dial("tcp", want.String())
	check(err)
	conn, err := sockets.Outbound.AcceptTCP()
	check(err)
	if got, err := sockets.Original(conn); got != want {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	if _, err := net.Dial("tcp", "127.0.0.1:8443"); err == nil {
		t.Error("localhost is caught too")
	}
}
