package appcontainer

import (
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/link"
)

// Inside is what the guest starts with.
type Inside struct {
	Transport link.Transport
	Proxy     *net.TCPListener
	Dir       string
}

// Enter is the guest's side of Start. args are those after Entry.
func Enter(args []string) (inside Inside, err error) {
	if len(args) != 2 || checkContained(windows.CurrentProcess()) != nil {
		return inside, errors.New("only hutch may start this guest, in an AppContainer")
	}
	if inside.Transport, err = child.Attach(args); err != nil {
		return inside, err
	}
	if inside.Proxy, err = listen(); err != nil {
		return inside, fmt.Errorf("serve a proxy on the AppContainer's loopback: %w", err)
	}
	inside.Dir = args[1]
	return inside, nil
}

// listen opens the proxy inside, because Windows allows loopback only between processes of the same AppContainer.
// Another vendor's firewall may not, so it is tried now and not at a command's first request.
func listen() (*net.TCPListener, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	trial, err := net.DialTimeout("tcp4", listener.Addr().String(), 5*time.Second)
	if err == nil {
		defer trial.Close()
		if trial, err = listener.Accept(); err == nil {
			trial.Close()
			return listener, nil
		}
	}
	listener.Close()
	return nil, err
}
