package keeper

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hostpath"
)

// view is the file system that a sandbox will see.
type view struct {
	mounts []viewMount
	links  []hostpath.Link
	covers []cover
	// granted are the host paths that the user named, which no default covers.
	granted []string
	// hidden are the host paths of --hide.
	hidden []string
}

type viewMount struct {
	backend.Mount
	why string
}

// cover hides or seals a path of the host, wherever that shows inside.
type cover struct {
	kind backend.MountKind
	path string
	why  string
	role coverRole
}

// coverRole says what follows when a covered path is moved or replaced during a run.
type coverRole int

const (
	// coverAgain is for what only the host can replace.
	coverAgain coverRole = iota
	// coverAndFollow also keeps the moved file masked in later runs.
	coverAndFollow
	// stopIfMoved is for what the host would run code from.
	stopIfMoved
)

// add replaces any mount with the same target.
func (v *view) add(m backend.Mount, why string) {
	v.mounts = slices.DeleteFunc(v.mounts, func(old viewMount) bool { return old.Target == m.Target })
	v.mounts = append(v.mounts, viewMount{m, why})
}

// holder returns the mount that a path inside belongs to. Its Kind is 0 if there is none.
func (v *view) holder(inside string) backend.Mount {
	var deepest backend.Mount
	for _, m := range v.mounts {
		if hostpath.Within(inside, m.Target) && len(m.Target) > len(deepest.Target) {
			deepest = m.Mount
		}
	}
	return deepest
}

// showsHost reports whether m is one of the host's own folders, as opposed to one made for the sandbox.
func showsHost(m backend.Mount) bool { return m.FromHost() && m.Kind != backend.Private }

// inPlace returns the host's folders that appear at their own path.
func (v *view) inPlace() []string {
	var dirs []string
	for _, m := range v.mounts {
		if showsHost(m.Mount) && m.Source == m.Target {
			dirs = append(dirs, m.Target)
		}
	}
	return dirs
}

// cover adds a default cover, unless the user granted that very path.
func (v *view) cover(c cover) {
	if !slices.Contains(v.granted, c.path) {
		v.covers = append(v.covers, c)
	}
}

// mountsFor returns one mount for each place where c's path shows.
func (v *view) mountsFor(c cover) []backend.Mount {
	var mounts []backend.Mount
	for _, m := range v.mounts {
		if !showsHost(m.Mount) || !hostpath.Within(c.path, m.Source) || c.kind == backend.Seal && !m.Writable {
			continue
		}
		target := filepath.Join(m.Target, strings.TrimPrefix(c.path, m.Source))
		if v.holder(target) == m.Mount && !v.buried(c, m.Mount) {
			mounts = append(mounts, backend.Mount{Kind: c.kind, Target: target})
		}
	}
	return mounts
}

// baseOf returns the widest shared folder that holds a path of the host.
func (v *view) baseOf(path string) string {
	base := filepath.Dir(path)
	for _, m := range v.mounts {
		if showsHost(m.Mount) && hostpath.Within(base, m.Source) {
			base = m.Source
		}
	}
	return base
}

// buried reports whether another cover already hides the folder that c's path is in.
func (v *view) buried(c cover, in backend.Mount) bool {
	return slices.ContainsFunc(v.covers, func(other cover) bool {
		return other.kind == backend.Hide && other.path != c.path &&
			hostpath.Within(c.path, other.path) && hostpath.Within(other.path, in.Source)
	})
}

// planned returns all mounts, parents first.
func (v *view) planned() []backend.Mount {
	var mounts []backend.Mount
	addOnce := func(m backend.Mount) {
		if !slices.Contains(mounts, m) {
			mounts = append(mounts, m)
		}
	}
	for _, m := range v.mounts {
		mounts = append(mounts, m.Mount)
	}
	for _, link := range v.links {
		if holder := v.holder(link.Path); !showsHost(holder) && holder.Target != link.Path && !v.hasMountUnder(link.Path) {
			addOnce(backend.Mount{Kind: backend.Symlink, Source: link.Text, Target: link.Path})
		}
	}
	for _, c := range v.covers {
		for _, m := range v.mountsFor(c) {
			addOnce(m)
		}
	}
	sortParentsFirst(mounts)
	return mounts
}

func sortParentsFirst(mounts []backend.Mount) {
	slices.SortStableFunc(mounts, func(a, b backend.Mount) int { return cmp.Compare(len(a.Target), len(b.Target)) })
}

func (v *view) hasMountUnder(inside string) bool {
	return slices.ContainsFunc(v.mounts, func(m viewMount) bool { return hostpath.Within(m.Target, inside) })
}
