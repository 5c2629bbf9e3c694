package seatbelt

import (
	"cmp"
	_ "embed"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
)

//go:embed base.sb
var base string

// dataVolume is where the user's files are mounted. Firmlinks such as /Users lead into it.
const dataVolume = "/System/Volumes/Data"

// homebrewData lie in system folders, but hold the user's databases and logs.
var homebrewData = []string{"/opt/homebrew/var", "/usr/local/var"}

// rules are all that a profile depends on. Paths are spelled as the kernel spells them.
type rules struct {
	program string
	mounts  []backend.Mount
	// port is the proxy's.
	port uint16
	// badge is the name of a service that does not exist. Only this sandbox may look it up, which tells its processes from others.
	badge string
}

// profile is a text in Seatbelt's language. It names each path by a parameter, so no path can change it.
type profile struct {
	text  strings.Builder
	paths []string
	index map[string]int
}

// arguments are those of sandbox-exec, up to the command.
func (p *profile) arguments() []string {
	args := []string{"-p", p.text.String()}
	for i, value := range p.paths {
		args = append(args, "-D", fmt.Sprintf("P%d=%s", i, value))
	}
	return append(args, "--")
}

func (p *profile) param(value string) string {
	if _, known := p.index[value]; !known {
		p.index[value], p.paths = len(p.paths), append(p.paths, value)
	}
	return fmt.Sprintf(`(param "P%d")`, p.index[value])
}

func (p *profile) add(verdict, filter, value string) {
	fmt.Fprintf(&p.text, "(%s (%s %s))\n", verdict, filter, p.param(value))
}

// The operations on a path. Of the rules for one operation, the last that matches wins. But a rule for file-read-data
// beats any for file-read*, wherever it stands, so an allow and the deny that takes from it must use the same names.
const (
	reading = "file-read* file-clone process-exec"
	// A hard link would be a way to write a file under another name.
	writing = "file-write* file-link"
	sockets = "network-bind network-inbound network-outbound"
)

// compile is a pure function.
func compile(r rules) (*profile, error) {
	mounts, err := r.ordered()
	if err != nil {
		return nil, err
	}
	p := &profile{index: map[string]int{}}
	p.text.WriteString(base)
	fmt.Fprintf(&p.text, "\n(allow mach-lookup (global-name %s))\n", p.param(r.badge))
	// The guest accepts on a socket that is already bound. To a rule, localhost is any address of this computer.
	fmt.Fprintf(&p.text, "(allow network-outbound (remote tcp4 \"localhost:%d\"))\n(allow network-inbound (local tcp4 \"localhost:%[1]d\"))\n", r.port)
	p.text.WriteString("(deny network-bind (local ip \"*:*\"))\n\n")

	visible, pinned := map[string]bool{}, map[string]bool{}
	for i, m := range mounts {
		p.mount(m)
		// A hidden path can be looked at, or every listing of its folder would fail.
		shown := !m.IsCover() || holder(mounts[:i], m.Target).FromHost()
		for _, dir := range upFrom(m.Target) {
			visible[dir] = visible[dir] || shown
			// Moving a folder would take what is in it from under its rule, and a link in a grant's place would mislead the host.
			pinned[dir] = slices.ContainsFunc(mounts, func(w backend.Mount) bool { return writable(w) && within(dir, w.Target) })
		}
	}
	p.add("allow "+reading, "literal", r.program)
	for _, dir := range upFrom(r.program) {
		visible[dir] = true
	}
	for _, dir := range slices.Sorted(maps.Keys(visible)) {
		if visible[dir] {
			p.add("allow file-read-metadata", "literal", dir)
		}
		if pinned[dir] {
			p.add("deny file-write-unlink file-write-create", "literal", dir)
		}
	}
	return p, nil
}

func (p *profile) mount(m backend.Mount) {
	allowed, denied := reading, writing+" "+sockets
	switch {
	case m.Kind == backend.Hide:
		allowed, denied = "", reading+" "+denied
	case m.Kind == backend.Seal:
		allowed = ""
	case m.Writable && m.Kind == backend.Private:
		allowed, denied = reading+" "+denied, ""
	case m.Writable:
		// A socket in a folder of the user's is a program's outside the wall.
		allowed, denied = reading+" "+writing, sockets
	}
	if allowed != "" {
		p.add("allow "+allowed, "subpath", m.Target)
	}
	if denied != "" {
		p.add("deny "+denied, "subpath", m.Target)
	}
	if m.Writable && m.Kind != backend.Private {
		// Or a socket could be taken to a folder where it may be reached.
		fmt.Fprintf(&p.text, "(deny %s (require-all (vnode-type SOCKET) (subpath %s)))\n", writing, p.param(m.Target))
	}
	if allowed != "" && within(dataVolume, m.Target) {
		// Each file has a second name there, which no cover would match.
		p.mount(backend.Mount{Kind: backend.Hide, Target: dataVolume})
	}
}

// ordered checks the mounts, and puts parents first.
func (r rules) ordered() (mounts []backend.Mount, err error) {
	for _, dir := range homebrewData {
		if holder(r.mounts, dir).Kind == backend.System {
			mounts = append(mounts, backend.Mount{Kind: backend.Hide, Target: dir})
		}
	}
	mounts = append(mounts, r.mounts...)
	for _, m := range append([]backend.Mount{{Kind: backend.Tool, Source: r.program, Target: r.program}}, mounts...) {
		grant := slices.Contains([]backend.MountKind{backend.System, backend.Tool, backend.Shared, backend.Private}, m.Kind)
		if !m.IsCover() && (!grant || m.Source != m.Target) {
			return nil, fmt.Errorf("put %q in the sandbox: seatbelt can only grant or deny a path where it is", m.Target)
		}
		// A rule for any other would match nothing.
		if !path.IsAbs(m.Target) || path.Clean(m.Target) != m.Target || strings.ContainsRune(m.Target, 0) {
			return nil, fmt.Errorf("put %q in the sandbox: that is no clean, absolute path", m.Target)
		}
	}
	slices.SortStableFunc(mounts, func(a, b backend.Mount) int { return cmp.Compare(len(upFrom(a.Target)), len(upFrom(b.Target))) })
	return mounts, nil
}

func writable(m backend.Mount) bool { return m.Writable && !m.IsCover() }

// holder returns the nearest grant or Hide above a path.
func holder(mounts []backend.Mount, file string) (nearest backend.Mount) {
	for _, m := range mounts {
		if m.Kind != backend.Seal && m.Target != file && within(file, m.Target) && len(m.Target) >= len(nearest.Target) {
			nearest = m
		}
	}
	return nearest
}

// within goes by slashes on every system.
func within(file, dir string) bool {
	return file == dir || strings.HasPrefix(file, strings.TrimSuffix(dir, "/")+"/")
}

// upFrom returns a clean, absolute path and the folders above it, but for the root.
func upFrom(file string) (paths []string) {
	for ; file != "/"; file = path.Dir(file) {
		paths = append(paths, file)
	}
	return paths
}
