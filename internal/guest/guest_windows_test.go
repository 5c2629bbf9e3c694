package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/link"
)

var underWine = windows.NewLazySystemDLL("ntdll.dll").NewProc("wine_get_version").Find() == nil

// Wine 8 lacks ResizePseudoConsole.
func canResize() bool { return !underWine }

// Wine 8 attaches a process to its pseudoconsole, but leaves its standard handles null.
func init() {
	if out, _ := windows.GetStdHandle(windows.STD_OUTPUT_HANDLE); underWine && out == 0 {
		os.Stdin, _ = os.OpenFile("CONIN$", os.O_RDWR, 0)
		os.Stdout, _ = os.OpenFile("CONOUT$", os.O_RDWR, 0)
	}
}

func TestBatchFile(t *testing.T) {
	dir := tempDir(t)
	check(t, os.WriteFile(filepath.Join(dir, "tool"), []byte("#!/bin/sh\n"), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "tool.cmd"), []byte(`@"`+self(t)+"\" act args %*\r\n"), 0o600))
	args := []string{"--plain", "two words", "", "a&b", `c:\d e\`}
	request := link.Exec{Args: link.Bytes(append([]string{"tool"}, args...)), Env: link.Bytes([]string{"Path=" + dir}), Dir: []byte(os.TempDir())}
	if c := start(t, serve(t, Options{}), request).end(); c.got[link.TypeStdout] != fmt.Sprintf("%q", args) {
		t.Errorf("got %v", c.got)
	}
}

func TestBatchLine(t *testing.T) {
	line, err := batchLine(`C:\x.cmd`, []string{`a"&b`, `\"`, "%A%"})
	if want := `/c ""C:\x.cmd" "a""&b" "\\""" "%%cd:~,%A%%cd:~,%""`; err != nil || !strings.HasSuffix(line, want) {
		t.Errorf("got %s, %v; want %s", line, err, want)
	}
	if _, err := batchLine(`C:\x.cmd`, []string{"a\nb"}); err == nil {
		t.Error("a line break was taken")
	}
}

func TestNoFailureBecomesASuccess(t *testing.T) {
	for code, want := range map[uint32]int{0: 0, 3: 3, 256: 255, 0xffffffff: 255, 0xc000013a: 130} {
		if got := exitOf(code).Status; got != want {
			t.Errorf("%#x: got %d; want %d", code, got, want)
		}
	}
}
