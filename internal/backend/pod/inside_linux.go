package pod

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/confine"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/program"
	"github.com/hutch/hutch/internal/spawn"
)

// Inside is what a guest starts with.
type Inside struct {
	Transport link.Transport
	Sockets   *capture.Sockets
	Links     []link.Symlink
	// Shared are the folders of the volume, and Env the image's variables.
	Shared, Env []string
	door        *net.UnixConn
}

// Enter plays one of the roles. The result is nil for those that are no guest's.
func Enter(args []string) (*Inside, error) {
	switch role := cmp.Or(args...); {
	case role == RoleInstall:
		return nil, install()
	case role == RoleDoor && len(args) > 1:
		return nil, keepDoor(args[1], slices.Contains(args[2:], Once))
	case role == RoleAttach:
		return nil, attach()
	case role == RoleGuest:
		in := &Inside{Env: slices.DeleteFunc(os.Environ(), isTheNodes)}
		return in, in.build()
	}
	return nil, errors.New("there is no such role")
}

// isTheNodes picks the variables that no image has set.
func isTheNodes(entry string) bool {
	return strings.HasPrefix(entry, "KUBERNETES_") || strings.HasPrefix(entry, "HOSTNAME=")
}

func install() error {
	self, err := program.Open(spawn.Self, "")
	if err != nil {
		return err
	}
	defer self.Close()
	out, err := os.OpenFile(Program, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, self)
	return errors.Join(err, out.Close())
}

// Relink waits for the door to admit a keeper.
func (in *Inside) Relink() (link.Transport, error) {
	_, file, err := link.ReceiveDescriptor(in.door, 1)
	if file == nil {
		return link.Transport{}, errors.Join(errors.New("the door has closed"), err)
	}
	defer file.Close()
	conn, err := net.FileConn(file)
	return link.Transport{Stream: conn}, err
}

func (in *Inside) build() error {
	uncaught, err := in.meetDoor()
	if err != nil {
		return err
	}
	// Root here is the node's own.
	if err := (confine.Filter{SetID: confine.StripSetID}).Install(); err != nil {
		return err
	}
	if in.Transport, err = in.Relink(); err != nil {
		return err
	}
	var f furnishing
	channel := link.NewChannel(in.Transport.Stream)
	if err := channel.ReceiveInto(&f); err != nil {
		return err
	}
	if err := f.apply(in.Sockets.DNS.LocalAddr().(*net.UDPAddr).IP); err != nil {
		return err
	}
	in.Links, in.Shared = f.Links, f.Folders
	return Send(channel, uncaught)
}

// meetDoor returns why connections must be caught port by port, if they must.
func (in *Inside) meetDoor() (uncaught string, err error) {
	listener, err := net.ListenUnix("unix", guestAddress)
	if err != nil {
		return "", err
	}
	in.door, err = listener.AcceptUnix()
	if listener.Close(); err == nil {
		err = link.NewChannel(in.door).ReceiveInto(&uncaught)
	}
	if err != nil {
		return "", err
	}
	if uncaught != "" {
		in.Sockets, err = capture.Loopback()
		return uncaught, err
	}
	var files [3]*os.File
	for i := range files {
		if _, files[i], err = link.ReceiveDescriptor(in.door, 1); files[i] == nil {
			return "", errors.Join(errors.New("the sockets did not arrive"), err)
		}
		defer files[i].Close()
	}
	in.Sockets, err = capture.FromFiles(files)
	return "", err
}

// apply mends what the node has made: folders that anyone may write, and a name for an address that is down.
func (f furnishing) apply(nameServer net.IP) error {
	err := cmp.Or(os.Chmod(link.GuestDir, 0o755), os.WriteFile(resolverFile, fmt.Appendln(nil, "nameserver", nameServer), 0o644),
		os.WriteFile(hostsFile, []byte("127.0.0.1 localhost "+f.Hostname+"\n::1 localhost ip6-localhost\n"), 0o644))
	for _, dir := range Temporary {
		err = cmp.Or(err, os.Chmod(dir, os.ModeSticky|0o777))
	}
	for _, dir := range f.Folders {
		err = cmp.Or(err, os.Chown(dir, f.User.UID, f.User.GID), os.Chmod(dir, 0o755))
	}
	return err
}
