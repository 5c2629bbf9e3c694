package guest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/term"

	"github.com/hutch/hutch/internal/archive"
	"github.com/hutch/hutch/internal/link"
)

// patience only turns a hang into a failure.
const patience = 40 * time.Second

// The test program is also the command, so that the tests need nothing of the system's.
func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "act" {
		act(os.Args[2], os.Args[3:])
		os.Exit(0)
	}
	os.Exit(m.Run())
}

func act(part string, args []string) {
	switch part {
	case "args":
		fmt.Printf("%q", args)
	case "env":
		fmt.Print(os.Getenv(args[0]))
	case "cat":
		_, _ = io.Copy(os.Stdout, os.Stdin)
		fmt.Fprint(os.Stderr, "done")
		os.Exit(7)
	case "size":
		for lines := bufio.NewScanner(os.Stdin); ; {
			cols, rows, _ := term.GetSize(int(os.Stdout.Fd()))
			if fmt.Printf("%dx%d\n", cols, rows); !lines.Scan() || lines.Text() == "q" {
				fmt.Println("bye")
				return
			}
		}
	case "leave":
		command := exec.Command(os.Args[0], "act", "listen", args[0])
		command.Stdout = os.Stdout
		_ = command.Start()
		fmt.Print("left")
	case "listen":
		listener, _ := net.Listen("tcp", "127.0.0.1:0")
		defer listener.Close()
		_ = os.WriteFile(args[0], []byte(listener.Addr().String()), 0o600)
		time.Sleep(2 * patience)
	case "wait":
		fmt.Println("ready")
		time.Sleep(2 * patience)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never: %s", what)
		}
	}
}

// serve runs a guest in this process, and returns the keeper's end.
func serve(t *testing.T, options Options) *link.Link {
	outside, inside := net.Pipe()
	served := make(chan error, 1)
	go func() { served <- Serve(link.Transport{Stream: inside}, options) }()
	keeper, err := link.Keeper(link.Transport{Stream: outside})
	check(t, err)
	watchdog := time.AfterFunc(patience, func() { keeper.Close() })
	t.Cleanup(func() {
		watchdog.Stop()
		keeper.Close()
		check(t, <-served)
	})
	return keeper
}

func self(t *testing.T) string {
	program, err := os.Executable()
	check(t, err)
	return program
}

func acting(t *testing.T, args ...string) link.Exec {
	return link.Exec{Args: link.Bytes(slices.Concat([]string{self(t), "act"}, args)), Dir: []byte(os.TempDir())}
}

// command gathers what a command sends.
type command struct {
	*link.Channel
	t    *testing.T
	got  map[link.Type]string
	exit *link.Exit
}

func start(t *testing.T, keeper *link.Link, request link.Exec) *command {
	channel, err := keeper.Open(link.TypeExec, request)
	check(t, err)
	return &command{Channel: channel, t: t, got: map[link.Type]string{}}
}

func (c *command) next() {
	c.t.Helper()
	frame, err := c.Receive()
	if c.got[frame.Type] += string(frame.Payload); err != nil {
		c.t.Fatalf("%v, after %.300s", err, fmt.Sprint(c.got))
	}
	if frame.Type == link.TypeExit {
		check(c.t, frame.Decode(&c.exit))
	}
}

func (c *command) await(kind link.Type, text string) {
	c.t.Helper()
	for !strings.Contains(c.got[kind], text) {
		c.next()
	}
}

func (c *command) end() *command {
	c.t.Helper()
	for c.exit == nil {
		c.next()
	}
	return c
}

func TestPipes(t *testing.T) {
	keeper, input := serve(t, Options{}), strings.Repeat("\x00\xff\r\n\x1a", 40_000)
	for _, merged := range []bool{false, true} {
		request, stdout, stderr := acting(t, "cat"), input, "done"
		if request.MergeStderr = merged; merged {
			stdout, stderr = stdout+stderr, ""
		}
		c := start(t, keeper, request)
		check(t, errors.Join(c.SendBytes(link.TypeInput, []byte(input)), c.SendBytes(link.TypeInput, nil)))
		if c.end(); c.exit.Status != 7 || c.got[link.TypeStdout] != stdout || c.got[link.TypeStderr] != stderr {
			t.Errorf("merged %v: %+v, %d bytes and %q", merged, c.exit, len(c.got[link.TypeStdout]), c.got[link.TypeStderr])
		}
	}
}

