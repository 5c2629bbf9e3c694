package gitpair

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
)

// Room is a sandbox with no network, in which to run git.
type Room interface {
	git.Runner
	Close()
}

// OpenRoom starts a Room that has these mounts beside the system's.
type OpenRoom func(mounts []backend.Mount) (Room, error)

func (p *Pair) room(name string, mounts func() ([]backend.Mount, error)) git.Runner {
	return lazyRoom(func() (Room, error) {
		if p.rooms[name] != nil {
			return p.rooms[name], nil
		}
		list, err := mounts()
		if err != nil {
			return nil, err
		}
		room, err := p.open(list)
		if err != nil {
			return nil, fmt.Errorf("start a sandbox for git: %w", err)
		}
		if p.rooms == nil {
			p.rooms = map[string]Room{}
		}
		p.rooms[name] = room
		return room, nil
	})
}

type lazyRoom func() (Room, error)

func (open lazyRoom) Run(job git.Job) (int, error) {
	room, err := open()
	if err != nil {
		return 0, err
	}
	return room.Run(job)
}

// Rest closes the Rooms. They open again when they are needed.
func (p *Pair) Rest() {
	for _, room := range p.rooms {
		room.Close()
	}
	clear(p.rooms)
}

// Paths in a Room.
const (
	plainInside = link.GuestDir + "/plain"
	noWorkTree  = "/var/tmp"
)

// Host is git in the user's repository, with no working tree.
func (p *Pair) Host() git.Git {
	runner := p.room("host", func() ([]backend.Mount, error) {
		mounts := []backend.Mount{{Kind: backend.Shared, Source: string(p.CommonDir), Target: string(p.CommonDir), Writable: true}}
		for _, dir := range hostpath.Strings(append([]hostpath.Name{p.GitDir}, p.Objects...)) {
			if !hostpath.Within(dir, string(p.CommonDir)) {
				mounts = append(mounts, backend.Mount{Kind: backend.Shared, Source: dir, Target: dir, Writable: len(mounts) == 1})
			}
		}
		return p.withPlain(mounts)
	})
	return git.Git{Runner: unlocking{runner, slices.Compact([]string{string(p.CommonDir), string(p.GitDir)})}, Env: p.identity()}.With("GIT_DIR="+string(p.GitDir), "GIT_WORK_TREE="+noWorkTree)
}

// hostObjects is Host without the repository's settings, which may name merge drivers.
func (p *Pair) hostObjects() git.Git {
	return p.Host().With("GIT_DIR="+plainInside, "GIT_OBJECT_DIRECTORY="+string(p.Objects[0]))
}

// own is git in the private directory, as the sandbox left it.
func (p *Pair) own() git.Git {
	runner := p.room("own", p.ownMounts)
	return git.Git{Runner: runner, Env: p.identity()}.With("GIT_DIR="+p.inside, "GIT_WORK_TREE="+noWorkTree, p.alternates())
}

// alternates holds in any Room. The private directory's own file is right only behind the wall that it was made for.
func (p *Pair) alternates() string {
	var borrowed []string
	for i := range p.Objects {
		borrowed = append(borrowed, p.borrowedInside(i))
	}
	return "GIT_ALTERNATE_OBJECT_DIRECTORIES=" + strings.Join(borrowed, ":")
}

func (p *Pair) ownMounts() ([]backend.Mount, error) {
	if !p.IsRepository() {
		return p.withPlain(nil)
	}
	return p.withPlain(append(p.borrowedMounts(), backend.Mount{Kind: backend.Private, Source: p.dir, Target: p.inside, Writable: true}))
}

// ownObjects is own with hutch's settings, which work however the sandbox has broken its own.
func (p *Pair) ownObjects() git.Git { return p.withOwnObjects(p.own()) }

func (p *Pair) withOwnObjects(g git.Git) git.Git {
	if g = g.With("GIT_DIR=" + plainInside); !p.IsRepository() {
		return g
	}
	return g.With("GIT_OBJECT_DIRECTORY="+p.inside+"/objects", p.alternates())
}

// withPlain adds a git directory that holds only hutch's settings, and the files that a Room may read.
func (p *Pair) withPlain(mounts []backend.Mount) ([]backend.Mount, error) {
	dir := p.path("plain")
	mounts = append(mounts, backend.Mount{Kind: backend.Private, Source: dir, Target: plainInside})
	if _, err := os.Stat(filepath.Join(dir, "HEAD")); !errors.Is(err, fs.ErrNotExist) {
		return mounts, err
	}
	for _, name := range []string{"refs", "objects", "info"} {
		if err := os.MkdirAll(filepath.Join(dir, name), 0o700); err != nil {
			return nil, err
		}
	}
	files := map[string][]byte{"config": p.config(), "info/exclude": []byte(p.Excludes)}
	if p.IsRepository() {
		if shallow, err := p.readHost(p.CommonDir, "shallow"); err == nil {
			files["shallow"] = shallow
		}
		if err := os.Link(p.path("index"), filepath.Join(dir, "start-index")); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			return nil, err
		}
	}
	return mounts, hostpath.WriteFile(filepath.Join(dir, "HEAD"), []byte(git.Symbolic+"refs/heads/none\n"))
}
