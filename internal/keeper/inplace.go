package keeper

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
)

// A backend.InPlace mounts nothing. Its sandbox is planned like any other, and each path is then given its real place.

// placement is a plan's mounts, with the copy swapped in.
type placement []backend.Mount

// holder returns the mount that a path is in, but for one at that very path if above is set.
func (mounts placement) holder(path string, above bool) (deepest backend.Mount) {
	for _, m := range mounts {
		if (m.FromHost() || m.Kind == backend.Memory) && hostpath.Within(path, m.Target) && len(m.Target) >= len(deepest.Target) && (!above || m.Target != path) {
			deepest = m
		}
	}
	return deepest
}

// place returns where the host has what a sandbox that could mount would have at path.
func (mounts placement) place(path string, above bool) string {
	holder := mounts.holder(path, above)
	if holder.Kind == backend.Overlay {
		holder = mounts.holder(holder.Target, true)
	}
	if holder.Source == "" {
		return path
	}
	return filepath.Join(holder.Source, path[len(holder.Target):])
}

// placement gives the temporary folders a Source.
func (p *plan) placement() placement {
	mounts := p.mounts()
	for i, m := range mounts {
		if m.Kind == backend.Memory && slices.Contains(temporaryFolders, m.Target) {
			mounts[i].Kind, mounts[i].Source = backend.Private, p.tempDir()
		}
	}
	return mounts
}

func (p *plan) tempDir() string { return filepath.Join(p.wallDir, "tmp") }

// placed returns the path that a command must use for one of the plan's.
func (p *plan) placed(path string) string {
	if p.traits == nil || !filepath.IsAbs(path) || hostpath.Within(path, p.host.Store.Dir) {
		return path
	}
	if hostpath.Within(path, p.user.home) {
		path = p.user.realHome + path[len(p.user.home):]
	}
	mounts := p.placement()
	if mounts.holder(path, false).Source == p.tempDir() {
		return path // one of the host's, since the plan names none in there
	}
	return mounts.place(path, false)
}

