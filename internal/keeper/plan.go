// Package keeper owns one sandbox from outside: it turns a policy into a plan,
// has a backend build the wall, and runs the gate and the command.
package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/agent"
	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/backend/builtin"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/login"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/trust"
	"github.com/hutch/hutch/internal/vault"
	"github.com/hutch/hutch/internal/work"
	"github.com/hutch/hutch/internal/workspace"
)

const hostname = "hutch"

// Host is what a keeper needs of its machine, beside this process's environment and folder.
type Host struct {
	Store    *store.Store
	Program  string
	Backends map[string]backend.Backend
	// Local names those that need no other program, the best first.
	Local []string
	// Prove, if set, is asked before each start of a backend that is Unproven.
	Prove func(ctx context.Context, host Host, name string, notify func(string)) error
	// Fixtures are made-up secrets, by name, that come before the vault's.
	Fixtures map[string]string
}

// NewHost returns one with the built-in backends.
func NewHost(state *store.Store, program string, prove func(context.Context, Host, string, func(string)) error) Host {
	h := Host{Store: state, Program: program, Backends: builtin.Backends(), Prove: prove}
	for _, local := range builtin.Local() {
		h.Local = append(h.Local, local.Name)
	}
	return h
}

// ConfigFile is where the user's config.toml is, or would be.
func (h Host) ConfigFile() string { return config.Path(HomeDir(), h.Store.Root()) }

// plan is a checked policy, worked out for one command. Making it starts nothing.
type plan struct {
	host Host
	name string
	// named means that the user chose the name, and so may ask for it later.
	named bool
	// lasting is set for a sandbox that outlives its commands. resumes lets planning take up its waiting copy.
	lasting, resumes bool
	// explains means that it will not start, so that no image is fetched for it.
	explains bool
	// created and pins are a lasting sandbox's.
	created time.Time
	pins    map[string]string
	// task is set for a plan's. Its work is then the caller's to make and to end.
	task *Task
	// lender names the lasting sandbox that it works for. It has that one's secrets, and no others, and a home of its own.
	lender string
	// saved is set if it goes on from a sleep on disk.
	saved *store.Saved
	// services run beside it. serves is set if it is one itself.
	services []*service
	serves   *policy.Service
	// policy is asked, which the flags give, laid over layers.
	asked, policy policy.Policy
	layers        layers
	backendName   string
	backend       backend.Backend
	// cool undoes warm, unless the sandbox has started.
	cool func()
	// argument is what follows a colon in backendName. interior is nil without one.
	argument string
	interior *backend.Interior
	// traits is nil unless the backend cannot mount. isRoom means that the sandbox is for hutch's own git.
	traits *backend.Traits
	isRoom bool
	// walled means that the files are the sandbox's own, and gated that it has a gate.
	walled, gated bool
	args          []string
	user          account
	agent         *agent.Profile
	paths         hostpath.Resolver

	mode policy.WorkspaceMode
	// project is the workspace's real path on the host; "" if it is private.
	project string
	// ownDir holds the private home, and dir is where the command starts.
	ownDir, dir string
	// wallDir is the backend's own, if it has an interior or traits.
	wallDir string
	// newlyWritten are the writable folders that the store does not list yet.
	newlyWritten []string
	// untouched means that no sandbox has been able to write the project yet.
	untouched bool
	// known is what earlier runs recorded, and trackedEnv and vouched are what this one will.
	known               *store.Project
	trackedEnv, vouched []string
	repositories        []*workspace.Repository
	// work is nil without a project, or without a wall.
	work *work.Work

	view      view
	network   network
	limits    policy.Limits
	ports     []policy.Port
	autoPorts bool
	// revealed are the secrets that go inside as they are.
	revealed []vault.Entry
	// remote and login are nil unless the policy has a use for them. They outlast a revision.
	remote *remote
	login  *login.Session
	// remotes are the URLs of the project's remote.
	remotes []string
	// wallEnv is env before the network and the user have added to it.
	env, wallEnv map[string]string
	// standIns outlast a revision, since running processes hold them.
	standIns map[string]string
	envFiles map[string][]string
	// revises means that the sandbox runs already. A secret that has left the vault is then withdrawn, and no error.
	revises bool
	// defaultDisk is a lasting sandbox's, which must not shrink as it fills the disk.
	defaultDisk int64
	// missingPackages are the packageFolders that a live project lacked at the start.
	missingPackages []string
	// homeFiles are written into the private home.
	homeFiles map[string][]byte
	// extraRoots are the certificates of --ca.
	extraRoots []byte
	roots      trust.Roots
	javaStore  bool
	notices    []string
}

