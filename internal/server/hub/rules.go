package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/server/team"
)

// Rules say what a caller may choose. The dashboard's user may also do what CheckOperator guards.
type Rules struct {
	hub *Hub
	// Base is laid under each sandbox. Net is the widest mode that a caller may have.
	Base    policy.Policy
	Net     policy.NetMode
	permits []string
	// Org is "" for the operator's. The limits of Quota are in Base already.
	Org   string
	Quota team.Quota
}

// freeKeys reach nothing of the host's, or have a check of their own.
var freeKeys = strings.Fields(`isolation backend user account workspace copy-limit env net allow deny no-presets no-secrets secret reveal inspect trace service
	cpus memory disk pids cpu-time address-space open-files file-size timeout idle stop-after`)

// The Permits that are not keys of a policy.
const (
	permitHost    = "host"    // the backends host, container:NAME and firecracker:VM-ID:HOST-PATH
	permitImages  = "images"  // pulling, importing and removing them
	permitSecrets = "secrets" // every scope of the vault
)

// Permits lists what an operator can add to a caller's choices.
func Permits() []string {
	permits := []string{permitHost, permitImages, permitSecrets}
	for _, key := range policy.Keys() {
		if !slices.Contains(freeKeys, key.Name) && key.Name != "policy" && key.Name != "env-file" {
			permits = append(permits, key.Name)
		}
	}
	return permits
}

func readRules(h *Hub, settings Settings) (r Rules, err error) {
	r = Rules{hub: h, permits: settings.Permits}
	for _, permit := range r.permits {
		if !slices.Contains(Permits(), permit) {
			return r, hint.Wrap(fmt.Errorf("--permit cannot be %.40q", permit), "it takes "+strings.Join(Permits(), ", "))
		}
	}
	base, hides, err := keeper.AbsorbFile(policy.Policy{File: settings.PolicyFile})
	user, configErr := config.Load(h.Host.ConfigFile())
	if err = cmp.Or(err, configErr); err != nil {
		return r, err
	}
	base.File, base.Hide = "", hides
	both := config.Merge([]config.Layer{user.Layer, {Policy: base}})
	r.Base, r.Net = base, policy.NetMode(cmp.Or(both.Net, string(policy.NetOpen)))
	if r.Base.Isolation = both.Isolation; both.NoPresets {
		r.Base.NoPresets = true
	}
	return r, nil
}

// own is what the operator's files say now.
func (r Rules) own() (policy.Policy, error) {
	user, err := config.Load(r.hub.Host.ConfigFile())
	return config.Merge([]config.Layer{user.Layer, {Policy: r.Base}}), err
}

func forbid(what, permit string) error {
	next := "the operator sets that limit; an organisation's owner can only narrow it"
	if permit != "" {
		next = "the operator can start hutchd with --permit " + permit + ", which is not for members"
	}
	return hint.Because(hint.Denied, errors.New("this server does not let a caller "+what), next)
}

// CheckOperator refuses something that reaches beyond one sandbox, unless the dashboard asks.
func (Rules) CheckOperator(ctx context.Context, what string) error {
	if CallerOf(ctx).Operator {
		return nil
	}
	return forbid(what, "")
}

func (r Rules) checkPermit(ctx context.Context, permit, what string) error {
	if CallerOf(ctx).Operator || slices.Contains(r.permits, permit) {
		return nil
	}
	return forbid(what, permit)
}

// CheckImages guards changes to the image store, since a pull is a request from the host, with its logins.
func (r Rules) CheckImages(ctx context.Context) error {
	return r.checkPermit(ctx, permitImages, "fetch or remove images")
}

// CheckScope guards a scope of the vault.
func (r Rules) CheckScope(ctx context.Context, scope string) error {
	if strings.HasPrefix(scope, "sandbox:") {
		return nil
	}
	if r.Org != "" {
		return hint.Because(hint.Denied, errors.New("a member's secret belongs to one sandbox"), "give a scope like --scope sandbox:personal")
	}
	return r.checkPermit(ctx, permitSecrets, "use a scope other than sandbox:NAME")
}

