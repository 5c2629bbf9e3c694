package gitpair

import (
	"os"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/git"
)

// CarryUpstreams gives the user's branches the upstreams that the sandbox gave them.
func (p *Pair) CarryUpstreams() {
	if !p.IsRepository() {
		return
	}
	if s, err := p.readSides(); err == nil {
		s.carryUpstreams()
	}
}

// carryUpstreams takes nothing else of the sandbox's settings: only a remote that
// the user has, for a branch that had none. Failing to costs no work, so it is not reported.
func (s *sides) carryUpstreams() {
	config, _ := s.readHost(s.privateName(), "config")
	if string(config) == s.seenConfig || !strings.Contains(string(config), "[branch ") {
		return
	}
	s.seenConfig = string(config)
	out, _ := s.ownObjects().Feed("", "config", "--file", s.inside+"/config", "-z", "--get-regexp", `^branch\..*\.(remote|merge)$`)
	var inside Settings
	for _, entry := range git.Fields(out) {
		key, value, _ := strings.Cut(entry, "\n")
		inside.Carried = append(inside.Carried, Setting{key, value})
	}
	for name := range s.own {
		key := "branch." + strings.TrimPrefix(name, heads)
		remote, merge := inside.Get(key+".remote"), inside.Get(key+".merge")
		if !strings.HasPrefix(name, heads) || s.host[name] == "" || s.Settings.Get(key+".remote") != "" ||
			!strings.HasPrefix(merge, heads) || !git.ValidRef(merge) || remote != "." && s.Settings.Get("remote."+remote+".url") == "" {
			continue
		}
		if had, _ := s.Host().Text("config", key+".remote"); had == "" {
			_, _ = s.Host().Text("config", key+".merge", merge)
			_, _ = s.Host().Text("config", "--", key+".remote", remote)
		}
	}
}

// endMerge ends the merge that the user had begun, once the sandbox has committed or aborted it.
func (s *sides) endMerge() {
	if !s.Merging || s.own.Resolve(s.own["HEAD"]) != s.host.Resolve(s.host["HEAD"]) {
		return
	}
	own, err := os.OpenRoot(s.dir)
	if err != nil {
		return
	}
	defer own.Close()
	host, err := os.OpenRoot(string(s.GitDir))
	if err != nil || slices.ContainsFunc(namesIn(own), func(name string) bool { return slices.Contains(mergeFiles[:3], name) }) {
		return
	}
	defer host.Close()
	for _, name := range mergeFiles {
		_ = host.Remove(name)
	}
	s.Merging = false
}

// NewSubmodules names the repositories that the sandbox has made in its own .git/modules. They do not come out.
func (p *Pair) NewSubmodules() []string {
	own, err := os.OpenRoot(p.dir)
	if err != nil {
		return nil
	}
	defer own.Close()
	if info, err := own.Lstat("modules"); err != nil || !info.IsDir() {
		return nil
	}
	modules, err := own.OpenRoot("modules")
	if err != nil {
		return nil
	}
	defer modules.Close()
	return namesIn(modules)
}
