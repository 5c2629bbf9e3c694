package guest

import (
	"cmp"
	"fmt"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
)

const getTermios, setTermios = unix.TIOCGETA, unix.TIOCSETA

// canReleaseTerminal is false since macOS lets no session leader give its terminal up. So the guest
// adopts none for a lasting sandbox's command, and Ctrl-Z there stops only the jobs of a shell.
const canReleaseTerminal = false

func releaseTerminal(*os.File) {}

// openTerminal returns a pty's master, which takes deadlines, and its peer.
func openTerminal(t link.Terminal, _ <-chan *os.File) (master, peer *os.File, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	// Not os.OpenFile: the master cannot be made non-blocking until its peer is open.
	fd, err := unix.Open("/dev/ptmx", flags, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("open a terminal: %w", err)
	}
	name, err := unlockPeer(fd)
	peerFD := -1
	if err == nil {
		peerFD, err = unix.Open(name, flags, 0)
	}
	if err == nil {
		peer = os.NewFile(uintptr(peerFD), "pty")
		err = cmp.Or(setModes(peerFD, t), unix.SetNonblock(fd, true))
	}
	if master = os.NewFile(uintptr(fd), "/dev/ptmx"); err == nil {
		err = cmp.Or(resize(master, t.WindowSize), master.SetReadDeadline(time.Time{}))
	}
	if err != nil {
		master.Close()
		peer.Close()
		return nil, nil, fmt.Errorf("open a terminal: %w", err)
	}
	return master, peer, nil
}

// unlockPeer does what grantpt, unlockpt and ptsname do.
func unlockPeer(master int) (string, error) {
	if err := cmp.Or(unix.IoctlSetInt(master, unix.TIOCPTYGRANT, 0), unix.IoctlSetInt(master, unix.TIOCPTYUNLK, 0)); err != nil {
		return "", err
	}
	var name [128]byte // the size is part of the request's number
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, uintptr(master), unix.TIOCPTYGNAME, uintptr(unsafe.Pointer(&name))); errno != 0 {
		return "", errno
	}
	return unix.ByteSliceToString(name[:]), nil
}
