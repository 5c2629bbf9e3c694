// Package keeper owns one sandbox from outside: it turns a policy into a plan,
// has a backend build the wall, and runs the gate and the command.
package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/agent"
	"github.com/hutch/hutch/internal/backend"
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
