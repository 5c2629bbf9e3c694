package keeper

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

// The values of PathVerdict.Access.
const (
	accessWritable = "writable"
	accessReadOnly = "read-only"
	accessHidden   = "hidden"
	accessPrivate  = "private"
	accessAbsent   = "absent"
)

// maxTraced bounds the paths that are recorded.
const maxTraced = 2000

// PathVerdict is what a sandbox has at one path. Package hutch documents the fields.
type PathVerdict struct {
	Path   string `json:"path"`
	Access string `json:"access"`
	Rule   string `json:"rule"`
	Remedy string `json:"remedy,omitempty"`
}

// judgePath takes one that is absolute and clean.
func (p *plan) judgePath(path string) PathVerdict {
	if !p.walled {
		return PathVerdict{Path: path, Access: accessWritable, Rule: "there is no wall"}
	}
	v := &p.view
	path = v.follow(path)
	holder, why := v.holder(path), "not shared"
	if i := slices.IndexFunc(v.mounts, func(m viewMount) bool { return m.Mount == holder }); i >= 0 {
		why = v.mounts[i].why
	}
	grant := func(flag string) string {
		if p.tooWideToShare(path) != "" {
			return ""
		}
		return flag + " " + hint.ShellWord(path)
	}
	verdict := PathVerdict{path, accessWritable, why, ""}
	switch {
	case holder.Kind == 0 && p.onImage():
		verdict.Access, verdict.Rule, verdict.Remedy = accessPrivate, "the image", grant("--ro")
	case holder.Kind == 0:
		verdict.Access, verdict.Remedy = accessAbsent, grant("--ro")
	case holder.Kind == backend.GuestFile:
		verdict.Access, verdict.Rule = accessReadOnly, cmp.Or(why, "the sandbox's own version")
	case holder.Kind == backend.Memory && p.traits != nil:
		verdict.Access, verdict.Rule, verdict.Remedy = accessAbsent, "the temporary folder is $TMPDIR", grant("--ro")
	case !showsHost(holder):
		verdict.Access, verdict.Remedy = accessPrivate, grant("--ro")
	case why == "workspace" && p.mode == policy.ReadOnly:
		verdict.Access, verdict.Remedy = accessReadOnly, "--workspace live"
	case why == "workspace" && p.mode == policy.Copy:
		verdict.Rule = "a copy of the workspace"
	case !holder.Writable:
		verdict.Access, verdict.Remedy = accessReadOnly, grant("--rw")
	}
	for _, c := range v.covers {
		covered := slices.ContainsFunc(v.mountsFor(c), func(m backend.Mount) bool {
			return hostpath.Within(path, m.Target) && len(m.Target) >= len(holder.Target)
		})
		switch {
		case c.why == "--hide" && (covered || hostpath.Within(path, c.path)):
			return PathVerdict{path, accessHidden, c.why, "drop --hide " + hint.ShellWord(c.path)}
		case !covered:
		case c.kind == backend.Hide:
			verdict = PathVerdict{path, accessHidden, c.why, grant("--ro")}
		case verdict.Access != accessHidden:
			verdict = PathVerdict{path, accessReadOnly, c.why, "--rw " + hint.ShellWord(c.path)}
		}
	}
	return verdict
}

// follow resolves the links that the sandbox has too.
func (v *view) follow(path string) string {
	holder := v.holder(path)
	if (!showsHost(holder) || holder.Source != holder.Target) && !slices.ContainsFunc(v.links, func(l hostpath.Link) bool { return hostpath.Within(path, l.Path) }) {
		return path
	}
	for dir := path; !isRoot(dir); dir = filepath.Dir(dir) {
		if found, err := (hostpath.Resolver{}).Resolve(dir); err == nil {
			return filepath.Join(found.Path, strings.TrimPrefix(path, dir))
		}
	}
	return path
}

// tracer returns what records the paths that would have worked outside. One goroutine calls it.
func (s *sandbox) tracer() func(backend.Access) {
	p, recorded := s.plan, map[store.Event]bool{}
	onHost := func(path string) bool {
		_, err := os.Lstat(path)
		return err == nil
	}
	return func(a backend.Access) {
		if len(recorded) >= maxTraced || hostpath.WithinAny(a.Path, []string{"/proc", "/sys", "/dev", link.GuestDir}) {
			return
		}
		verdict := p.judgePath(a.Path)
		event := store.Event{Kind: "file", Method: "read", Path: verdict.Path, Rule: verdict.Rule, Remedy: verdict.Remedy}
		if a.Write {
			event.Method, event.Remedy = "write", strings.Replace(event.Remedy, "--ro ", "--rw ", 1)
		}
		switch {
		case verdict.Access == accessHidden:
			event.Reason = "it is hidden (" + verdict.Rule + ")"
		case verdict.Access == accessReadOnly && a.Write:
			event.Reason = "it is read-only (" + verdict.Rule + ")"
		case verdict.Access == accessAbsent && a.Write && onHost(filepath.Dir(verdict.Path)),
			verdict.Access == accessAbsent && onHost(verdict.Path) && !a.Exists(),
			verdict.Access == accessPrivate && !a.Write && !hostpath.Within(verdict.Path, p.dir+"/.git") && onHost(verdict.Path) && !a.Exists():
			event.Rule, event.Reason = "not shared", "the host's is not shared"
		default:
			return
		}
		// Only what exists can be shared.
		if dir := filepath.Dir(verdict.Path); a.Write && !onHost(verdict.Path) && event.Remedy == "--rw "+hint.ShellWord(verdict.Path) {
			if event.Remedy = "--rw " + hint.ShellWord(dir); p.tooWideToShare(dir) != "" {
				event.Remedy = ""
			}
		}
		if !recorded[event] {
			recorded[event] = true
			s.recorder.add(event)
		}
	}
}
