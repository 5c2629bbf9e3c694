package child

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/windows"
)

// firstClientVariable names the socket at which the caller waits. Windows has no socketpair.
const firstClientVariable = "HUTCH_FIRST_CLIENT"

// Start returns the caller's end of the connection.
func (d Detached) Start() (*net.UnixConn, error) {
	if d.OwnMounts {
		return nil, fmt.Errorf("a mount namespace on Windows: %w", errors.ErrUnsupported)
	}
	// Only the user can enter the user's temporary folder.
	at := &net.UnixAddr{Net: "unix", Name: filepath.Join(os.TempDir(), "hutch-"+rand.Text()[:16])}
	listener, err := net.ListenUnix("unix", at)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	start := func(flags uint32) (*exec.Cmd, error) {
		// A console without a window, or each program that it runs would open one.
		command := d.command(os.Getenv("SystemRoot"), &syscall.SysProcAttr{CreationFlags: flags | windows.CREATE_NO_WINDOW})
		command.Env = append(command.Env, firstClientVariable+"="+at.Name)
		return command, command.Start()
	}
	// The caller's job, as that of an ssh session, may end all that it holds. It may also forbid leaving.
	command, err := start(windows.CREATE_BREAKAWAY_FROM_JOB)
	if errors.Is(err, windows.ERROR_ACCESS_DENIED) {
		command, err = start(0)
	}
	if err != nil {
		return nil, err
	}
	go func() {
		_ = command.Wait()
		// It may have connected, answered and gone.
		_ = listener.SetDeadline(time.Now().Add(time.Second))
	}()
	conn, err := listener.AcceptUnix()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = ErrEnded
	}
	return conn, err
}

// FirstClient is a Detached's own end of the connection.
func FirstClient() (*net.UnixConn, error) {
	name := os.Getenv(firstClientVariable)
	_ = os.Unsetenv(firstClientVariable)
	return net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: name})
}
