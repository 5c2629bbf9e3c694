package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
)

func (p *plan) chooseWorkspace() (err error) {
	if p.paths.Tainted, err = p.host.Store.Written(); err != nil {
		return err
	}
	if err := p.layers.user.check(p.host.Store, p.paths.Tainted); err != nil {
		return err
	}
	if p.mode == policy.Private {
		if p.policy.Dir != "" {
			return hint.Wrap(errors.New("a private workspace has no project, but -C names one"), "drop -C, or share the folder with --ro")
		}
		p.ownDir, p.dir = p.host.Store.ScratchPath(), filepath.VolumeName(p.host.Store.Dir)+filepath.FromSlash("/workspace")
		return nil
	}
	found, err := p.resolve(cmp.Or(p.policy.Dir, "."))
	if err == nil && !found.Mode.IsDir() {
		err = fmt.Errorf("%s is not a folder", found.Path)
	}
	if err != nil && p.lasting {
		return hint.Wrap(fmt.Errorf("open the project: %w", err), "move it back; the sandbox's own files are in "+p.folder().Dir)
	}
	if err != nil {
		return hint.Wrap(fmt.Errorf("open the project: %w", err), "go to the project's folder, or name it with -C DIR")
	}
	p.project, p.dir, p.ownDir = found.Path, found.Path, p.host.Store.ProjectDir(found.Path)
	if !p.walled {
		return nil
	}
	if what := p.tooWideToShare(p.project); what != "" {
		return hint.Wrap(fmt.Errorf("%s cannot be a workspace: it is %s", p.project, what),
			"go to a project's folder or name it with -C DIR, or start with no project: --workspace private")
	}
	p.untouched = !hostpath.WithinAny(p.project, p.paths.Tainted)
	p.taint(p.project, p.mode != policy.ReadOnly) // a copy's files may be merged
	return nil
}

// tooWideToShare says what a folder is, if a sandbox must never have it.
func (p *plan) tooWideToShare(path string) string {
	switch {
	case isRoot(path):
		return "the whole machine"
	case path == p.user.realHome:
		return "your home folder"
	case hostpath.Within(p.user.realHome, path):
		return "above your home folder"
	case hostpath.Within(path, p.host.Store.Root()):
		return "hutch's own state"
	case slices.Contains(p.systemFolders(), path), path == "/run", path == "/var", path == "/dev",
		hostpath.WithinAny(path, []string{"/proc", "/sys"}):
		return "a system folder"
	}
	return ""
}

// taint stops trusting a folder's links and programs, for good if this sandbox can write it.
func (p *plan) taint(dir string, written bool) {
	if slices.Contains(p.paths.Tainted, dir) {
		return
	}
	if p.paths.Tainted = append(p.paths.Tainted, dir); written {
		p.newlyWritten = append(p.newlyWritten, dir)
	}
}

// resolve finds a path that the user gave.
func (p *plan) resolve(path string) (hostpath.Resolved, error) {
	absolute, err := p.absolute(path)
	if err != nil {
		return hostpath.Resolved{}, err
	}
	found, err := p.paths.Resolve(absolute)
	// Even within the project, a planted link could turn a grant for data into one for .env.
	if i := slices.IndexFunc(found.Links, func(l hostpath.Link) bool { return hostpath.WithinAny(l.Path, p.paths.Tainted) }); i >= 0 {
		err = &hostpath.PlantedLinkError{Link: found.Links[i].Path, Target: found.Path}
	}
	if planted := (*hostpath.PlantedLinkError)(nil); errors.As(err, &planted) {
		return found, hint.Wrap(err, "if you mean that place, name it: "+planted.Target)
	}
	if failure := (*os.PathError)(nil); errors.As(err, &failure) {
		err = fmt.Errorf("%s: %w", filepath.Clean(absolute), failure.Err)
	}
	return found, err
}

func (p *plan) absolute(path string) (string, error) {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return p.user.home + path[1:], nil
	}
	if filepath.IsAbs(path) {
		return path, nil
	}
	// Not $PWD: the folder that the user is in is the one they mean, however they got there.
	dir, err := syscall.Getwd()
	return dir + string(filepath.Separator) + path, err
}
