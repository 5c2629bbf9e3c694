//go:build linux

package native

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/hutch/hutch/internal/account"
	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/link"
)

// Open implements backend.Opener, for native:IMAGE.
func (Backend) Open(ctx context.Context, request backend.Request) (backend.Opened, error) {
	image, err := request.Images.Unpacked(ctx, request.Wanted)
	if err != nil {
		return nil, err
	}
	b, accounts := onImage{image: image}, account.Files{Passwd: image.Settings.Passwd, Group: image.Settings.Group}
	b.user = accounts.ByID(os.Geteuid(), os.Getegid())
	if name := cmp.Or(request.User, image.Settings.User); name != "" {
		if b.user, err = accounts.Find(name); err != nil {
			b.Close()
			return nil, err
		}
	}
	// As root a server would switch to an account of its own, which only seems to work here.
	if request.Service && request.User == "" && b.user.UID == 0 {
		b.user = accounts.ByID(account.ServiceID, account.ServiceID)
	}
	return b, nil
}

// onImage builds the same wall on an image, under an overlay.
type onImage struct {
	image backend.Unpacked
	user  link.Account
}

func (onImage) Enforces() backend.Promises { return Backend{}.Enforces() }

func (b onImage) Close() error { return b.image.Held.Close() }

func (b onImage) Interior() backend.Interior {
	return backend.Interior{Pin: b.image.ID, Settings: b.image.Settings, Account: b.user}
}

func (onImage) Caveats(plan backend.Plan) []string {
	return append(Backend{}.Caveats(plan), "all the image's accounts are one: each file belongs to whoever asks, "+
		"and root's chown and su succeed but change nothing; --user picks an account for a command")
}

func (b onImage) Start(ctx context.Context, plan backend.Plan) (backend.Wall, error) {
	// Changes make sense only over the layers that they were made on.
	layer := filepath.Join(plan.Owner.Dir, "root-"+b.image.Root.Layers[0])
	upper := filepath.Join(layer, "upper")
	if err := errors.Join(os.MkdirAll(filepath.Join(layer, "work"), 0o700), os.MkdirAll(upper, 0o700), os.Chmod(upper, 0o755)); err != nil {
		return nil, err
	}
	root := backend.Mount{Kind: backend.Image, Source: b.image.Root.Dir, Lower: strings.Join(b.image.Root.Layers, ":"), Layer: layer, Target: "/", Writable: true}
	plan.Mounts = append([]backend.Mount{root}, plan.Mounts...)
	wall, err := Backend{}.Start(ctx, plan)
	// The overlay makes it with no permissions, and the disk watcher assumes the worst of a folder that it cannot read.
	_ = os.Chmod(filepath.Join(layer, "work", "work"), 0o700)
	return wall, err
}
