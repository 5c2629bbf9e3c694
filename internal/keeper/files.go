package keeper

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/toolchain"
	"github.com/hutch/hutch/internal/workspace"
)

// systemFolders are shared read-only, where they exist. The rest of /var and
// /nix holds services' data and sockets.
var systemFolders = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store",
	"/var/lib/dpkg", "/var/lib/alternatives", "/var/lib/ca-certificates", "/var/cache/fontconfig",
}

var temporaryFolders = []string{"/tmp", "/var/tmp", "/dev/shm"}

const whyMasked = "may hold secrets"

func (p *plan) systemFolders() []string {
	if p.traits != nil && p.traits.SystemFolders != nil {
		return p.traits.SystemFolders
	}
	return systemFolders
}

// addSystem adds what every sandbox has.
func (p *plan) addSystem() {
	v := &p.view
	for _, dir := range p.systemFolders() {
		found, err := (hostpath.Resolver{}).Resolve(dir)
		if err != nil || p.onImage() {
			continue
		}
		if v.links = append(v.links, found.Links...); !hostpath.WithinAny(found.Path, v.inPlace()) {
			v.add(backend.Mount{Kind: backend.System, Source: found.Path, Target: found.Path}, "system")
		}
	}
	for _, dir := range temporaryFolders {
		v.add(backend.Mount{Kind: backend.Memory, Target: dir, Writable: true, Size: p.limits.Memory / 2}, "private, in memory")
	}
	for _, file := range p.etcFiles() {
		v.add(backend.Mount{Kind: backend.GuestFile, Source: file.Name, Target: "/etc/" + file.Name}, "")
	}
	v.links = append(v.links, p.user.homeLinks...)
}

func (p *plan) planFiles(shares []share) error {
	v := &p.view
	p.addSystem()
	kept := "kept for this project"
	if p.lasting {
		kept = "kept with the sandbox"
	} else if p.mode == policy.Private {
		kept = "for this run"
	}
	if p.user.madeHome != "" && !p.onImage() {
		// The host's tools keep their caches in the host's home.
		p.addOwnFolder("tools-home", p.user.realHome, "private, "+kept)
		p.addOwnFolder("root-home", rootHome, "root's private home, "+kept)
	}
	if p.addOwnFolder("home", p.user.homeMount(), "private home, "+kept); p.mode == policy.Private {
		p.addOwnFolder("workspace", p.dir, "private workspace, "+kept)
	} else {
		// A copy is planned as the project itself, so that the same paths are covered. backendPlan swaps it in.
		v.add(backend.Mount{Kind: backend.Shared, Source: p.project, Target: p.project, Writable: p.mode != policy.ReadOnly}, "workspace")
	}
	if err := p.addShares(shares); err != nil {
		return err
	}
	if p.project != "" {
		if err := p.protectProject(); err != nil {
			return err
		}
	}
	if p.layers.unpinned != "" && p.mode == policy.Live {
		v.cover(cover{backend.Seal, p.layers.unpinned, "its restrictions must not vanish; `hutch trust` pins them instead", coverAgain})
	}
	if p.traits == nil && !p.inPod() {
		v.add(backend.Mount{Kind: backend.Private, Source: p.roots.Dir, Target: rootsDir}, "root certificates")
	}
	if p.onImage() {
		p.addPrivatePackages()
	} else if p.addToolchains(); p.traits == nil {
		p.addPnpmStore()
		p.addTrustStores()
	}
	v.covers = append(v.covers, cover{kind: backend.Hide, path: p.host.Store.Root(), why: "hutch's own state", role: stopIfMoved})
	for _, socket := range workspace.HostSockets() {
		v.cover(socketCover(socket))
	}
	return p.applyHides()
}

func socketCover(path string) cover {
	return cover{backend.Hide, path, "a socket of the host's", coverAgain}
}

func (p *plan) addOwnFolder(name, target, why string) {
	p.view.add(backend.Mount{Kind: backend.Private, Source: filepath.Join(p.ownDir, name), Target: target, Writable: true}, why)
}

func (p *plan) addToolchains() {
	v := &p.view
	command := p.args[0]
	if strings.Contains(command, "/") && !filepath.IsAbs(command) && p.project != "" {
		command = p.project + "/" + command
	}
	found := toolchain.Find(toolchain.Search{
		Home: p.user.realHome, Paths: p.paths, Command: command, Visible: v.inPlace(),
		Private: []string{p.user.realHome, p.host.Store.Root(), p.dir},
	})
	if IsWSL() {
		// Windows's own PATH is added to Linux's there.
		found.Paths = slices.DeleteFunc(found.Paths, onWindowsDrive)
		p.env["PATH"] = strings.Join(slices.DeleteFunc(filepath.SplitList(p.env["PATH"]), onWindowsDrive), ":")
	}
	for _, path := range found.Paths {
		// What the user mounted there by hand wins.
		if holder := v.holder(path); !showsHost(holder) && !hostpath.Within(path, p.host.Store.Dir) {
			v.add(backend.Mount{Kind: backend.Tool, Source: path, Target: path}, "toolchain")
		}
	}
	v.links = append(v.links, found.Links...)
	for _, path := range found.Credentials {
		if p.project == "" || !hostpath.Within(path, p.project) {
			v.cover(cover{kind: backend.Hide, path: path, why: "may hold credentials"})
		}
	}
	if p.set(found.Env...); len(found.Env) > 0 {
		p.env["PATH"] = filepath.Join(p.user.realHome, toolchain.InstallRoot, "bin") + string(filepath.ListSeparator) + p.env["PATH"]
	}
}

func (p *plan) addPnpmStore() {
	dir := toolchain.PnpmStore(p.user.home, p.project)
	if p.project == "" || dir == "" {
		return
	}
	maps.Copy(p.homeFiles, toolchain.PnpmSettings(dir))
	if kind := p.view.holder(dir).Kind; kind != backend.Private && kind != backend.Shared && !p.view.hasMountUnder(dir) {
		p.addOwnFolder("pnpm-store", dir, "private pnpm store")
	}
}
