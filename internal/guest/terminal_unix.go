//go:build unix

package guest

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
)

func setModes(fd int, t link.Terminal) error {
	modes, err := unix.IoctlGetTermios(fd, getTermios)
	if err != nil {
		return err
	}
	modes.Iflag |= unix.IUTF8
	if t.Cooked {
		modes.Lflag &^= unix.ECHO
		modes.Oflag &^= unix.OPOST
	}
	return unix.IoctlSetTermios(fd, setTermios, modes)
}

func resize(master *os.File, size link.WindowSize) error {
	return withFD(master, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
}

// adoptTerminal makes peer the controlling terminal of the guest's own session.
func adoptTerminal(peer *os.File) error {
	return unix.IoctlSetInt(int(peer.Fd()), unix.TIOCSCTTY, 0)
}

// withFD lends a descriptor without the switch to blocking mode that File.Fd makes.
func withFD(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}