// Whole returns the policy for a new sandbox.
func (r Rules) Whole(ctx context.Context, name string, asked hutch.Policy, seed string) (hutch.Policy, error) {
	if seed != "" && r.CheckScope(ctx, "") != nil {
		return asked, forbid("seed a vault", permitSecrets)
	}
	if err := r.check(ctx, name, policy.Policy(asked)); err != nil {
		return asked, err
	}
	whole, err := r.Base.Changed(policy.Policy(asked), nil)
	if asked.Workspace == string(policy.Private) && asked.Dir == "" {
		whole.Dir = ""
	}
	if whole.Dir == "" {
		if mode := policy.WorkspaceMode(asked.Workspace); mode != "" && mode != policy.Private {
			return asked, forbid("have the server's own folder as a project", "project")
		}
		whole.Workspace = string(policy.Private)
	} else if own, ownErr := r.own(); asked.Dir == "" && (ownErr != nil || isWider(asked.Workspace, own.Workspace)) {
		return asked, cmp.Or(ownErr, forbid("choose a wider workspace than "+own.Workspace, ""))
	}
	// As a flag, it would win over a project's own file.
	if own, _ := r.own(); whole.Pids+own.Pids+whole.Dir == "" && r.hasLimits(cmp.Or(whole.Backend, own.Backend)) {
		whole.Pids = policy.CrowdPids
	}
	return hutch.Policy(whole), err
}

// hasLimits is true of auto, which picks no backend without.
func (r Rules) hasLimits(backend string) bool {
	kind, _, _ := strings.Cut(backend, ":")
	wall, known := r.hub.Host.Backends[kind]
	return !known || wall.Enforces().Limits
}

// isWider compares modes of a workspace. A copy is wider than readonly, since it can be merged.
func isWider(asked, than string) bool {
	modes := policy.Choices["workspace"]
	return slices.Index(modes, asked) > slices.Index(modes, cmp.Or(than, string(policy.Live)))
}

// Change returns what to set in a sandbox, with the operator's own values in the place of those that are reset.
func (r Rules) Change(ctx context.Context, name string, change hutch.Policy, reset []string) (hutch.Policy, error) {
	keys := make([]string, len(reset))
	for i, key := range reset {
		keys[i] = strings.TrimLeft(key, "-")
		// A reset may lift a restriction that the sandbox's owner chose.
		if !slices.Contains(freeKeys, keys[i]) || slices.Contains([]string{"workspace", "backend", "isolation"}, keys[i]) {
			if err := r.checkPermit(ctx, keys[i], "reset "+fmt.Sprintf("%.40s", key)); err != nil {
				return change, err
			}
		}
	}
	if change.Workspace != "" {
		spec, err := r.hub.Sandbox(name).Spec()
		if err == nil && isWider(change.Workspace, spec.Policy.Workspace) {
			err = r.checkPermit(ctx, "project", "choose a wider workspace than "+spec.Policy.Workspace)
		}
		if err != nil {
			return change, err
		}
	}
	if err := r.check(ctx, name, policy.Policy(change)); err != nil {
		return change, err
	}
	whole, err := r.Base.Only(keys...).Changed(policy.Policy(change), nil)
	return hutch.Policy(whole), err
}

func (r Rules) check(ctx context.Context, name string, asked policy.Policy) error {
	for _, key := range policy.Keys() {
		if !slices.Contains(freeKeys, key.Name) && !slices.Contains(r.permits, key.Name) && len(asked.Get(key.Name)) > 0 && (key.Name != "agent" || asked.Agent != "none") {
			return forbid("choose "+key.Name, map[bool]string{true: key.Name}[slices.Contains(Permits(), key.Name)])
		}
	}
	if slices.ContainsFunc(asked.Services, func(service string) bool { return !slices.Contains(policy.KnownServices, service) }) {
		return forbid("define a service", "")
	}
	if asked.Isolation != "" && r.Base.Isolation != "" && asked.Isolation != r.Base.Isolation {
		return forbid("choose isolation", "")
	}
	return cmp.Or(r.checkBackend(ctx, asked.Backend), r.CheckNetwork(ctx, asked), r.checkLimits(asked), r.checkBaseURLs(ctx, name, asked.Env),
		r.CheckCommand(ctx, name, asked.Env, asked.Secrets, asked.Reveal...))
}

