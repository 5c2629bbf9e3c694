package capture

import (
	"net"
	"slices"
	"testing"
)

func TestBothWaysFindAListener(t *testing.T) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	port := listener.Addr().(*net.TCPAddr).AddrPort().Port()
	for _, listens := range []bool{true, false} {
		if slices.Contains(Listening(), port) != listens || slices.Contains(listeningIn("/proc/self/net/tcp"), port) != listens {
			t.Errorf("port %d: want %v", port, listens)
		}
		listener.Close()
	}
}
