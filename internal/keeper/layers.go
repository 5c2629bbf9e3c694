package keeper

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

// layers are the policies that lie under the flags.
type layers struct {
	under []config.Layer
	user  userFile
	// unpinned is the project's file if it is in force without having been trusted.
	unpinned string
	// absent are the paths to hide that are not there.
	absent, notices []string
}

func (l layers) with(asked policy.Policy) []config.Layer {
	return append(slices.Clone(l.under), config.Layer{Name: "flag", Policy: asked})
}

// readLayers reads the user's file, the rules that they always allow, and the project's file or the one of --policy.
func (h Host) readLayers(asked policy.Policy) (l layers, err error) {
	l.user.path = h.ConfigFile()
	settings, err := config.Load(l.user.path)
	if l.user.content = settings.Content; err != nil {
		return l, err
	}
	named, err := readNamedPolicy(asked.File)
	if err != nil {
		return l, err
	}
	// A project that cannot be opened is refused later, by name.
	project, _ := realDir(cmp.Or(asked.Dir, named.Policy.Dir, "."))
	l.add(settings.Layer, project)
	if project == "" || cmp.Or(asked.Workspace, named.Policy.Workspace, settings.Layer.Policy.Workspace) == string(policy.Private) {
		l.add(named, project)
		return l, nil
	}
	approval, err := h.Store.Approval(project)
	if err != nil {
		return l, err
	}
	if asked.File == "" {
		if named, err = l.readProjectFile(h, project, approval); err != nil {
			return l, err
		}
	}
	l.add(named, project)
	l.add(config.Layer{Name: "hutch allow --always", Policy: policy.Policy{Allow: approval.Allowed}}, project)
	return l, nil
}

func realDir(path string) (string, error) {
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = HomeDir() + path[1:]
	}
	if filepath.IsAbs(path) {
		return hostpath.Real(path)
	}
	dir, err := syscall.Getwd()
	if err != nil || path == "." {
		return dir, err
	}
	return hostpath.Real(dir + "/" + path)
}

// readNamedPolicy takes a pipe too.
func readNamedPolicy(path string) (config.Layer, error) {
	if path == "" {
		return config.Layer{}, nil
	}
	data, err := hostpath.ReadFileOrPipe(path, config.MaxFile)
	if err != nil {
		return config.Layer{}, hint.Wrap(fmt.Errorf("--policy: %w", err), "it takes a file like the one that `hutch init` writes")
	}
	return config.Parse(path, data, true)
}

// projectFile is a hutch.toml as it is now.
type projectFile struct {
	config.Layer
	exists  bool
	content []byte
}

func readProjectFile(project string) (f projectFile, err error) {
	f.Name = filepath.Join(project, config.ProjectFile)
	info, err := os.Lstat(f.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", f.Name)
	}
	if f.exists = true; err == nil {
		f.content, err = hostpath.ReadFile(f.Name, config.MaxFile)
	}
	if err != nil {
		return f, hint.Wrap(err, "replace it, or name another with --policy FILE")
	}
	if f.Layer, err = config.Parse(f.Name, f.content, false); err == nil && f.Policy.Workspace == string(policy.Private) {
		err = hint.Wrap(fmt.Errorf("%s: a project's own file cannot ask for a sandbox without the project", f.Name), "use the flag --workspace private")
	}
	return f, err
}

// inputs hashes the certificates that the file names, which say who may be given a secret.
func (f projectFile) inputs() map[string]string {
	hashes := map[string]string{}
	for _, path := range anchor(f.Layer, filepath.Dir(f.Name)).Policy.CAs {
		if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
			path = filepath.Join(HomeDir(), rest)
		}
		data, _ := hostpath.ReadFile(path, 4<<20)
		hashes[path] = fmt.Sprintf("%x", sha256.Sum256(data))
	}
	return hashes
}

func (f projectFile) isApproved(a store.Approval) bool {
	return a.Trusted && f.exists && bytes.Equal(f.content, a.Content) && maps.Equal(f.inputs(), a.Inputs)
}

