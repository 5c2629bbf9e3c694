package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/job"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/work"
)

// jobTimeout ends a git that a sandbox's FIFO or crafted pack would keep for ever.
const jobTimeout = 5 * time.Minute

// room is a sandbox for hutch's own git commands: no gate, no home, no project.
type room struct {
	*sandbox
	ctx           context.Context
	removeScratch func() error
}

// Machine gives package work its means. They outlast ctx, since a cancelled run must still keep its work.
func (h Host) Machine(ctx context.Context) work.Machine {
	ctx = context.WithoutCancel(ctx)
	return work.Machine{
		Ctx: ctx, Store: h.Store,
		Git: func() string { return h.FindProgram("git") },
		OpenRoom: func(mounts []backend.Mount, unseen []string) (gitpair.Room, error) {
			return h.openRoom(ctx, mounts, unseen)
		},
	}
}

// FindProgram returns a program on PATH that no sandbox can have written, or "".
func (h Host) FindProgram(name string) string {
	written, err := h.Store.Written()
	if err != nil {
		return ""
	}
	return hostpath.Resolver{Tainted: written}.Program(filepath.SplitList(os.Getenv("PATH")), name)
}

func (h Host) openRoom(ctx context.Context, mounts []backend.Mount, unseen []string) (gitpair.Room, error) {
	found := h.localBackend()
	if found.Backend == "" {
		return nil, hint.Wrap(errors.New(strings.Join(found.Passed, "; ")), "`hutch doctor` says what would mend that")
	}
	return h.openRoomOn(ctx, found.Backend, mounts, unseen)
}

func (h Host) openRoomOn(ctx context.Context, name string, mounts []backend.Mount, unseen []string) (_ gitpair.Room, err error) {
	p, err := planOver(h, layers{}, policy.Policy{Backend: name}, Command{Args: []string{"git"}})
	if err != nil {
		return nil, err
	}
	if p.isRoom = true; p.traits != nil {
		p.wallDir = h.Store.ScratchPath()
	}
	p.warm()
	defer p.release()
	if p.user, err = currentAccount(); err != nil {
		return nil, err
	}
	if p.paths.Tainted, err = h.Store.Written(); err != nil {
		return nil, err
	}
	p.paths.Tainted, p.dir = append(p.paths.Tainted, unseen...), p.user.realHome
	p.addSystem()
	p.addToolchains()
	for _, path := range append(unseen, h.Store.Dir) {
		if info, err := os.Stat(path); err == nil && info.IsDir() && showsHost(p.view.holder(path)) {
			p.view.add(backend.Mount{Kind: backend.Memory, Target: path}, "")
		} else if err == nil && !info.IsDir() {
			p.view.cover(cover{kind: backend.Hide, path: path})
		}
	}
	for _, m := range mounts {
		p.view.add(m, "")
	}
	p.env = map[string]string{"PATH": strings.Join(append(p.paths.SearchPath(os.Getenv("PATH")), usualPath...), string(filepath.ListSeparator)), "HOME": "/tmp"}
	if p.traits != nil {
		p.env["HOME"] = p.tempDir()
		p.setPlaceVariables()
	}
	r := room{sandbox: &sandbox{plan: p, gentle: true, notify: func(string) {}}, ctx: ctx}
	if r.removeScratch, err = p.makeScratch(); err != nil {
		return nil, err
	}
	if err := r.start(ctx, func() ([]link.File, error) { return p.etcFiles(), nil }); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// placed gives a job the real place of each path that it names, where nothing could be mounted.
func (r room) placed(program git.Job) git.Job {
	mounts := r.plan.placement()
	place := func(text string) string { return mounts.place(text, false) }
	program.Args, program.Env, program.Dir = slices.Clone(program.Args), slices.Clone(program.Env), cmp.Or(place(program.Dir), r.plan.tempDir())
	for i, arg := range program.Args[1:] {
		program.Args[i+1] = place(arg)
	}
	for i, entry := range program.Env {
		name, value, _ := strings.Cut(entry, "=")
		paths := []string{value}
		if strings.HasSuffix(name, "DIRECTORIES") {
			paths = strings.Split(value, ":")
		}
		for j, path := range paths {
			paths[j] = place(path)
		}
		program.Env[i] = name + "=" + strings.Join(paths, string(filepath.ListSeparator))
	}
	return program
}

// Run implements git.Runner.
func (r room) Run(program git.Job) (int, error) {
	ctx, cancel := context.WithTimeoutCause(r.ctx, jobTimeout, fmt.Errorf("%s took over %v", program.Args[0], jobTimeout))
	defer cancel()
	if r.plan.traits != nil {
		program = r.placed(program)
	}
	request := link.Exec{Args: link.Bytes(program.Args), Env: link.Bytes(append(r.plan.environment(), program.Env...)), Dir: []byte("/")}
	if program.Dir != "" {
		request.Dir = []byte(program.Dir)
	}
	exit, _, err := r.exec(ctx, request, job.Streams{Stdin: program.Stdin, Stdout: program.Stdout, Stderr: program.Stderr}, nil)
	if err == nil && exit.Failure != "" {
		err = &StartError{exit.Failure, exit.Status}
	}
	return exit.Status, err
}

// Close implements gitpair.Room.
func (r room) Close() {
	r.stop()
	_ = r.removeScratch() // or else a sweep will
}
