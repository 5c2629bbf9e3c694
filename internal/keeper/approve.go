package keeper

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/registry"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/workspace"
)

// Review is what approving a project would approve. Package hutch documents the fields.
type Review struct {
	Project, File                      string
	Exists, Approved                   bool
	Grants, Restrictions, New, Dropped []config.Setting
	Remotes                            []string

	approval store.Approval
	// user is set if it needs approval too.
	user *userFile
}

// Resolve returns a real path, and follows no link that a sandbox could have planted.
func Resolve(host Host, path string) (string, error) {
	written, err := host.Store.Written()
	if err != nil {
		return "", err
	}
	found, err := (&plan{user: account{home: HomeDir()}, paths: hostpath.Resolver{Tainted: written}}).resolve(path)
	return found.Path, err
}

// ProjectAt is Resolve for a project, which is the current folder by default.
func ProjectAt(host Host, dir string) (string, error) {
	project, err := Resolve(host, cmp.Or(dir, "."))
	if err != nil {
		return "", hint.Wrap(fmt.Errorf("open the project: %w", err), "go to the project's folder, or name it")
	}
	return project, nil
}

// RemoteOf returns the URLs of a project's remote, if it has one.
func RemoteOf(ctx context.Context, host Host, project string) []string {
	repositories, program := workspace.FindRepositories(project, HomeDir(), host.Store.CacheDir()), host.FindProgram("git")
	if len(repositories) == 0 || program == "" || len(repositories[0].Top) > len(project) {
		return nil
	}
	repo := repositories[0]
	settings, _ := gitpair.LoadSettings(ctx, program, HomeDir(), repo.Top, repo.GitDir, repo.CommonDir, host.Store.CacheDir())
	return remoteURLs(settings)
}

func remoteURLs(settings gitpair.Settings) []string {
	if fetch, push := settings.Remote(); fetch != "" {
		return slices.Compact([]string{fetch, push})
	}
	return nil
}

// ReviewProject changes nothing.
func ReviewProject(ctx context.Context, host Host, dir string) (r Review, err error) {
	if r.Project, err = ProjectAt(host, dir); err != nil {
		return r, err
	}
	settings, settingsErr := config.Load(host.ConfigFile())
	last, approvalErr := host.Store.Approval(r.Project)
	known, knownErr := host.Store.Project(r.Project)
	f, err := readProjectFile(r.Project)
	if err = cmp.Or(err, settingsErr, approvalErr, knownErr); err != nil {
		return r, err
	}
	r.File, r.Exists, r.Remotes = f.Name, f.exists, RemoteOf(ctx, host, r.Project)
	r.Approved = (f.isApproved(last) || !f.exists && !last.Trusted) && slices.Equal(r.Remotes, known.Remotes)
	restrictions, grants := f.Split(config.Merge([]config.Layer{settings.Layer}), (&plan{host: host}).machineLimits())
	r.Grants, r.Restrictions = grants.Settings(), restrictions.Settings()
	if old, _ := config.Parse(f.Name, last.Content, false); last.Trusted {
		r.New, r.Dropped = config.Without(f.Settings(), old.Settings()), config.Without(old.Settings(), f.Settings())
	}
	r.approval = store.Approval{Trusted: f.exists, Content: f.content, Inputs: f.inputs()}
	for _, path := range slices.Sorted(maps.Keys(r.approval.Inputs)) {
		if old, had := last.Inputs[path]; had && old != r.approval.Inputs[path] {
			r.New = append(r.New, config.Setting{Key: "ca", Value: "has other certificates now, whose owners could pose as any host", From: path})
		}
	}
	return r, r.addUserFile(host, settings)
}

func (r *Review) addUserFile(host Host, settings config.Config) error {
	user := userFile{host.ConfigFile(), settings.Content}
	written, err := host.Store.Written()
	pinned, pinErr := user.pinned(host.Store, written)
	if err = cmp.Or(err, pinErr); err != nil || bytes.Equal(pinned, user.content) {
		return err
	}
	old, now := config.ParseUser(user.path, pinned).Settings(), settings.Layer.Settings()
	r.New, r.Dropped = append(r.New, config.Without(now, old)...), append(r.Dropped, config.Without(old, now)...)
	r.Approved, r.user = false, &user
	return nil
}

// Approve trusts just what was reviewed, whatever the file holds by now.
func (r *Review) Approve(host Host) error {
	if r.user != nil {
		if err := r.user.pin(host.Store); err != nil {
			return err
		}
	}
	return cmp.Or(host.Store.UpdateApproval(r.Project, func(a *store.Approval) error {
		a.Trusted, a.Content, a.Inputs = r.approval.Trusted, r.approval.Content, r.approval.Inputs
		return nil
	}), host.Store.UpdateProject(r.Project, func(known *store.Project) bool {
		known.Remotes = r.Remotes
		return true
	}))
}

// AllowAlways adds a rule to every sandbox of a project, from its next start.
func AllowAlways(host Host, project, rule string) error {
	// Without any route, since it must not keep a sandbox with other flags from starting.
	alone := network{registries: func() registry.Preset { return registry.Preset{} }}
	if _, err := alone.parseRules("--allow", []string{rule}); err != nil {
		return err
	}
	return host.Store.UpdateApproval(project, func(a *store.Approval) error {
		if !slices.Contains(a.Allowed, rule) {
			a.Allowed = append(a.Allowed, rule)
		}
		return nil
	})
}

// ForgetRule undoes AllowAlways.
func ForgetRule(host Host, project, rule string) error {
	return host.Store.UpdateApproval(project, func(a *store.Approval) error {
		if !slices.Contains(a.Allowed, rule) {
			return hint.Because(hint.NotFound, fmt.Errorf("%.300q is not always allowed in %s", rule, project), "`hutch explain` lists those that are")
		}
		a.Allowed = slices.DeleteFunc(a.Allowed, func(old string) bool { return old == rule })
		return nil
	})
}
