package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/work"
	"github.com/hutch/hutch/internal/workspace"
)

const (
	whySealed       = "git would run what is written there"
	defaultCopySize = "1GiB"
)

// gitIdentity are the variables that say who commits.
var gitIdentity = []string{"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"}

// protectProject masks the project's secrets, and seals every git directory
// wherever it shows. planGit then puts a private one in the place of each that it can.
func (p *plan) protectProject() (err error) {
	if p.known, err = p.host.Store.Project(p.project); err != nil {
		return err
	}
	p.repositories = workspace.FindRepositories(p.project, p.user.realHome, p.host.Store.CacheDir())
	history := workspace.History{Masked: hostpath.Strings(p.known.Masked), Tracked: hostpath.Strings(p.known.Tracked), Untouched: p.untouched}
	var masks []string
	masks, p.trackedEnv = workspace.Masks(p.project, p.repositories, history)
	for _, path := range masks {
		p.view.cover(cover{backend.Hide, path, whyMasked, coverAndFollow})
	}
	for _, repo := range p.repositories {
		if above := filepath.Join(repo.Top, config.ProjectFile); len(repo.Top) < len(p.project) && p.asked.File == "" {
			if _, err := os.Lstat(above); err == nil {
				p.notices = append(p.notices, fmt.Sprintf("%s does not apply in this folder; run hutch there, or name it with --policy", above))
			}
		}
		for _, dir := range slices.Compact([]string{filepath.Join(repo.Top, ".git"), repo.GitDir, repo.CommonDir}) {
			if dir != "" && !hostpath.Within(p.project, dir) {
				p.view.cover(cover{backend.Seal, dir, whySealed, stopIfMoved})
			}
		}
		// The user's `git status` enters any repository that appears at a submodule's path.
		for _, dir := range repo.Absent {
			if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
				dir = filepath.Join(dir, ".git")
			}
			if p.mode == policy.Live {
				p.view.cover(cover{backend.Seal, dir, "a submodule that is not checked out", stopIfMoved})
			}
		}
	}
	return nil
}

// planGit comes after every other mount and cover, since it must not undo any.
func (p *plan) planGit(ctx context.Context) error {
	limit, err := policy.ParseSize(cmp.Or(p.policy.CopyLimit, defaultCopySize))
	if err != nil {
		return fmt.Errorf("--copy-limit: %w", err)
	}
	record := work.Record{
		Name: p.name, Named: p.named, Backend: p.backendName, Project: hostpath.Name(p.project), Mode: p.mode,
		Snapshot: p.mode == policy.Copy || p.policy.Checkpoint, Limit: limit, Withheld: hostpath.Names(p.withheld()),
	}
	machine := p.host.Machine(ctx)
	program := p.paths.Program(filepath.SplitList(os.Getenv("PATH")), "git")
	if program == "" && record.Snapshot {
		return hint.Wrap(errors.New("a copy or a checkpoint needs git, which is not on PATH"), "install git")
	}
	if program != "" {
		if record.Pairs, err = p.pairs(ctx, program, record.Snapshot); err != nil {
			return err
		}
	}
	if p.project == "" {
		return nil
	}
	if p.work = work.New(machine, record); p.task != nil {
		p.work = p.task.Copy
	} else if p.resumes && p.mode == policy.Copy && work.IsWaiting(machine, p.name) {
		if p.work, err = work.Resume(machine, p.name, p.project); err != nil {
			return err
		}
	}
	for _, pair := range p.work.Pairs {
		if pair.InPlace && p.traits == nil {
			return hint.Wrap(errors.New("this copy was made for a backend that cannot mount"), "go on with that backend, or first `hutch merge "+hint.ShellWord(p.name)+"`")
		}
		p.addGitMounts(pair)
	}
	return nil
}

// withheld returns the host's paths that read as empty inside.
func (p *plan) withheld() []string {
	var paths []string
	for _, c := range p.view.covers {
		if c.kind == backend.Hide && (c.role != coverAgain) {
			paths = append(paths, c.path)
		}
	}
	return paths
}

// pairs also gives the private home the user's name and email.
func (p *plan) pairs(ctx context.Context, program string, coverProject bool) ([]*gitpair.Pair, error) {
	var pairs []*gitpair.Pair
	for _, repo := range p.repositories {
		if p.leftAsAsked(repo) {
			continue
		}
		pair, err := p.pair(ctx, program, repo)
		if err != nil {
			p.notices = append(p.notices, strings.Join(append([]string{fmt.Sprintf("git will not work in %s: %v", repo.Top, err)}, hint.Of(err)...), "; "))
			continue
		}
		pairs = append(pairs, pair)
	}
	var settings gitpair.Settings
	if len(pairs) > 0 && hostpath.Within(p.project, string(pairs[0].Top)) {
		settings = pairs[0].Settings
		p.remotes = remoteURLs(settings)
	} else {
		// Without them the fallback below will do.
		settings, _ = gitpair.LoadSettings(ctx, program, p.user.home, "", "", "", p.host.Store.CacheDir())
		if coverProject {
			pairs = slices.Insert(pairs, 0, &gitpair.Pair{Top: hostpath.Name(p.project), Settings: settings})
		}
	}
	// On a CI machine nobody has a name, and git would refuse to commit.
	settings.Carried = append([]gitpair.Setting{
		{Key: "user.name", Value: p.user.name}, {Key: "user.email", Value: p.user.name + "@hutch.invalid"},
	}, settings.Carried...)
	p.homeFiles[".config/git/config"] = settings.Only("user.name", "user.email", "init.defaultbranch")
	if p.onImage() {
		// With --user, the project is another account's.
		p.homeFiles[".config/git/config"] = append(p.homeFiles[".config/git/config"], "[safe]\n\tdirectory = *\n"...)
	}
	p.pass(gitIdentity)
	return pairs, nil
}