// placedVariables are those that hutch sets to a path.
var placedVariables = []string{"HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "PWD", "PATH", "GOBIN", "CARGO_INSTALL_ROOT", "NPM_CONFIG_PREFIX"}

func (p *plan) placeVariable(name, value string) string {
	if p.traits == nil || !slices.Contains(placedVariables, name) {
		return value
	}
	paths := filepath.SplitList(value)
	for i, path := range paths {
		paths[i] = p.placed(path)
	}
	return strings.Join(paths, string(filepath.ListSeparator))
}

// setPlaceVariables says where the temporary folder is, since it cannot be at its usual path.
func (p *plan) setPlaceVariables() {
	for _, name := range []string{"TMPDIR", "TMP", "TEMP", "TMUX_TMPDIR", "CLAUDE_CODE_TMPDIR"} {
		p.env[name] = p.tempDir()
	}
	// For zsh's here-documents, and for Apple's stubs of git and cc.
	if p.env["TMPPREFIX"] = filepath.Join(p.tempDir(), "zsh"); runtime.GOOS == "darwin" {
		p.env["xcrun_db"] = filepath.Join(p.tempDir(), "xcrun_db")
	}
	p.set(p.traits.Env...)
}

// grants returns the mounts for the backend, and the links that stand for the rest.
func (p *plan) grants() (grants []backend.Mount, links []homeLink, err error) {
	mounts := p.placement()
	add := func(kind backend.MountKind, path string, writable bool) {
		m := backend.Mount{Kind: kind, Source: path, Target: path, Writable: writable}
		if m.IsCover() {
			m.Source = ""
		}
		if !slices.Contains(grants, m) {
			grants = append(grants, m)
		}
	}
	add(backend.Private, p.guestDir(), true)
	for _, m := range mounts {
		around := mounts.holder(m.Target, true)
		inHome, inCopy := around.Kind == backend.Private && around.Target == p.user.realHome, around.Kind == backend.Private && around.Target == p.project
		switch {
		case m.Kind == backend.GuestFile, m.Kind == backend.Symlink && !inHome:
		case m.Kind == backend.Symlink:
			links = append(links, homeLink{link.Symlink{Text: m.Source, At: mounts.place(m.Target, true)}, m.Kind == backend.Shared && m.Source != m.Target})
		case m.Kind == backend.Overlay:
			add(backend.Shared, m.Source, false)
		case m.IsCover() && around.Kind == backend.Overlay:
			add(m.Kind, m.Target, false)
		case m.IsCover() && inCopy && !p.isAskedSeal(m):
			// What is hidden has not been copied, and a merge refuses or flags a change to what hutch itself seals.
		case m.IsCover() && m.Target == p.project && p.mode == policy.Copy:
			return nil, nil, hint.Wrap(fmt.Errorf("the %s backend cannot protect all of a copy", p.backendName), "use --workspace readonly")
		case m.IsCover():
			add(m.Kind, mounts.place(m.Target, true), false)
		case m.Kind == backend.Shared && m.Source != m.Target && !inHome && !p.isRoom:
			return nil, nil, hint.Wrap(fmt.Errorf("the %s backend cannot put %s at %s", p.backendName, m.Source, m.Target), "share it where it is, or at a place under ~/")
		default:
			if m.Source != "" {
				add(m.Kind, m.Source, m.Writable)
			}
			// A mount would have covered what the folder around it has there.
			if m.Source != m.Target && showsHost(around) {
				add(backend.Hide, mounts.place(m.Target, true), false)
			} else if showsHost(around) && around.Writable && !m.Writable {
				add(backend.Seal, m.Target, false)
			}
			if inHome && showsHost(m) && !hostpath.Within(m.Source, p.host.Store.Dir) && p.isLinkable(m) {
				links = append(links, homeLink{link.Symlink{Text: m.Source, At: mounts.place(m.Target, true)}, m.Kind == backend.Shared && m.Source != m.Target})
			}
		}
	}
	sortParentsFirst(grants)
	return p.enforceable(grants, links)
}

func (p *plan) isAskedSeal(m backend.Mount) bool {
	return m.Kind == backend.Seal && slices.Contains(p.view.granted, m.Target)
}

// homeLink stands for a mount in the private home. asked means that the user has named its place.
type homeLink struct {
	link.Symlink
	asked bool
}

// isLinkable is false of the project and its repository, whose place in the home another backend needs for a mount.
func (p *plan) isLinkable(m backend.Mount) bool {
	return m.Kind == backend.Tool || p.project == "" || !hostpath.Within(m.Target, p.project)
}

// enforceable refuses a cover in a writable folder, unless the backend can deny.
func (p *plan) enforceable(grants []backend.Mount, links []homeLink) ([]backend.Mount, []homeLink, error) {
	var kept []backend.Mount
	for _, m := range grants {
		i := slices.IndexFunc(grants, func(around backend.Mount) bool { return around.Writable && hostpath.Within(m.Target, around.Target) })
		if !m.IsCover() || i < 0 || p.traits.Denies {
			kept = append(kept, m)
			continue
		}
		if info, err := os.Lstat(m.Target); err == nil && info.Mode()&os.ModeSocket != 0 {
			continue // the wall lets only the sandbox's own be reached
		}
		what, next := "hide", "share only the folders beside it, or share that one with --ro"
		if m.Kind == backend.Seal {
			what = "protect"
		}
		if grants[i].Target == p.project && p.policy.Checkpoint {
			next = "drop --checkpoint: the workspace is then a copy, and `hutch undo` takes back its merge"
		} else if grants[i].Target == p.project {
			next = "work in a copy, which needs git: give --copy, and no --workspace live"
		} else if grants[i].Kind == backend.Private {
			next = "use --rw, or drop that --ro: nothing in a copy changes your project before you merge it"
		}
		return nil, nil, hint.Wrap(fmt.Errorf("the %s backend cannot %s %s, since it is in a folder that the sandbox may write", p.backendName, what, m.Target), next)
	}
	return kept, links, nil
}

// prepareInPlace makes the folders and the links that stand for mounts.
func (p *plan) prepareInPlace(links []homeLink, notify func(string)) error {
	for _, dir := range []string{p.guestDir(), p.tempDir()} {
		// A lasting sandbox's may be there from its last start.
		if _, err := os.Lstat(dir); err == nil {
			if err := p.host.Store.Discard(dir); err != nil {
				return err
			}
		}
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	if home, err := os.OpenRoot(filepath.Join(p.ownDir, "home")); err == nil && !p.isRoom {
		defer home.Close()
		for _, l := range links {
			// Without one, a tool finds only less of its settings.
			if err := l.put(home); err != nil && l.asked {
				return fmt.Errorf("put %s in the private home: %w", l.Text, err)
			}
		}
	}
	if p.mode == policy.Copy {
		return p.work.FurnishInPlace(notify)
	}
	return nil
}

// put moves aside what an earlier sandbox has left in the place of an asked link.
func (l homeLink) put(home *os.Root) error {
	name, err := filepath.Rel(home.Name(), l.At)
	if err = cmp.Or(err, home.MkdirAll(filepath.Dir(name), 0o755)); err != nil {
		return err
	}
	if text, _ := home.Readlink(name); text == l.Text {
		return nil // another sandbox of the project may be using it
	}
	if info, err := home.Lstat(name); err == nil && (info.Size() == 0 || !info.Mode().IsRegular()) {
		_ = home.Remove(name)
	}
	if l.asked {
		_ = home.Rename(name, fmt.Sprint(name, ".moved-", time.Now().UnixNano()))
	}
	return home.Symlink(l.Text, name)
}
