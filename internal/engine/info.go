package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"runtime"
	"slices"
	"strings"
)

// Info is what an engine says of itself.
type Info struct {
	Version string
	// Machine, System and Kernel are those of where it runs, which may be a virtual machine.
	Machine, System, Kernel, Arch string
	CPUs                          int
	Memory                        int64
	// DataDir holds its images.
	DataDir  string
	Rootless bool
	// CapsMemory covers pids too.
	CapsMemory, CapsCPU bool
	// HasProxy is true too where the engine is no daemon, and takes the caller's.
	HasProxy bool
}

// report has the fields of both engines.
type report struct {
	ServerErrors                                []string
	ServerVersion, Name, OperatingSystem        string
	KernelVersion, Architecture, DockerRootDir  string
	OSType, CgroupDriver, HTTPProxy, HTTPSProxy string
	NCPU                                        int
	MemTotal                                    int64
	MemoryLimit, PidsLimit, CPUCfsQuota         bool
	SecurityOptions                             []string

	Host *struct {
		Hostname, Kernel, Arch, CgroupVersion string
		CgroupControllers                     []string
		CPUs                                  int
		MemTotal                              int64
		ServiceIsRemote                       bool
		Security                              struct{ Rootless bool }
	}
	Store   struct{ GraphRoot string }
	Version struct{ Version string }
}

func (e *Engine) readInfo(ctx context.Context) error {
	out, err := e.Output(ctx, "info", "--format", "{{json .}}")
	var r report
	if parseErr := json.Unmarshal([]byte(out), &r); len(r.ServerErrors) > 0 {
		return e.Explain(r.ServerErrors[0])
	} else if err != nil || parseErr != nil {
		return cmp.Or(err, fmt.Errorf("`%s info` is not understood: %w", e.Name, parseErr))
	}
	// Podman may be installed under the other's name.
	if h := r.Host; h != nil {
		has := func(controller string) bool {
			return slices.Contains(h.CgroupControllers, controller) && (h.CgroupVersion == "v2" || !h.Security.Rootless)
		}
		e.Name, e.Info = Podman, Info{
			Version: r.Version.Version, Machine: h.Hostname, Kernel: h.Kernel, Arch: h.Arch, CPUs: h.CPUs, Memory: h.MemTotal, DataDir: r.Store.GraphRoot,
			Rootless: h.Security.Rootless, CapsMemory: has("memory") && has("pids"), CapsCPU: has("cpu"), HasProxy: !h.ServiceIsRemote,
		}
		return nil
	}
	if r.OSType != "linux" {
		return e.Explain(fmt.Sprintf("it runs containers for %.40q, not for Linux", r.OSType))
	}
	arch := cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[r.Architecture], r.Architecture)
	e.Info = Info{
		Version: r.ServerVersion, Machine: r.Name, System: r.OperatingSystem, Kernel: r.KernelVersion, Arch: arch, CPUs: r.NCPU, Memory: r.MemTotal,
		DataDir: r.DockerRootDir, Rootless: slices.Contains(r.SecurityOptions, "name=rootless"), HasProxy: r.HTTPProxy+r.HTTPSProxy != "",
		CapsMemory: r.MemoryLimit && r.PidsLimit && r.CgroupDriver != "none", CapsCPU: r.CPUCfsQuota && r.CgroupDriver != "none",
	}
	return nil
}

// endpoint returns where the program connects to, or "".
func (a Address) endpoint(ctx context.Context) string {
	variable := map[string]string{Docker: "DOCKER_HOST=", Podman: "CONTAINER_HOST="}[a.Name]
	for _, entry := range a.Env {
		if value, set := strings.CutPrefix(entry, variable); set {
			return value
		}
	}
	if a.Name != Docker {
		return ""
	}
	// Not Output, whose errors ask this.
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	out, _ := a.Command(ctx, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}").Output()
	return strings.TrimSpace(string(out))
}

// product is a way to run an engine, with the commands that start it and give it more.
type product struct{ mark, name, start, grow string }