func (r Rules) checkBackend(ctx context.Context, backend string) error {
	kind, image, _ := strings.Cut(backend, ":")
	usual, theirs := r.Base.Backend, keeper.Visits(backend) || keeper.JoinedPath(backend) != ""
	// A kernel of its own, or a pod, is a floor, wherever the operator has asked for it.
	if files, err := r.own(); err != nil {
		return err
	} else if inMachine, _ := keeper.IsMachine(files.Backend); inMachine || keeper.OutlivesMachine(files.Backend) {
		usual = files.Backend
	}
	own, _, _ := strings.Cut(usual, ":")
	inMachine, onImage := keeper.IsMachine(backend)
	switch {
	case backend == "" || backend == usual:
		return nil
	case (kind == "host" || theirs) && !slices.Contains(r.permits, permitHost):
		return forbid("choose the backend "+kind, permitHost)
	case own != "" && own != "auto" && kind != own:
		return forbid("choose another kind of backend than "+own, "")
	case image == "" || theirs || inMachine && !onImage || r.CheckImages(ctx) == nil:
		return nil
	}
	stored, err := r.hub.Client.Images(ctx)
	if err != nil || slices.ContainsFunc(stored, func(i hutch.Image) bool { return i.Name == image || i.Name == image+":latest" }) {
		return err
	}
	return hint.Wrap(forbid("fetch images", permitImages), fmt.Sprintf("or first run `hutch image pull %s` there", hint.ShellWord(fmt.Sprintf("%.200s", image))))
}

// CheckNetwork refuses a mode or an allow that is wider than the operator's.
func (r Rules) CheckNetwork(ctx context.Context, asked policy.Policy) error {
	mode := policy.NetMode(asked.Net)
	if asked.Isolation == "strict" && mode == "" {
		mode = policy.NetAsk
	}
	if narrower(mode, r.Net) != mode {
		return r.CheckOperator(ctx, fmt.Sprintf("choose a wider network than --net %s", r.Net))
	}
	own, err := r.own()
	for _, rule := range asked.Allow {
		if !slices.Contains(r.Base.Allow, rule) && (r.Net != policy.NetOpen || mayLift(rule, own)) {
			return r.CheckOperator(ctx, fmt.Sprintf("allow %.200q", rule))
		}
	}
	return err
}

// mayLift reports whether an allow could widen the request rules that hold the operator's secrets even under --net open.
func mayLift(allow string, own policy.Policy) bool {
	asked, unreadable := policy.ParseRule(allow)
	asked.Port = 0
	return len(own.Secrets) > 0 && slices.ContainsFunc(own.Allow, func(text string) bool {
		held, err := policy.ParseRule(text)
		held.Port = 0
		return text != allow && err == nil && held.Path != "" && (unreadable != nil || asked.Covers(held.Pattern) || held.Covers(asked.Pattern))
	})
}

// Ceiling is the operator's limits, or where there are none, the ceiling in config.toml.
func (r Rules) Ceiling() (policy.Limits, error) {
	ceiling, err := keeper.Ceiling(r.hub.Host)
	if err != nil {
		return ceiling, err
	}
	return r.Base.Limits(ceiling)
}

func (r Rules) checkLimits(asked policy.Policy) error {
	if asked.Timeout > 0 && r.Base.Timeout > 0 && asked.Timeout > r.Base.Timeout {
		return forbid(fmt.Sprint("choose a timeout over ", r.Base.Timeout), "")
	}
	wanted, err := asked.Limits(policy.Limits{})
	if err != nil || wanted == (policy.Limits{}) {
		return err
	}
	most, err := r.Ceiling()
	over := func(wanted, most int64) bool { return most > 0 && wanted > most }
	if err == nil && (wanted.CPUs > most.CPUs || over(wanted.Memory, most.Memory) || over(wanted.Disk, most.Disk) || over(wanted.Pids, most.Pids) ||
		over(wanted.CPUSeconds, most.CPUSeconds) || over(wanted.AddressSpace, most.AddressSpace) || over(wanted.OpenFiles, most.OpenFiles) || over(wanted.FileSize, most.FileSize)) {
		return forbid(fmt.Sprintf("go over its limits, which are %g CPUs, %s of memory, %s of disk and %d threads", most.CPUs, policy.FormatSize(most.Memory), policy.FormatSize(most.Disk), most.Pids), "")
	}
	return err
}

// CheckBoost refuses one that would pass the operator's limits.
func (r Rules) CheckBoost(ctx context.Context) error {
	if r.Base.CPUs+r.Base.Memory+r.Base.Disk+r.Base.Pids == "" {
		return nil
	}
	return r.CheckOperator(ctx, "go over its limits")
}
