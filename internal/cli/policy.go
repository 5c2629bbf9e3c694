package cli

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/policy"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/agent"
	"github.com/hutch/hutch/internal/backend/builtin"
	"github.com/hutch/hutch/internal/keeper"
)

// addPolicyFlags also stops flag parsing at the command, whose own flags follow it.
func addPolicyFlags(command *cobra.Command, p *hutch.Policy) {
	flags := command.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	flags.StringVarP(&p.Dir, "project", "C", "", "the project's `DIR` (default: the current folder)")
	flags.StringVar(&p.File, "policy", "", "read this `FILE` in the place of the project's hutch.toml; it needs no trust")
	flags.StringVar(&p.Isolation, "isolation", "", "a ready-made `LEVEL`: basic (default), strict for a copy and --net ask, or max for a copy in a virtual machine")
	flags.StringVar(&p.Workspace, "workspace", "", "`MODE`: live (default), copy, readonly, or private for no project")
	flags.BoolFunc("copy", "work in a private copy until you merge it: --workspace copy", func(value string) error {
		if value != "true" {
			return errors.New("it takes no value")
		}
		p.Workspace = "copy"
		return nil
	})
	flags.StringVar(&p.CopyLimit, "copy-limit", "", "the most to copy in, or to bring out at once, as a `SIZE` (default 1GiB)")
	flags.BoolVar(&p.Checkpoint, "checkpoint", false, "record a live project first, so that the run can be undone")
	flags.StringArrayVar(&p.ReadOnly, "ro", nil, "also share `PATH` or HOST:INSIDE, read-only")
	flags.StringArrayVar(&p.ReadWrite, "rw", nil, "also share `PATH` or HOST:INSIDE, writable")
	flags.StringArrayVar(&p.Hide, "hide", nil, "make `PATH` read as empty")
	flags.StringArrayVarP(&p.Env, "env", "e", nil, "set `NAME[=VALUE]` inside; the real value is visible there")
	flags.StringArrayVar(&p.EnvFiles, "env-file", nil, "set the variables in `FILE`")
	flags.StringVar(&p.Net, "net", "", "`MODE`: off, list (default), ask about the rest, or open for any public host")
	flags.StringArrayVar(&p.Allow, "allow", nil, "allow a `RULE`: host, *.host, host:port, 'GET host/path/**' or @preset")
	flags.StringArrayVar(&p.Deny, "deny", nil, "deny a `RULE`; a deny wins over any allow")
	flags.BoolVar(&p.NoPresets, "no-presets", false, "drop the default hosts: the agent's, @registries, @github-downloads")
	flags.StringArrayVar(&p.Routes, "route", nil, "reach a local or private service: `NAME:PORT=ADDR:PORT`")
	flags.StringArrayVar(&p.CAs, "ca", nil, "also trust the roots in a PEM `FILE`")
	flags.StringArrayVar(&p.Secrets, "secret", nil, "give a stand-in that works only for these hosts: `NAME@HOST,...`")
	flags.StringArrayVar(&p.Reveal, "reveal", nil, "put the real value of secret `NAME` inside, masked in output and logs")
	flags.BoolVar(&p.NoSecrets, "no-secrets", false, "drop every secret and login, whichever file gives them")
	flags.StringVar(&p.Login, "login", "", "`WHOSE` browser login the agent gets a stand-in for: own, made in a sandbox, or host")
	flags.StringArrayVar(&p.Push, "push", nil, "let git push the branches that fit a `PATTERN` like 'agent/*', without force")
	flags.StringVar(&p.GitHub, "github", "", "`ACCESS` of gh to this repository: read, or pr to open and comment on pull requests")
	flags.BoolVar(&p.Inspect, "inspect", false, "open all HTTPS, and log each request")
	flags.BoolVar(&p.Trace, "trace", false, "log the refused and hidden paths that processes touch; it slows them")
	flags.StringVar(&p.Agent, "agent", "", "use the profile of agent `NAME`, or none (default: by the command)")
	flags.StringVar(&p.Backend, "backend", "", "the `WALL`: auto (default), native, landlock, seatbelt on macOS, appcontainer on Windows, native:IMAGE, image:IMAGE on Docker or Podman, container:NAME, qemu:IMAGE or another machine, kubernetes:IMAGE, or host for none")
	flags.StringVar(&p.Runtime, "runtime", "", "the OCI runtime's `NAME` for image:IMAGE, such as runsc")
	flags.StringVar(&p.Account, "account", "", "make an account `NAME` inside, with the home /home/NAME, and run as it")
	flags.StringVar(&p.User, "user", "", "run as `USER`: a name or UID[:GID] (default: you, or on native:IMAGE the image's)")
	flags.StringArrayVar(&p.Services, "service", nil, "run a test service beside it, by `NAME`: postgres or redis; those of hutch.toml need no flag")
	flags.DurationVar(&p.Timeout, "timeout", 0, "end the command after a `TIME` like 90s or 15m")
	flags.StringArrayVarP(&p.Publish, "publish", "p", nil, "publish `[HOSTPORT:]PORT` on the loopback, or auto for whatever listens; HOSTPORT 0 picks a free one")
	flags.StringVar(&p.CPUs, "cpus", "", "limit CPU to `N` cores (default 4)")
	flags.StringVar(&p.Memory, "memory", "", "limit memory to a `SIZE` like 512m (default 8GiB)")
	flags.StringVar(&p.Disk, "disk", "", "limit what it writes to a `SIZE` (default 30GiB)")
	flags.StringVar(&p.Pids, "pids", "", "limit processes and threads to `N` (default 4096)")
	flags.StringVar(&p.CPUTime, "cpu-time", "", "limit each process's CPU `TIME`")
	flags.StringVar(&p.AddressSpace, "address-space", "", "limit each process's address space to a `SIZE`; Node and Go need a lot")
	flags.StringVar(&p.OpenFiles, "open-files", "", "limit each process to `N` open files")
	flags.StringVar(&p.FileSize, "file-size", "", "limit each file to a `SIZE`")

	completions := map[string]func() []string{
		"service": func() []string { return policy.KnownServices },
		"agent":   func() []string { return append(agent.Names(), "none") },
		"allow":   keeper.Presets,
		"deny":    keeper.Presets,
	}
	for flag, choices := range policy.Choices {
		completions[flag] = func() []string { return choices }
	}
	for flag, choices := range completions {
		_ = command.RegisterFlagCompletionFunc(flag, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return choices(), cobra.ShellCompDirectiveNoFileComp
		})
	}
	_ = command.RegisterFlagCompletionFunc("backend", completeBackend)
	_ = command.MarkFlagDirname("project")
	command.ValidArgsFunction = func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return agent.Names(), cobra.ShellCompDirectiveDefault
	}
}

