package child

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	if len(os.Args) < 2 || !strings.HasPrefix(os.Args[1], "__") {
		os.Exit(m.Run())
	}
	switch os.Args[1] {
	case "__echo":
		if transport, err := Attach(os.Args[2:]); err == nil {
			_, _ = io.Copy(transport.Stream, transport.Stream)
		}
	case "__keep":
		if conn, err := FirstClient(); err == nil {
			_, _ = io.Copy(conn, conn)
		}
	default:
		fmt.Fprintln(os.Stderr, "hutch: no such entry\nmore")
	}
}

func self(t *testing.T) string {
	program, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return program
}

func checkEcho(t *testing.T, stream io.ReadWriter) {
	const want = "\x00\r\n\x1a"
	got := make([]byte, len(want))
	_, _ = io.WriteString(stream, want)
	if _, err := io.ReadFull(stream, got); err != nil || string(got) != want {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestStartAndClose(t *testing.T) {
	p, err := Start(self(t), "__echo", &syscall.SysProcAttr{})
	if err != nil {
		t.Fatal(err)
	}
	checkEcho(t, p.Transport().Stream)
	time.AfterFunc(50*time.Millisecond, func() { p.Close() })
	if _, err := p.Transport().Stream.Read(make([]byte, 1)); err == nil {
		t.Error("a read outlived Close")
	}
}

func TestLastWords(t *testing.T) {
	p, err := Start(self(t), "__other", &syscall.SysProcAttr{})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	_, _ = io.Copy(io.Discard, p.Transport().Stream)
	if got := p.LastWords(); got != "no such entry" {
		t.Errorf("got %q", got)
	}
}

func TestDetached(t *testing.T) {
	const noSuchFamily = syscall.Errno(10047) // WSAEAFNOSUPPORT
	conn, err := Detached{Program: self(t), Args: []string{"__keep"}}.Start()
	if errors.Is(err, noSuchFamily) {
		t.Skip("Wine has no unix sockets")
	}
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	checkEcho(t, conn)
}
