package capture

import (
	"errors"
	"net"
	"os/exec"
	"syscall"
	"testing"
)

func TestCutOffLeavesOnlyLoopback(t *testing.T) {
	if _, err := exec.LookPath("ip"); err != nil {
		t.Skip("missing: ip; install iproute2")
	}
	if !inOwnNetwork(t) {
		return
	}
	const script = "ip link add way type veth peer name out && ip address add 192.0.2.1/24 dev way && for name in lo way out; do ip link set $name up; done"
	if out, err := exec.Command("sh", "-c", script).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	// A datagram socket finds its route as it connects, and sends nothing.
	route := func(to string) error {
		_, err := net.Dial("udp", to+":9")
		return err
	}
	if err := errors.Join(route("192.0.2.2"), CutOff(), route("127.0.0.1")); err != nil {
		t.Fatal(err)
	}
	if err := route("192.0.2.2"); !errors.Is(err, syscall.ENETUNREACH) {
		t.Errorf("the way out gave %v", err)
	}
}
