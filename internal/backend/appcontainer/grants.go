// Package appcontainer is the backend for Windows. The guest runs in a job object and in an AppContainer that has no
// capabilities, and so no network. It reaches the files whose access lists name it, for as long as the sandbox runs.
//
// It has not been run on real hardware. What decides the grants is portable, and is tested everywhere.
package appcontainer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
)

// access is what a grant allows. Each has all that those before it have.
type access int

const (
	none access = iota
	// look and list are for a folder itself: to read its attributes, and also its names.
	look
	list
	// read and write are for a path and all beneath it.
	read
	write
)

type grant struct {
	Path   string `json:"path"`
	Access access `json:"access"`
	// optional means that the sandbox starts without it, if the user may not change that path.
	optional bool
}

// path is a drive and the names below it. It is Windows's on every system.
type path []string

func parsePath(text string) (path, error) {
	p := path(strings.Split(strings.TrimSuffix(strings.ReplaceAll(text, "/", `\`), `\`), `\`))
	drive := strings.ToUpper(p[0])
	if len(text) < 3 || len(drive) != 2 || drive[0] < 'A' || drive[0] > 'Z' || drive[1] != ':' {
		return nil, fmt.Errorf("%q is not a full path on a drive of this machine", text)
	}
	if slices.ContainsFunc(p[1:], isAlias) {
		return nil, fmt.Errorf("%q has a name that Windows may take for another", text)
	}
	return p, nil
}

// isAlias picks out what could get round a comparison: a stream, a pattern, or an ending that Windows drops.
func isAlias(name string) bool {
	return name == "" || strings.TrimRight(name, ". ") != name ||
		strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || strings.ContainsRune(`<>:"|?*\/`, r) })
}

func (p path) String() string { return p[0] + `\` + strings.Join(p[1:], `\`) }

// key compares as NTFS does, by capitals.
func (p path) key() string { return strings.ToUpper(p.String()) }

// holds is true of p itself too.
func (p path) holds(other path) bool { return len(other) >= len(p) && other[:len(p)].key() == p.key() }

// rule is what a plan wants of a path, and of all beneath it that has no rule of its own.
type rule struct {
	path
	access access
	kind   backend.MountKind
}

type rules []rule

// over returns the nearest rule at or above p.
func (all rules) over(p path) (nearest rule) {
	for _, r := range all {
		if r.holds(p) && len(r.path) > len(nearest.path) {
			nearest = r
		}
	}
	return nearest
}

func (all rules) add(m backend.Mount) (rules, error) {
	p, err := parsePath(m.Target)
	if err != nil {
		return nil, err
	}
	next, current := rule{p, read, m.Kind}, all.over(p).access
	switch m.Kind {
	case backend.Hide:
		next.access = none
		all = slices.DeleteFunc(all, func(r rule) bool { return p.holds(r.path) })
	case backend.Seal:
		next.access = min(current, read)
		for i, r := range all {
			if p.holds(r.path) {
				all[i].access = min(r.access, read)
			}
		}
		if current < write {
			return all, nil
		}
	case backend.System, backend.Tool, backend.Shared, backend.Private:
		if source, _ := parsePath(m.Source); source == nil || source.key() != p.key() {
			return nil, fmt.Errorf("an AppContainer cannot show %s at %s", m.Source, m.Target)
		}
		if m.Writable {
			next.access = write
		} else if m.Kind == backend.Tool && current == write {
			// A program need only be readable, and the user has shared its folder for more.
			return all, nil
		}
	default:
		return nil, fmt.Errorf("an AppContainer cannot mount anything at %s", m.Target)
	}
	return append(slices.DeleteFunc(all, func(r rule) bool { return r.key() == p.key() }), next), nil
}

// check refuses what would take a denial. Windows ignores an entry that denies an AppContainer.
func (all rules) check(mounts []backend.Mount) error {
	for _, r := range all {
		if above := all.over(r.path[:len(r.path)-1]); above.access == write && r.access < write {
			return hint.Wrap(fmt.Errorf("an AppContainer cannot protect %s inside %s, which is writable", r.path, above.path),
				"share that folder read-only, or use --workspace copy")
		}
		for _, m := range mounts {
			if system, _ := parsePath(m.Target); m.Kind == backend.System && r.access == none && (system.holds(r.path) || r.holds(system)) {
				return fmt.Errorf("%s cannot be hidden: every AppContainer may read %s", r.path, system)
			}
		}
	}
	return nil
}

// grantsFor returns what makes an AppContainer see plan, parents first. names lists a folder, but for its links.
//
// Nothing is ever denied. A read-only folder that holds something hidden is granted entry by entry instead,
// so what is replaced or made there later is shut too.
func grantsFor(plan backend.Plan, names func(dir string) ([]string, error)) ([]grant, error) {
	var all rules
	mounts := append(slices.Clone(plan.Mounts),
		backend.Mount{Kind: backend.Private, Source: plan.Owner.Dir, Target: plan.Owner.Dir, Writable: true},
		backend.Mount{Kind: backend.Tool, Source: plan.Program, Target: plan.Program})
	for _, m := range mounts {
		var err error
		if all, err = all.add(m); err != nil {
			return nil, err
		}
	}
	if err := all.check(mounts); err != nil {
		return nil, err
	}
	slices.SortFunc(all, func(a, b rule) int { return strings.Compare(a.key(), b.key()) })
	g := &granter{rules: all, names: names, made: map[string]grant{}}
	for _, r := range all {
		if r.access == none || r.kind == backend.System {
			continue
		}
		if err := g.tree(r.path, r.access, r.kind == backend.Tool); err != nil {
			return nil, err
		}
		// Opening a file needs nothing of its ancestors, but Node and git look at each.
		for depth := 1; depth < len(r.path); depth++ {
			g.add(r.path[:depth], look, true)
		}
	}
	return g.sorted(), nil
}

type granter struct {
	rules rules
	names func(string) ([]string, error)
	made  map[string]grant
}

func (g *granter) tree(p path, wanted access, optional bool) error {
	if !slices.ContainsFunc(g.rules, func(r rule) bool { return r.access == none && p.holds(r.path) }) {
		g.add(p, wanted, optional)
		return nil
	}
	g.add(p, list, optional)
	names, err := g.names(p.String())
	if err != nil {
		return fmt.Errorf("share %s without what is hidden in it: %w", p, err)
	}
	for _, name := range names {
		entry := append(slices.Clip(p), name)
		if hasRule := len(g.rules.over(entry).path) == len(entry); hasRule || isAlias(name) {
			continue
		}
		if err := g.tree(entry, wanted, true); err != nil {
			return err
		}
	}
	return nil
}

// add leaves out what is inherited already, since each grant makes Windows walk its tree.
func (g *granter) add(p path, wanted access, optional bool) {
	for depth := 1; depth <= len(p); depth++ {
		if above := g.made[p[:depth].key()]; above.Access >= wanted && (depth == len(p) || above.Access >= read && (optional || !above.optional)) {
			return
		}
	}
	g.made[p.key()] = grant{p.String(), wanted, optional}
}

func (g *granter) sorted() (grants []grant) {
	for _, key := range slices.Sorted(maps.Keys(g.made)) {
		grants = append(grants, g.made[key])
	}
	return grants
}
