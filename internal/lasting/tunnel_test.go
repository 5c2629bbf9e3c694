package lasting

import (
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/testkit"
)

func TestInputThatAKeeperNoLongerTakesCostsNoOutput(t *testing.T) {
	s := Sandbox{Host: keeper.Host{Store: &store.Store{Dir: t.TempDir()}}, Name: "box"}
	testkit.Check(t, os.MkdirAll(s.folder().Dir, 0o700))
	keeperDoor, err := s.folder().Listen()
	testkit.Check(t, err)
	defer keeperDoor.Close()
	serverDoor, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	defer serverDoor.Close()
	go func() {
		if conn, err := serverDoor.Accept(); err == nil {
			s.Pass(t.Context(), control.Request{Op: control.OpExec}, control.Over(conn.(*net.TCPConn)))
		}
	}()
	client, err := net.Dial("tcp", serverDoor.Addr().String())
	testkit.Check(t, err)
	defer client.Close()

	socket, err := keeperDoor.AcceptUnix()
	testkit.Check(t, err)
	c := control.Over(socket)
	_, err = c.Request()
	testkit.Check(t, err)
	testkit.Check(t, socket.CloseRead())
	c.Answer(nil, nil)
	// More than the buffers hold, so that the server has met the closed end.
	_, err = client.Write(make([]byte, 32<<20))
	testkit.Check(t, err)
	testkit.Check(t, c.SendBytes(link.TypeStdout, []byte("last words")))
	c.Close()

	if got, err := io.ReadAll(client); err != nil || !strings.HasSuffix(string(got), "last words") {
		t.Errorf("the client got %q, %v", got, err)
	}
}