// newPlan only reads the policy's files and chooses the backend, so that it can begin. complete must follow.
func newPlan(host Host, asked policy.Policy, command Command) (*plan, error) {
	asked = WithJoinedPath(asked)
	under, err := host.readLayers(asked)
	if err != nil {
		return nil, err
	}
	return planOver(host, under, asked, command)
}

func planOver(host Host, under layers, asked policy.Policy, command Command) (*plan, error) {
	p := &plan{host: host, layers: under, args: command.Args, env: map[string]string{}, standIns: map[string]string{}, envFiles: map[string][]string{}, homeFiles: map[string][]byte{}}
	p.name, p.named, p.notices = cmp.Or(command.Name, store.NewName()), command.Name != "", under.notices
	p.ask(asked)
	for flag, value := range map[string]string{"isolation": asked.Isolation, "login": asked.Login, "github": asked.GitHub} {
		if err := policy.CheckChoice(flag, value); err != nil {
			return nil, err
		}
	}
	return p, cmp.Or(store.CheckName(p.name), p.chooseBackend())
}

// ask lays the flags over the files, which are for runs and lasting sandboxes alike.
func (p *plan) ask(asked policy.Policy) {
	p.asked, p.policy = asked, config.Merge(p.layers.with(asked))
	if p.lasting || p.policy.Workspace != "" && p.policy.Workspace != string(policy.Live) {
		p.policy.Checkpoint = asked.Checkpoint
	}
	if !p.lasting {
		p.policy.Idle, p.policy.StopAfter = asked.Idle, asked.StopAfter
	}
}

func (p *plan) folder() store.Folder { return p.host.Store.Folder(p.name) }

// complete checks the policy and works it out. progress is told of slow steps. release must follow.
func (p *plan) complete(ctx context.Context, progress func(string)) (err error) {
	p.paths.Folders = new(sync.Map)
	defer func() { p.paths.Folders = nil }()
	if p.user, err = currentAccount(); err != nil {
		return err
	}
	if err := p.chooseModes(); err != nil {
		return err
	}
	if err := p.chooseWorkspace(); err != nil {
		return err
	}
	if err := cmp.Or(p.showAtWorkspace(), p.checkAccount()); err != nil {
		return err
	}
	if err := p.openBackend(ctx, progress); err != nil {
		return err
	}
	if err := p.makeAccount(); err != nil {
		return err
	}
	if len(p.args) == 0 {
		p.args = []string{p.user.shell}
	}
	p.chooseFolders()
	if err := p.chooseLimits(); err != nil {
		return err
	}
	p.passEnvironment()
	if p.walled {
		if err := p.planWall(ctx, progress); err != nil {
			return err
		}
	} else if p.gated {
		if err := p.planVisit(ctx); err != nil {
			return err
		}
	}
	return p.addUserEnvironment()
}

func (p *plan) chooseFolders() {
	switch {
	case p.lasting && p.serves != nil:
		p.ownDir = filepath.Join(p.folder().Path(store.OwnFiles), "services", p.serves.Name)
	case p.lasting:
		p.ownDir = p.folder().Path(store.OwnFiles)
	case p.serves != nil || p.lender != "":
		p.ownDir = p.host.Store.ScratchPath()
	}
	switch {
	case p.interior == nil && p.traits == nil:
	case !p.walled:
		p.placeVisitor()
	case p.lasting || p.hasScratch():
		p.wallDir = filepath.Join(p.ownDir, "wall")
	default:
		p.wallDir = p.host.Store.ScratchPath()
	}
}

// hasScratch reports whether ownDir lasts only as long as the sandbox runs.
func (p *plan) hasScratch() bool {
	return !p.lasting && (p.mode == policy.Private || p.serves != nil || p.lender != "")
}