// completeBackend offers those of this system. One that ends in a colon takes a name, with no space before it.
func completeBackend(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	names := []string{"auto"}
	for _, local := range builtin.Local() {
		if names = append(names, local.Name); local.Name == "native" {
			names = append(names, "native:default")
		}
	}
	for _, machine := range builtin.Machines() {
		if runtime.GOOS == "linux" || runtime.GOOS == "darwin" && machine.Name != "firecracker" {
			names = append(names, machine.Name+":default")
		}
	}
	names = append(names, "image:default", "container:", "kubernetes:", "host")
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) })
	if len(names) == 1 && strings.HasSuffix(names[0], ":") {
		return names, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// addLastingFlags is addPolicyFlags for a command that takes a name, and no command.
func addLastingFlags(command *cobra.Command, p *hutch.Policy) {
	addPolicyFlags(command, p)
	flags := command.Flags()
	flags.SetInterspersed(true)
	_ = flags.MarkHidden("checkpoint")
	flags.Lookup("project").Usage = "the project's `DIR`"
	flags.Lookup("workspace").Usage = "`MODE`: live (default with -C), copy, readonly, or private (default without)"
	flags.Lookup("agent").Usage = "use the profile of agent `NAME`"
	flags.Lookup("timeout").Usage = "end each exec after a `TIME` like 90s or 15m"
	timeOrNever := func(into *time.Duration) func(string) error {
		return func(text string) (err error) {
			if slices.Contains([]string{"never", "off"}, text) {
				text = "0"
			}
			if *into, err = time.ParseDuration(text); err == nil && *into < 0 {
				return errors.New("it is negative")
			}
			*into = cmp.Or(*into, hutch.Never)
			return err
		}
	}
	flags.Func("idle", "sleep after this `TIME` idle, or never (default 15m)", timeOrNever(&p.Idle))
	flags.Func("stop-after", "stop after this `TIME` asleep, or never (default 2h)", timeOrNever(&p.StopAfter))
}