// leftAsAsked reports whether the user has said what should become of a repository's .git.
func (p *plan) leftAsAsked(repo *workspace.Repository) bool {
	dotGit := filepath.Join(repo.Top, ".git")
	return slices.Contains(p.view.granted, dotGit) || hostpath.WithinAny(dotGit, p.view.hidden) ||
		slices.ContainsFunc(p.view.covers, func(c cover) bool { return c.why == "--ro" && hostpath.Within(dotGit, c.path) })
}

func (p *plan) pair(ctx context.Context, program string, repo *workspace.Repository) (*gitpair.Pair, error) {
	if _, err := os.Lstat(filepath.Join(repo.GitDir, "HEAD")); repo.GitDir == "" || err != nil {
		return nil, errors.New("its .git leads to no repository")
	}
	objects, err := gitpair.Objects(repo.CommonDir)
	if err != nil {
		return nil, err
	}
	doubtful := slices.DeleteFunc(slices.Clone(objects), func(dir string) bool { return dir == filepath.Join(repo.CommonDir, "objects") })
	if !repo.Vouched {
		doubtful = append(doubtful, repo.CommonDir, repo.GitDir)
	}
	for _, dir := range doubtful {
		if err := p.vouch(dir); err != nil {
			return nil, err
		}
	}
	for _, dir := range append(objects, repo.CommonDir, repo.GitDir) {
		if p.tooWideToShare(dir) != "" || hostpath.Within(p.project, dir) || slices.ContainsFunc(p.view.covers, func(c cover) bool {
			return c.role == coverAndFollow && (hostpath.Within(c.path, dir) || hostpath.Within(dir, c.path))
		}) {
			return nil, fmt.Errorf("%s is, or holds, something that the sandbox must not have", dir)
		}
	}
	pair := &gitpair.Pair{
		Top: hostpath.Name(repo.Top), GitDir: hostpath.Name(repo.GitDir), CommonDir: hostpath.Name(repo.CommonDir),
		Pointer: repo.Pointer, InPlace: p.traits != nil, IDSize: repo.IDSize(),
	}
	for _, dir := range objects {
		pair.Objects = append(pair.Objects, hostpath.Name(dir))
	}
	if len(repo.Top) < len(p.project) && p.traits != nil {
		return nil, hint.Wrap(fmt.Errorf("the %s backend cannot give a sandbox part of a repository", p.backendName), "run hutch at its top")
	}
	if len(repo.Top) < len(p.project) {
		pair.Prefix = hostpath.Name(p.project[len(repo.Top)+1:] + "/")
	}
	pair.Settings, err = gitpair.LoadSettings(ctx, program, p.user.home, repo.Top, repo.GitDir, repo.CommonDir, p.host.Store.CacheDir())
	return pair, err
}

// vouch accepts a folder that a .git leads to, if no sandbox can have planted the way there.
func (p *plan) vouch(dir string) error {
	if !p.untouched && !slices.Contains(p.known.Vouched, hostpath.Name(dir)) && !hostpath.WithinAny(dir, p.view.granted) {
		return hint.Wrap(fmt.Errorf("it leads to %s, and a sandbox could have made it do so", dir), "if that is right, run once with --ro "+dir)
	}
	p.vouched = append(p.vouched, dir)
	return nil
}

func (p *plan) addGitMounts(pair *gitpair.Pair) {
	v, top := &p.view, string(pair.Top)
	if pair.Prefix != "" {
		p.env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1" // the workspace is a mount of its own
	}
	if pair.Prefix != "" && !showsHost(v.holder(top)) {
		v.add(backend.Mount{Kind: backend.Memory, Target: top, Writable: true}, "the rest of the repository's tree: empty, in memory")
		for _, path := range pair.RuleFiles() {
			if !hostpath.WithinAny(path, v.hidden) {
				v.add(backend.Mount{Kind: backend.Shared, Source: path, Target: path}, "git's rules for the workspace")
			}
		}
	}
	for _, m := range pair.Mounts() {
		why := "git's objects"
		if m.Kind == backend.Private {
			why = "the sandbox's own git directory"
		}
		v.add(m, why)
	}
	if p.mode == policy.Live {
		p.sealSettings(pair)
	}
}

// sealSettings covers the hooks and the included settings that lie in the project, which are as good as .git itself.
func (p *plan) sealSettings(pair *gitpair.Pair) {
	var sealed []string
	for _, path := range hostpath.Strings(pair.Settings.Files) {
		if path == p.project {
			p.notices = append(p.notices, "git's hooks are in the project's top folder, where the sandbox can change them; --copy prevents that")
		}
		if !hostpath.Within(path, p.project) || path == p.project || strings.Contains(path, "/.git/") || hostpath.WithinAny(path, slices.Concat(sealed, p.view.granted)) {
			continue
		}
		c := cover{backend.Seal, path, whySealed, coverAgain}
		if _, err := os.Lstat(path); err != nil {
			c.role = stopIfMoved
		}
		p.view.cover(c)
		if sealed = append(sealed, path); filepath.Base(path) == ".husky" {
			p.env["HUSKY"] = "0" // or `npm install` would fail at writing its hooks
		}
	}
}