// makeScratch makes the folders that last only as long as the sandbox runs.
func (p *plan) makeScratch() (remove func() error, err error) {
	dir := p.wallDir
	if p.hasScratch() {
		dir = p.ownDir
	}
	if dir == "" || p.lasting {
		return func() error { return nil }, nil
	}
	scratch, err := store.NewScratch(dir)
	return scratch.Remove, err
}

// planVisit is planWall for another's container, where only the secrets are hutch's to keep.
func (p *plan) planVisit(ctx context.Context) error {
	if err := p.planTrust(); err != nil {
		return err
	}
	p.wallEnv = maps.Clone(p.env)
	if err := p.planNetwork(ctx, func(string) {}); err != nil {
		return err
	}
	if files := p.secretFiles(); len(files) > 0 {
		return hint.Wrap(fmt.Errorf("--reveal %s: it is a file, and hutch puts none in a container of yours", files[0].Name), "mount it there yourself, or use --backend image:IMAGE")
	}
	return nil
}

func (p *plan) planWall(ctx context.Context, progress func(string)) error {
	shares, err := p.parseShares()
	if err != nil {
		return err
	}
	if err := p.planTrust(); err != nil {
		return err
	}
	if err := p.planFiles(shares); err != nil {
		return err
	}
	if p.serves == nil {
		if err := p.planGit(ctx); err != nil {
			return err
		}
	}
	if err := cmp.Or(p.planRemote(ctx), p.planLogin(), p.planServices(ctx, progress)); err != nil {
		return err
	}
	if p.planBrowser(); p.traits != nil {
		p.planGitShim()
		p.setPlaceVariables()
	}
	p.wallEnv = maps.Clone(p.env)
	if err := p.planNetwork(ctx, progress); err != nil {
		return err
	}
	if p.traits == nil {
		return p.addSecretFiles()
	}
	if files := p.secretFiles(); len(files) > 0 {
		return hint.Wrap(fmt.Errorf("--reveal %s: the %s backend could give a file only by writing it to disk", files[0].Name, p.backendName), "store it as a variable, or use another backend")
	}
	_, _, err = p.grants()
	return err
}

// revised works out a policy that has the same files as p's.
func (p plan) revised(ctx context.Context, asked policy.Policy) (*plan, error) {
	p.env, p.homeFiles, p.notices = maps.Clone(p.wallEnv), map[string][]byte{}, nil
	p.ask(asked)
	p.revises = true
	p.network = network{registries: p.network.registries}
	err := cmp.Or(p.chooseLimits(), p.planNetwork(ctx, func(string) {}), p.addUserEnvironment())
	return &p, err
}

func (p *plan) chooseModes() (err error) {
	if p.mode, err = policy.ParseWorkspaceMode(p.policy.Workspace); err != nil {
		return err
	}
	if p.policy.Workspace == "" && !p.policy.Checkpoint {
		p.mode = p.host.usualWorkspace(p.backendName)
	}
	if p.policy.Checkpoint && p.mode != policy.Live {
		return hint.Wrap(fmt.Errorf("a %s workspace changes nothing that --checkpoint could undo", p.mode), "drop one of the two")
	}
	if p.lasting && p.policy.Checkpoint {
		return hint.Wrap(errors.New("a lasting sandbox has no --checkpoint"), "use --copy, or `hutch run --checkpoint`")
	}
	if p.lasting && !p.gated {
		return hint.Wrap(fmt.Errorf("the %s backend cannot keep a lasting sandbox", p.backendName), "use --backend native, or `hutch run`")
	}
	if !p.lasting && (p.policy.Idle != 0 || p.policy.StopAfter != 0) {
		return hint.Wrap(errors.New("--idle and --stop-after are for lasting sandboxes"), "use `hutch create`, or --timeout")
	}
	if p.policy.Timeout < 0 {
		return hint.Wrap(errors.New("the timeout is negative"), "write it like 90s or 15m")
	}
	p.agent, err = agent.Choose(p.policy.Agent, cmp.Or(p.args[:min(len(p.args), 1)]...))
	return err
}

