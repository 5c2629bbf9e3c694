// Package container builds a wall with Docker or Podman: a container with no network, whose first process is the guest.
// The link is a socket, or else that process's stdin and stdout. It can also put a guest in a container of the user's own.
package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/govern"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
)

// Backend is image:IMAGE. Only an opened one can start.
type Backend struct{ unopened }

type unopened struct{}

func (unopened) Caveats(backend.Plan) []string { return nil }

func (unopened) Start(context.Context, backend.Plan) (backend.Wall, error) {
	return nil, errors.New("this backend needs a name after a colon")
}

// Enforces all but a kernel of its own.
func (Backend) Enforces() backend.Promises {
	return backend.Promises{Files: true, Network: true, Secrets: true, Limits: true}
}

// managed is an image in an engine.
type managed struct {
	Backend
	engine  *engine.Engine
	image   engine.Image
	request backend.Request
}

// Open implements backend.Opener.
func (Backend) Open(ctx context.Context, request backend.Request) (backend.Opened, error) {
	if runtime.GOOS == "windows" {
		return nil, hint.Wrap(errors.New("image: keeps each path the same inside, and a Windows path cannot be one in a Linux container"),
			"run hutch in WSL2 (`wsl --install`), where it is the Linux one")
	}
	if request.Trace {
		return nil, hint.Wrap(errors.New("a container cannot enforce --trace"), "drop that flag, or use --backend native:"+request.Name)
	}
	e, err := findEngine(ctx, request)
	if err != nil {
		return nil, err
	}
	image, err := request.Images.InEngine(ctx, e, request.Wanted)
	if err != nil {
		return nil, err
	}
	if image.OS != "linux" || image.Architecture != e.Arch {
		return nil, hint.Wrap(fmt.Errorf("%s is for %.20s/%.20s, and the engine is linux/%s", request.Name, image.OS, image.Architecture, e.Arch),
			"use an image that is built for linux/"+e.Arch)
	}
	return managed{engine: e, image: image, request: request}, nil
}

func findEngine(ctx context.Context, request backend.Request) (*engine.Engine, error) {
	e, err := request.Engine(ctx)
	if err == nil && runtime.GOOS == "linux" && e.Arch != runtime.GOARCH {
		err = hint.Wrap(fmt.Errorf("the engine is %.20s, and this hutch, which must run inside, is %s", e.Arch, runtime.GOARCH), "use an engine on this computer")
	}
	return e, err
}

func (managed) Close() error { return nil }

// Interior has the user's own ids, whatever the image's are: an engine does not map the owners of files.
func (m managed) Interior() backend.Interior {
	in := backend.Interior{
		Pin: m.image.ID, Settings: settingsOf(m.image.Config), RunAs: m.request.User, CPUs: m.engine.CPUs, Memory: m.engine.Memory,
		Account: link.Account{UID: os.Geteuid(), GID: os.Getegid()},
	}
	if in.Mirrors = m.image.Mirrors; m.engine.Rootless && m.engine.Name == engine.Docker {
		in.Account = link.Account{Name: "root"} // which is the user, outside
	}
	if m.request.Service {
		in.RunAs = cmp.Or(in.RunAs, in.User, "0")
	}
	return in
}

func settingsOf(c engine.Config) backend.Settings {
	return backend.Settings{Env: c.Env, User: c.User, Dir: c.WorkingDir, Entrypoint: c.Entrypoint, Command: c.Cmd, Ports: slices.Sorted(maps.Keys(c.ExposedPorts))}
}

// Caveats depend on the engine and the runtime.
func (m managed) Caveats(plan backend.Plan) []string {
	caveats := []string{
		"the kernel is the engine's: the wall does not stop a kernel exploit",
		"sandboxes cannot start inside this one: turn off an agent's own, and give browsers --no-sandbox",
		"when you replace a masked file, masking it again takes about a second, for which the sandbox is frozen; if the engine is in a virtual machine, the sandbox is stopped instead",
		"in a copy, the folders that git ignores do not have your files",
	}
	if m.request.Runtime != "" {
		caveats[0] = "the wall is that of the runtime " + m.request.Runtime
		caveats[2] = "if the runtime has a kernel of its own, the sandbox is stopped when you replace a masked file"
		caveats = append(caveats, "the runtime may not let every connection be caught: "+portByPort)
	}
	if !m.engine.Rootless {
		caveats = append(caveats, "root inside is the root of the engine's machine, with five capabilities; "+
			"what it makes in your folders becomes yours when its command ends, as does what anyone else makes there meanwhile")
	}
	return append(caveats, govern.New(plan, nil, m.caps("", nil, nil)).Caveats()...)
}

const portByPort = "one to an address, or to a port that no rule names, is refused with no event, and a server cannot take a port that a rule names once a host has been looked up"