func TestArgumentsArriveWhole(t *testing.T) {
	args := []string{"", "a b", `"`, `a\"b`, `c:\d e\`, "%PATH%", "$HOME", "é世", "x\ny", "&|<>^"}
	request := acting(t, append([]string{"args"}, args...)...)
	request.Args[0], request.Env = []byte(strings.TrimSuffix(filepath.Base(self(t)), ".exe")), link.Bytes([]string{"PATH=" + filepath.Dir(self(t))})
	if c := start(t, serve(t, Options{}), request).end(); c.got[link.TypeStdout] != fmt.Sprintf("%q", args) {
		t.Errorf("got %s, %+v", c.got[link.TypeStdout], c.exit)
	}
}

func TestMissingProgram(t *testing.T) {
	keeper := serve(t, Options{})
	for _, name := range []string{"no-such-program", "./no-such-program"} {
		request := acting(t)
		request.Args[0] = []byte(name)
		if exit := start(t, keeper, request).end().exit; exit.Status != statusNotFound || !strings.HasPrefix(exit.Failure, name) {
			t.Errorf("%s: %+v", name, exit)
		}
	}
}

func TestMark(t *testing.T) {
	if runtime.GOOS == "linux" {
		t.Skip("it is a resource limit there")
	}
	request := acting(t, "env", link.MarkVariable)
	request.Mark = 12
	if got := start(t, serve(t, Options{}), request).end().got[link.TypeStdout]; got != "12" {
		t.Errorf("got %q", got)
	}
}

func onTerminal(request link.Exec) link.Exec {
	request.Detached, request.Terminal = true, &link.Terminal{WindowSize: link.WindowSize{Rows: 30, Cols: 100}, Streams: [3]bool{true, true, true}}
	return request
}

func TestTerminal(t *testing.T) {
	c := start(t, serve(t, Options{}), onTerminal(acting(t, "size")))
	c.await(link.TypeTerminal, "100x30")
	if canResize() {
		check(t, errors.Join(c.Send(link.TypeResize, link.WindowSize{Rows: 40, Cols: 120}), c.SendBytes(link.TypeInput, []byte("\r"))))
		c.await(link.TypeTerminal, "120x40")
	}
	check(t, c.SendBytes(link.TypeInput, []byte("q\r")))
	if c.end(); c.exit.Status != 0 || !strings.Contains(c.got[link.TypeTerminal], "bye") {
		t.Errorf("%+v, %q", c.exit, c.got[link.TypeTerminal])
	}
}

func TestTerminalInAPipeline(t *testing.T) {
	request := onTerminal(acting(t, "cat"))
	request.Terminal.Streams, request.Terminal.Cooked = [3]bool{2: true}, true
	c := start(t, serve(t, Options{}), request)
	check(t, errors.Join(c.SendBytes(link.TypeInput, []byte("in")), c.SendBytes(link.TypeInput, nil)))
	if c.end(); c.got[link.TypeStdout] != "in" || c.got[link.TypeTerminal] != "done" {
		t.Errorf("got %v", c.got)
	}
}

func TestSignals(t *testing.T) {
	keeper := serve(t, Options{})
	c := start(t, keeper, acting(t, "wait"))
	c.await(link.TypeStdout, "ready")
	check(t, c.Send(link.TypeSignal, link.Signal{Number: int(syscall.SIGTERM)}))
	if exit := c.end().exit; exit.Status != 143 || !exit.Signaled {
		t.Errorf("after SIGTERM: %+v", exit)
	}
	c = start(t, keeper, onTerminal(acting(t, "wait")))
	c.await(link.TypeTerminal, "ready")
	check(t, c.Send(link.TypeSignal, link.Signal{Number: int(syscall.SIGINT), Group: true}))
	c.end()
}

func TestBackgroundProcessesEnd(t *testing.T) {
	for _, how := range []string{"at shutdown", "when the link breaks"} {
		t.Run(how, func(t *testing.T) {
			var swept atomic.Bool
			note := filepath.Join(tempDir(t), "address")
			keeper, request := serve(t, Options{KillAll: func() { swept.Store(true) }}), acting(t, "leave", note)
			request.Mark = 1
			if got := start(t, keeper, request).end().got[link.TypeStdout]; got != "left" {
				t.Fatalf("got %q", got)
			}
			var address []byte
			eventually(t, "it has a port", func() bool { address, _ = os.ReadFile(note); return len(address) > 0 })
			listens := func() bool {
				conn, err := net.Dial("tcp", string(address))
				return err == nil && conn.Close() == nil
			}
			if !listens() {
				t.Fatal("it ended with its parent")
			}
			if how == "at shutdown" {
				channel, err := keeper.Open(link.TypeShutdown, nil)
				check(t, err)
				check(t, channel.AwaitReply())
			} else {
				keeper.Close()
			}
			eventually(t, "it ends", func() bool { return swept.Load() && !listens() })
		})
	}
}

func TestCopyInAndOut(t *testing.T) {
	keeper, dir := serve(t, Options{}), tempDir(t)
	check(t, os.WriteFile(filepath.Join(dir, "a"), []byte("text"), 0o600))
	in, err := keeper.Open(link.TypeUnpack, link.Unpack{To: filepath.Join(dir, "b"), Name: "a"})
	check(t, err)
	check(t, errors.Join(archive.Pack(in.Writer(link.TypeInput), filepath.Join(dir, "a")), in.Reply(nil), in.AwaitReply(), in.Close()))
	out, err := keeper.Open(link.TypePack, link.Pack{Path: filepath.Join(dir, "b")})
	check(t, err)
	check(t, archive.Unpack(out.Reader(), archive.Target{To: filepath.Join(dir, "c"), Name: "b"}))
	if text, err := os.ReadFile(filepath.Join(dir, "c")); string(text) != "text" {
		t.Errorf("got %q, %v", text, err)
	}
}

func TestBrowse(t *testing.T) {
	dir := tempDir(t)
	keeper := serve(t, Options{Dir: dir})
	setup, err := keeper.Open(link.TypeSetup, link.Setup{Version: link.Version, Browse: true})
	check(t, err)
	check(t, setup.AwaitReply())
	channel, err := keeper.Open(link.TypeWatch, time.Second)
	check(t, err)
	urls, err := os.OpenFile(filepath.Join(dir, link.BrowseFIFO), os.O_WRONLY|os.O_APPEND, 0)
	check(t, err)
	_, err = urls.WriteString("https://a.test/\n")
	check(t, errors.Join(err, urls.Close()))
	(&command{Channel: channel, t: t, got: map[link.Type]string{}}).await(link.TypeBrowse, "https://a.test/")
}

// tempDir removes its files one by one, since Wine 8 lacks the call that os.RemoveAll makes.
func tempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "hutch guest ") //nolint:usetesting // see above
	check(t, err)
	t.Cleanup(func() {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
		_ = os.Remove(dir)
	})
	return dir
}
