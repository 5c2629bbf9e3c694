package console

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/link"
)

type sizes chan link.WindowSize

func (sizes) Signal(link.Signal)            {}
func (s sizes) Resize(size link.WindowSize) { s <- size }

func TestRawModeIsUndone(t *testing.T) {
	if len(flag.Args()) == 0 {
		// Again, in a console that is not the user's.
		again := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "inside")
		again.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW}
		if out, err := again.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	in, inErr := os.OpenFile("CONIN$", os.O_RDWR, 0)
	out, outErr := os.OpenFile("CONOUT$", os.O_RDWR, 0)
	if err := errors.Join(inErr, outErr); err != nil {
		t.Fatal(err)
	}
	now := func() (m modes) {
		_, _ = windows.GetConsoleMode(handle(in), &m.in), windows.GetConsoleMode(handle(out), &m.out)
		return m
	}
	before, job, c := now(), make(sizes, 8), Open(in, out, out, func(error) {})
	if c.Attach(job); !c.Interactive() || !IsRaw(out) || now().in&cooked != 0 || <-job != c.Terminal().WindowSize {
		t.Errorf("while attached: %+v", now())
	}
	if c.Close(); now() != before {
		t.Errorf("got %+v; want %+v", now(), before)
	}
}
