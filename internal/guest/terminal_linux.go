package guest

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
)

const getTermios, setTermios, canReleaseTerminal = unix.TCGETS, unix.TCSETS, true

// openTerminal returns a pty's master, which takes deadlines, and its peer.
func openTerminal(t link.Terminal, spare <-chan *os.File) (master, peer *os.File, err error) {
	select {
	case master = <-spare:
	default:
		if master, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
			return nil, nil, err
		}
	}
	err = withFD(master, func(fd int) error {
		if err := unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0); err != nil {
			return err
		}
		peerFD, err := openPeer(fd)
		if err != nil {
			return err
		}
		peer = os.NewFile(uintptr(peerFD), "pty")
		return setModes(fd, t)
	})
	if err == nil {
		err = resize(master, t.WindowSize)
	}
	if err != nil {
		master.Close()
		peer.Close()
		return nil, nil, fmt.Errorf("open a terminal: %w", err)
	}
	return master, peer, nil
}

func openPeer(master int) (int, error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	if peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags); errno == 0 {
		return int(peer), nil
	}
	// gVisor knows only the older way.
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return -1, err
	}
	return unix.Open(fmt.Sprint("/dev/pts/", number), flags, 0)
}

// releaseTerminal frees the guest to adopt another. The hang-up goes to the
// foreground group, so the guest first takes that place itself.
func releaseTerminal(peer *os.File) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked, before unix.Sigset_t
	blocked.Val[0] = 1 << (unix.SIGTTOU - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &before)
	_ = unix.IoctlSetPointerInt(int(peer.Fd()), unix.TIOCSPGRP, unix.Getpgrp())
	_ = unix.IoctlSetInt(int(peer.Fd()), unix.TIOCNOTTY, 0)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}
