package backend

import (
	"context"
	"errors"
	"io"

	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/vm"
)

// Opener is a Backend that is named with an argument, as in native:IMAGE.
type Opener interface {
	// Open finds what the argument names, and starts nothing.
	Open(ctx context.Context, request Request) (Opened, error)
}

// Request is what an Opener is told of one sandbox.
type Request struct {
	Wanted
	// User and Runtime are as their flags have them.
	User, Runtime string
	// Service means that the image's own command will run, and Trace that the Plan will have one.
	Service, Trace bool
	Images         Images
	Machines       vm.Host
	Engine         func(context.Context) (*engine.Engine, error)
}

// Opened is a Backend whose sandboxes have a system of their own, in the place of the host's folders.
type Opened interface {
	Backend
	Interior() Interior
	// Close lets go of the image.
	io.Closer
}

// Interior is what a sandbox's programs expect.
type Interior struct {
	// Pin names the very image, for a later Wanted.
	Pin string
	Settings
	// Account is who the user is inside. Its Name is "" if the image is not known to have one.
	Account link.Account
	// RunAs, if set, is the image's account that commands run as instead.
	RunAs string
	// GuestDir, if set, takes the place of link.GuestDir.
	GuestDir string
	// Shows maps the host's folders to where someone else has mounted them.
	Shows map[string]string
	// CPUs and Memory are all that the wall's machine has, if that may not be the host.
	CPUs   int
	Memory int64
	// UsualMemory, if set, bounds the default limit.
	UsualMemory int64
}

// Settings are an image's own.
type Settings struct {
	Env        []string `json:"env,omitempty"`
	User       string   `json:"user,omitempty"`
	Dir        string   `json:"dir,omitempty"`
	Entrypoint []string `json:"entrypoint,omitempty"`
	Command    []string `json:"command,omitempty"`
	// Ports are like "5432/tcp".
	Ports []string `json:"ports,omitempty"`
	// Passwd and Group are the files of its /etc, where they can be read from outside.
	Passwd string `json:"passwd,omitempty"`
	Group  string `json:"group,omitempty"`
	// Mirrors are the URLs that its package manager uses.
	Mirrors []string `json:"mirrors,omitempty"`
}

// UsualPath is the PATH of an image that sets none.
const UsualPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Wanted names an image.
type Wanted struct {
	Name string
	// Pin, while it exists, is used even if Name has come to mean another.
	Pin string
	// Fetch allows a pull or a build. Otherwise an image that is not at hand is ErrNotFetched.
	Fetch bool
}

// ErrNotFetched means that an image is not at hand.
var ErrNotFetched = errors.New("the image has yet to be fetched")

// Images gets them for a backend.
type Images interface {
	Unpacked(context.Context, Wanted) (Unpacked, error)
	InEngine(context.Context, *engine.Engine, Wanted) (engine.Image, error)
}

// Unpacked is an image on the host's disk. It stays there until Held is closed.
type Unpacked struct {
	ID       string
	Settings Settings
	Root     Root
	Held     io.Closer
	// Flatten writes the whole root as one tar, with its true owners and modes, on every system. A folder comes before
	// what is in it, a file before its hard links, and no name twice or through a link. There are no devices.
	Flatten func(io.Writer) error
}

// ReadTar hands read what Flatten writes, until ctx ends.
func (u Unpacked) ReadTar(ctx context.Context, read func(io.Reader) error) error {
	archive, into := io.Pipe()
	defer archive.Close()
	defer context.AfterFunc(ctx, func() { archive.Close() })()
	go func() { into.CloseWithError(u.Flatten(into)) }()
	if err := read(archive); err != nil {
		return err
	}
	// Flatten may yet fail, after what looks like the end.
	_, err := io.Copy(io.Discard, archive)
	return err
}

// Root is the folders that an overlay is made of: Layers are in Dir, the topmost first.
type Root struct {
	Dir    string
	Layers []string
}
