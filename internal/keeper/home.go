package keeper

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/store"
)

// seed is a file that hutch puts in the private home. It is written again only
// when its stamp changes, so what the sandbox does to it lasts until then.
type seed struct {
	stamp string
	mode  os.FileMode
	read  func() ([]byte, error)
}

// furnishHome brings the private home up to date, and records this run's masks.
// It returns what the user should be told.
func (p *plan) furnishHome(atTerminal bool) (notices []string, err error) {
	update := func(known *store.Project) bool {
		changed := false
		if !p.lasting {
			changed, notices = p.plantSeeds(known)
		}
		masks := p.masks()
		if all := hostpath.Names(append(masks, stillThere(known.Masked)...)); !slices.Equal(all, known.Masked) {
			known.Masked, changed = all, true
		}
		if tracked := hostpath.Names(p.trackedEnv); !slices.Equal(tracked, known.Tracked) {
			known.Tracked, changed = tracked, true
		}
		if vouched := hostpath.Names(append(hostpath.Strings(known.Vouched), p.vouched...)); !slices.Equal(vouched, known.Vouched) {
			known.Vouched, changed = vouched, true
		}
		if p.untouched && !slices.Equal(p.remotes, known.Remotes) {
			known.Remotes, changed = p.remotes, true
		}
		news := slices.DeleteFunc(slices.Clone(masks), func(path string) bool { return slices.Contains(known.Announced, hostpath.Name(path)) })
		if atTerminal && len(news) > 0 {
			notices = append(notices, p.announce(news))
			known.Announced, changed = hostpath.Names(append(news, stillThere(known.Announced)...)), true
		}
		return changed
	}
	if p.lasting {
		var own store.Project
		_ = store.Read(p.folder().Path(store.Seeds), &own) // without it, all are planted again
		var changed bool
		if changed, notices = p.plantSeeds(&own); changed {
			_ = store.Write(p.folder().Path(store.Seeds), &own)
		}
	}
	if err := p.plantLogin(); err != nil {
		return nil, err
	}
	if p.project == "" {
		update(&store.Project{})
		return notices, nil
	}
	err = p.host.Store.UpdateProject(p.project, update)
	return notices, err
}

func (p *plan) masks() []string {
	var paths []string
	for _, c := range p.view.covers {
		if c.why == whyMasked {
			paths = append(paths, c.path)
		}
	}
	return paths
}

func stillThere(paths []hostpath.Name) []string {
	return slices.DeleteFunc(hostpath.Strings(paths), func(path string) bool {
		_, err := os.Lstat(path)
		return errors.Is(err, os.ErrNotExist)
	})
}

func (p *plan) announce(masks []string) string {
	var names []string
	for _, path := range masks[:min(len(masks), 5)] {
		name, _ := filepath.Rel(p.project, path)
		names = append(names, name)
	}
	list := strings.Join(names, ", ")
	if len(masks) > len(names) {
		list += fmt.Sprintf(" and %d more", len(masks)-len(names))
	}
	grant := masks[0]
	if here, _ := p.absolute("."); filepath.Clean(here) == p.project {
		grant = names[0]
	}
	return fmt.Sprintf("%s will read as empty in the sandbox; to grant one, add --ro %s", list, grant)
}

func (p *plan) seedGroups() (map[string]map[string]seed, []string) {
	groups := map[string]map[string]seed{"settings": {}}
	for path, data := range p.homeFiles {
		groups["settings"][path] = seed{fmt.Sprintf("%x", sha256.Sum256(data)), 0o600, func() ([]byte, error) { return data, nil }}
	}
	if p.agent == nil {
		return groups, nil
	}
	var values, notices []string
	for _, s := range p.network.secrets {
		values = append(values, s.Reveal())
	}
	withheld := slices.Concat(p.view.hidden, p.masks(), []string{p.host.Store.Root()})
	files, err := p.agent.Files(p.user.home, p.paths, func(path string) bool { return hostpath.WithinAny(path, withheld) })
	if err != nil {
		notices = append(notices, fmt.Sprintf("not all of %s's settings are copied in: %v", p.agent.Name, err))
	}
	groups[p.agent.Name] = map[string]seed{}
	for _, file := range files {
		mode := os.FileMode(0o600)
		if file.Executable {
			mode = 0o700
		}
		groups[p.agent.Name][file.Path] = seed{file.Stamp, mode, func() ([]byte, error) { return file.Read(values) }}
	}
	return groups, notices
}

func (p *plan) plantSeeds(known *store.Project) (changed bool, notices []string) {
	groups, notices := p.seedGroups()
	// The sandbox wrote this folder, so no path may leave it.
	home, err := os.OpenRoot(filepath.Join(p.ownDir, "home"))
	if err != nil {
		return false, append(notices, "cannot open the private home: "+err.Error())
	}
	defer home.Close()
	if known.Seeded == nil {
		known.Seeded = map[string]map[string]string{}
	}
	for group, seeds := range groups {
		stamps := map[string]string{}
		for _, path := range slices.Sorted(maps.Keys(seeds)) {
			if stamps[path] = seeds[path].stamp; known.Seeded[group][path] == stamps[path] {
				continue
			}
			data, err := seeds[path].read()
			if err != nil {
				_ = home.Remove(path) // an older copy would mislead
			} else if err = plant(home, path, data, seeds[path].mode); err != nil {
				delete(stamps, path) // try again next time
			}
			if err != nil {
				notices = append(notices, fmt.Sprintf("~/%s is not copied in: %v", path, err))
			}
		}
		for path := range known.Seeded[group] {
			if _, wanted := seeds[path]; !wanted {
				_ = home.Remove(path)
			}
		}
		if !maps.Equal(stamps, known.Seeded[group]) {
			known.Seeded[group], changed = stamps, true
		}
	}
	return changed, notices
}

// plant writes by rename, so that it never opens what the sandbox left at path.
func plant(home *os.Root, path string, data []byte, mode os.FileMode) error {
	if err := home.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	temporary := path + ".new-" + rand.Text()[:8]
	err := home.WriteFile(temporary, data, mode)
	if err == nil {
		err = home.Rename(temporary, path)
	}
	if err != nil {
		_ = home.Remove(temporary)
	}
	return err
}