func (p *plan) chooseWorkspace() (err error) {
	if p.paths.Tainted, err = p.host.Store.Written(); err != nil {
		return err
	}
	if err := p.layers.user.check(p.host.Store, p.paths.Tainted); err != nil {
		return err
	}
	if p.mode == policy.Private {
		if p.policy.Dir != "" {
			return hint.Wrap(errors.New("a private workspace has no project, but -C names one"), "drop -C, or share the folder with --ro")
		}
		p.ownDir, p.dir = p.host.Store.ScratchPath(), filepath.VolumeName(p.host.Store.Dir)+filepath.FromSlash("/workspace")
		return nil
	}
	found, err := p.resolve(cmp.Or(p.policy.Dir, "."))
	if err == nil && !found.Mode.IsDir() {
		err = fmt.Errorf("%s is not a folder", found.Path)
	}
	if err != nil && p.lasting {
		return hint.Wrap(fmt.Errorf("open the project: %w", err), "move it back; the sandbox's own files are in "+p.folder().Dir)
	}
	if err != nil {
		return hint.Wrap(fmt.Errorf("open the project: %w", err), "go to the project's folder, or name it with -C DIR")
	}
	p.project, p.dir, p.ownDir = found.Path, found.Path, p.host.Store.ProjectDir(found.Path)
	if !p.walled {
		return nil
	}
	if what := p.tooWideToShare(p.project); what != "" {
		return hint.Wrap(fmt.Errorf("%s cannot be a workspace: it is %s", p.project, what),
			"go to a project's folder or name it with -C DIR, or start with no project: --workspace private")
	}
	p.untouched = !hostpath.WithinAny(p.project, p.paths.Tainted)
	p.taint(p.project, p.mode != policy.ReadOnly) // a copy's files may be merged
	return nil
}

// tooWideToShare says what a folder is, if a sandbox must never have it.
func (p *plan) tooWideToShare(path string) string {
	switch {
	case isRoot(path):
		return "the whole machine"
	case path == p.user.realHome:
		return "your home folder"
	case hostpath.Within(p.user.realHome, path):
		return "above your home folder"
	case hostpath.Within(path, p.host.Store.Root()):
		return "hutch's own state"
	case slices.Contains(p.systemFolders(), path), path == "/run", path == "/var", path == "/dev",
		hostpath.WithinAny(path, []string{"/proc", "/sys"}):
		return "a system folder"
	}
	return ""
}

// taint stops trusting a folder's links and programs, for good if this sandbox can write it.
func (p *plan) taint(dir string, written bool) {
	if slices.Contains(p.paths.Tainted, dir) {
		return
	}
	if p.paths.Tainted = append(p.paths.Tainted, dir); written {
		p.newlyWritten = append(p.newlyWritten, dir)
	}
}

// resolve finds a path that the user gave.
func (p *plan) resolve(path string) (hostpath.Resolved, error) {
	absolute, err := p.absolute(path)
	if err != nil {
		return hostpath.Resolved{}, err
	}
	found, err := p.paths.Resolve(absolute)
	// Even within the project, a planted link could turn a grant for data into one for .env.
	if i := slices.IndexFunc(found.Links, func(l hostpath.Link) bool { return hostpath.WithinAny(l.Path, p.paths.Tainted) }); i >= 0 {
		err = &hostpath.PlantedLinkError{Link: found.Links[i].Path, Target: found.Path}
	}
	if planted := (*hostpath.PlantedLinkError)(nil); errors.As(err, &planted) {
		return found, hint.Wrap(err, "if you mean that place, name it: "+planted.Target)
	}
	if failure := (*os.PathError)(nil); errors.As(err, &failure) {
		err = fmt.Errorf("%s: %w", filepath.Clean(absolute), failure.Err)
	}
	return found, err
}

func (p *plan) absolute(path string) (string, error) {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return p.user.home + path[1:], nil
	}
	if filepath.IsAbs(path) {
		return path, nil
	}
	// Not $PWD: the folder that the user is in is the one they mean, however they got there.
	dir, err := syscall.Getwd()
	return dir + string(filepath.Separator) + path, err
}
