//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

// crowd opens count connections at once. Each must get an answer with a 200. It holds those until room have one, and returns how many had one then.
func crowd(t *testing.T, address, request string, count, room int) int {
	var answered, failed atomic.Int64
	var all sync.WaitGroup
	defer all.Wait()
	leave := make(chan struct{})
	defer close(leave)
	for range count {
		all.Go(func() {
			var line string
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
			if err == nil {
				defer conn.Close()
				_, _ = io.WriteString(conn, request)
				line, err = bufio.NewReaderSize(conn, 64).ReadString('\n')
			}
			if !strings.Contains(line, " 200") && failed.Add(1) == 1 {
				t.Errorf("one of %d got %q: %v", count, line, err)
			}
			answered.Add(1)
			<-leave
		})
	}
	testkit.Eventually(t, "the room is full", func() bool { return answered.Load() >= int64(min(count, room)) })
	if count > room {
		time.Sleep(time.Second) // for one too many to get in
	}
	return int(answered.Load())
}

// greeter answers each connection, and closes it after its client has.
const greeter = `import resource, select, socket
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
server, ready, held = socket.create_server(("127.0.0.1", 8000), backlog=4096), select.epoll(), {}
ready.register(server, select.EPOLLIN)
print("listening", flush=True)
while True:
    for fd, _ in ready.poll():
        if fd in held:
            held.pop(fd).close()
        else:
            c = server.accept()[0]
            held[c.fileno()] = c
            ready.register(c, select.EPOLLRDHUP)
            c.recv(99); c.send(b"it is 200\n")`

func TestConnectionsBeyondALimitWait(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box", "-p", "0:8000")
	u.awaitLog("box", u.must("exec", "box", "-d", "python3", "-c", greeter), "listening")
	visitors := testkit.Rounds(100, 10*1024)
	equal(t, crowd(t, fmt.Sprint("127.0.0.1:", u.stats("box").Ports[0].Host), "hello", visitors, 1024), min(visitors, 1024))

	// Ten times as many would need more ports than one address has.
	callers, address := testkit.Rounds(100, 2*4096), strings.TrimPrefix(u.hutchd().url, "http://")
	equal(t, crowd(t, address, "GET /livez HTTP/1.1\r\nHost: localhost\r\n\r\n", callers, 4096), min(callers, 4096))

	if testkit.Long() {
		slow, err := net.Dial("tcp", address)
		testkit.Check(t, err)
		defer slow.Close()
		testkit.Check(t, slow.SetDeadline(time.Now().Add(100*time.Second)))
		fmt.Fprint(slow, "GET /livez HTTP/1.1\r\nHost: localhost\r\n")
		answer, err := io.ReadAll(slow)
		equal(t, fmt.Sprint(strings.Contains(string(answer), " 200"), err), "false <nil>")
	}
}

func TestTenTimesAsManySandboxesAsSlotsQueue(t *testing.T) {
	if !testkit.Long() {
		t.Skip("set HUTCH_TEST_LONG=1")
	}
	u := newOwner(t)
	u.write("~/.config/hutch/config.toml", "[admission]\nawake = 4\nbuilding = 3\n")
	// Each command prints its start and its end.
	u.outside(`for i in $(seq 40); do
		(hutch create box$i && hutch exec box$i sh -c 'echo +; sleep 0.3; echo -' || echo failed) >> turns 2>> ~/told &
	done; wait`)
	turns, busy := u.read("turns"), 0
	for _, turn := range strings.Fields(turns) {
		if busy += map[string]int{"+": 1, "-": -1}[turn]; busy > 4 || turn == "failed" {
			t.Fatalf("%q\n%s", turns, u.read("~/told"))
		}
	}
	equal(t, strings.Count(turns, "-"), 40)
	contains(t, u.read("~/told"), "at most 3 may be building", "at most 4 may be awake")
	states := u.states()
	equal(t, fmt.Sprint(strings.Count(states, ":running") <= 4, strings.Count(states, ":")), "true 40")
}

func TestTenTimesTheSpeedOfALogKeepsItsEnd(t *testing.T) {
	if !testkit.Long() {
		t.Skip("set HUTCH_TEST_LONG=1")
	}
	u := newOwner(t)
	u.must("create", "box")
	// With the terminal's \r a line has 1 KiB, so it prints at once what may pass in 10 s.
	const lines = 40 << 10
	id := u.must("exec", "box", "-d", "sh", "-c", fmt.Sprint("seq -f %01022.0f ", lines))
	got := u.outside(fmt.Sprintf(`hutch logs box %s -f >/dev/null; hutch logs box %[1]s`, id))
	kept := strings.Fields(got)[1:] // the first may be cut
	if len(kept) < 1022 || len(kept) > 2048 {
		t.Errorf("the log has %d lines", len(kept))
	}
	for i, line := range kept {
		if want := lines - len(kept) + 1 + i; line != fmt.Sprintf("%01022d", want) {
			t.Fatalf("line %d is %s", want, strings.TrimLeft(line, "0"))
		}
	}
}