func products() []product {
	const settings = "raise it under Settings, Resources"
	return []product{
		{"colima", "Colima", "run `colima start`", "run `colima stop`, then `colima start --cpu 4 --memory 8 --disk 60`"},
		{"orbstack", "OrbStack", "run `orb start`", "run `orb config set memory_mib 8192`"},
		{"rancher", "Rancher Desktop", "run `rdctl start`", "raise it under Preferences, Virtual Machine"},
		{"/.rd/", "Rancher Desktop", "run `rdctl start`", "raise it under Preferences, Virtual Machine"},
		{"desktop", "Docker Desktop", "start Docker Desktop", settings},
		{"/.docker/run/", "Docker Desktop", "start Docker Desktop", settings},
		{"microsoft", "WSL2", "run `sudo service docker start`", "raise memory and processors in .wslconfig, then run `wsl --shutdown`"},
		{"podman-machine", "a Podman machine", "run `podman machine start`", "run `podman machine stop`, then `podman machine set --cpus 4 --memory 8192`"},
	}
}

func (a Address) product(clues ...string) product {
	text := strings.ToLower(strings.Join(clues, " "))
	for _, p := range products() {
		if strings.Contains(text, p.mark) {
			return p
		}
	}
	plain := product{name: "Docker", start: "run `sudo systemctl start docker`", grow: "use a larger machine"}
	if a.Name == Podman {
		plain.name, plain.start = "Podman", "run `podman machine start`, or on Linux `systemctl --user start podman.socket`"
	} else if runtime.GOOS != "linux" {
		plain.start = "start Docker Desktop, or whatever runs your engine"
	} else if strings.Contains(text, "/run/user/") {
		plain.start = "run `systemctl --user start docker`"
	}
	return plain
}

func (a Address) restartHint() string {
	return "restart it; `" + a.Name + " info` should answer at once"
}

func (e *Engine) product(ctx context.Context) product {
	machine := e.Machine
	if own, _ := os.Hostname(); own == machine {
		machine = "" // a computer may well be called desktop
	}
	return e.Address.product(machine, e.System, e.Kernel, e.endpoint(ctx))
}

// Place says where its containers run, like "Runs in Colima on this computer".
func (e *Engine) Place(ctx context.Context) string {
	name, where := e.product(ctx).name, "this computer"
	if e.Rootless && (name == "Docker" || name == "Podman") {
		name = "rootless " + name
	}
	if at, err := url.Parse(e.endpoint(ctx)); err == nil && at.Scheme != "npipe" && !slices.Contains([]string{"", "localhost", "127.0.0.1", "::1"}, at.Hostname()) {
		where = at.Hostname()
	}
	return fmt.Sprintf("Runs in %s on %s", name, where)
}

// The least that an agent is comfortable with.
const (
	leastCPUs   = 2
	leastMemory = 3500 << 20 // a machine of 4 GiB reports less
	leastDisk   = 5 << 30
)

// Shortcomings returns what it has too little of, and the steps that help. free is its disk's, or negative if unknown.
func (e *Engine) Shortcomings(ctx context.Context, free int64) (problems, hints []string) {
	note := func(problem, next string) {
		if problems = append(problems, problem); !slices.Contains(hints, next) {
			hints = append(hints, next)
		}
	}
	grow := e.product(ctx).grow
	if e.Memory < leastMemory {
		note(fmt.Sprintf("it has only %.1f GiB of memory", float64(e.Memory)/(1<<30)), grow)
	}
	if e.CPUs < leastCPUs {
		note("it has only 1 CPU", grow)
	}
	if free >= 0 && free < leastDisk {
		note(fmt.Sprintf("it has only %.1f GiB of disk left", float64(free)/(1<<30)), e.spaceHint())
	}
	if !e.HasProxy && callerHasProxy() {
		note("you use a proxy and it has none, so its builds may fail", e.proxyHint())
	}
	if !e.CapsMemory {
		note("it cannot make cgroups, so a watcher enforces memory and CPU has no limit", "for hard limits, use cgroups v2 with systemd")
	}
	return problems, hints
}

func callerHasProxy() bool { return os.Getenv("HTTPS_PROXY")+os.Getenv("https_proxy") != "" }

func (a Address) spaceHint() string {
	return "`hutch prune` and `" + a.Name + " system prune` free what is unused"
}

func (a Address) proxyHint() string {
	if a.Name == Podman {
		return "behind a proxy, Podman's service needs HTTPS_PROXY too: set it under [engine] env in containers.conf"
	}
	return "behind a proxy, the engine itself needs it: `sudo systemctl edit docker` and add Environment=HTTPS_PROXY=..., or see Settings, Resources, Proxies"
}

// ErrDown means that the engine does not run.
var ErrDown = errors.New("is not running")