func (l *layers) readProjectFile(h Host, project string, approval store.Approval) (config.Layer, error) {
	f, err := readProjectFile(project)
	review := "`hutch trust`"
	if here, _ := realDir("."); here != project {
		review = "`hutch trust -C " + hint.ShellWord(project) + "`"
	}
	switch {
	case err != nil || f.isApproved(approval):
		return f.Layer, err
	case approval.Trusted && !f.exists:
		return f.Layer, hint.Because(hint.Untrusted, fmt.Errorf("%s was trusted, and is gone", f.Name), "put it back, or go on without it: "+review)
	case approval.Trusted:
		return f.Layer, hint.Because(hint.Untrusted, fmt.Errorf("%s, or a certificate that it names, has changed since it was trusted", f.Name), review+" shows what has changed, and approves it")
	case !f.exists:
		return f.Layer, nil
	}
	restrictions, grants := f.Split(config.Merge(l.under), (&plan{host: h}).machineLimits())
	if len(restrictions.Settings()) > 0 {
		l.unpinned = f.Name
	}
	var keys []string
	for _, s := range grants.Settings() {
		keys = append(keys, s.Key)
	}
	if len(keys) > 0 {
		l.notices = append(l.notices, fmt.Sprintf("%s is not trusted, so its %s will not apply; %s shows what it grants", f.Name, hint.List(slices.Compact(keys)), review))
	}
	return restrictions, nil
}

// anchor makes a file's paths start at the project.
func anchor(l config.Layer, project string) config.Layer {
	p := &l.Policy
	for _, list := range []*[]string{&p.ReadOnly, &p.ReadWrite, &p.Hide, &p.CAs, &p.EnvFiles} {
		*list = slices.Clone(*list)
		for i, path := range *list {
			if !filepath.IsAbs(path) && !strings.HasPrefix(path, "~") {
				(*list)[i] = project + "/" + path
			}
		}
	}
	return l
}

// Present expands patterns, and parts what exists from what does not. A file is shared, so it may hide what only some checkouts have.
func Present(paths []string) (found, absent []string) {
	for _, path := range paths {
		dir := path
		if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
			dir = filepath.Join(HomeDir(), rest)
		}
		// Only what lies below the last folder that exists is a pattern.
		pattern := ""
		for _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist); _, err = os.Lstat(dir) {
			dir, pattern = filepath.Dir(filepath.Clean(dir)), filepath.Join(filepath.Base(dir), pattern)
		}
		if pattern == "" {
			found = append(found, path)
			continue
		}
		matches, _ := fs.Glob(os.DirFS(dir), pattern)
		for _, name := range matches {
			// What a link leads to is hidden, or not, by its own name.
			if match, _ := hostpath.Real(filepath.Join(dir, name)); strings.HasSuffix(match, "/"+name) {
				found = append(found, match)
			}
		}
		if len(matches) == 0 {
			absent = append(absent, path)
		}
	}
	return found, absent
}

func (l *layers) add(layer config.Layer, project string) {
	layer = anchor(layer, project)
	found, absent := Present(layer.Policy.Hide)
	layer.Policy.Hide = found
	l.under, l.absent = append(l.under, layer), append(l.absent, absent...)
}

// AbsorbFile takes the file of --policy into the flags. A lasting sandbox could otherwise edit it for its next start.
// What the file hides is returned apart, since it need not exist.
func AbsorbFile(asked policy.Policy) (merged policy.Policy, hides []string, err error) {
	named, err := readNamedPolicy(asked.File)
	if err != nil || asked.File == "" {
		return asked, nil, err
	}
	project, _ := realDir(cmp.Or(asked.Dir, named.Policy.Dir, "."))
	merged = anchor(named, project).Policy.YieldTo(asked.Isolation)
	asked.File, hides, merged.Hide = os.DevNull, merged.Hide, nil
	merged, err = merged.Changed(asked, nil)
	return merged, hides, err
}

// FixShape takes from the files what a lasting sandbox's own files depend on, so that no later edit changes it.
func FixShape(host Host, asked policy.Policy) (policy.Policy, error) {
	l, err := host.readLayers(asked)
	merged := config.Merge(l.with(asked))
	name, _, resolveErr := host.Resolve(asked)
	if asked.Backend = merged.Backend; name != cmp.Or(host.Local...) {
		asked.Backend = name // its files will suit only that one
	}
	asked.Workspace, asked.Disk = cmp.Or(merged.Workspace, string(host.usualWorkspace(name))), merged.Disk
	return asked, cmp.Or(err, resolveErr)
}

// FromFiles returns the settings that lie under some flags, if they can be read.
func FromFiles(host Host, asked policy.Policy) []config.Setting {
	l, _ := host.readLayers(asked)
	return config.Sources(l.under)
}
