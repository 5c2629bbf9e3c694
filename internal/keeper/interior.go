package keeper

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/agent"
	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/registry"
	"github.com/hutch/hutch/internal/toolchain"
	"github.com/hutch/hutch/internal/trust"
)

// aptSettings keep apt from becoming another account, which only seems to work where one id is mapped.
const aptFile, aptSettings = "apt.conf", "APT::Sandbox::User \"root\";\n"

// onImage reports whether the system's folders are an image's.
func (p *plan) onImage() bool { return p.interior != nil && p.walled }

func (p *plan) guestDir() string {
	if p.traits != nil {
		return filepath.Join(p.wallDir, "guest")
	}
	if p.interior == nil {
		return link.GuestDir
	}
	return cmp.Or(p.interior.GuestDir, link.GuestDir)
}

// takeInteriorEnvironment passes nothing that names a path or a locale of the host's.
func (p *plan) takeInteriorEnvironment() {
	if p.env["PATH"] = backend.UsualPath; os.Getenv("LANG") != "" {
		p.env["LANG"] = "C.UTF-8"
	}
	p.set(slices.DeleteFunc(slices.Clone(p.interior.Env), func(entry string) bool { return strings.IndexByte(entry, '=') < 1 || strings.ContainsRune(entry, 0) })...)
	p.pass(terminalVariables)
	if p.walled {
		p.env["PATH"] += ":" + p.installRoot() + "/bin"
		p.env["APT_CONFIG"] = cmp.Or(p.env["APT_CONFIG"], filepath.Join(link.GuestDir, aptFile))
	}
}

// imageKey keeps apart what is built for one image from what is built for another.
func (p *plan) imageKey() string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(p.argument))) }

// installRoot is where agents are installed. The home is the project's, whatever the backend.
func (p *plan) installRoot() string {
	return filepath.Join(p.user.insideHome(), toolchain.InstallRoot, "image-"+p.imageKey())
}

// command returns what the guest should run for args.
func (p *plan) command(args [][]byte) [][]byte {
	if p.traits != nil {
		return append([][]byte{[]byte(p.placed(string(args[0])))}, args[1:]...)
	}
	if !p.onImage() {
		return args
	}
	return link.Bytes(agent.InstalledFirst(link.Strings(args), p.installRoot()))
}

// imageSetup adds what the guest must do in an image, where a mount would keep a package from replacing the file.
func (p *plan) imageSetup(setup *link.Setup) {
	setup.Account, setup.RunAs = p.user.entry(), p.interior.RunAs
	setup.Files = append(setup.Files, link.File{Name: aptFile, Head: []byte(aptSettings)})
	// update-ca-certificates puts the second in any bundle that it writes.
	setup.Links = []link.Symlink{
		{Text: filepath.Join(link.GuestDir, bundleFile), At: trust.SystemBundles[0]},
		{Text: filepath.Join(link.GuestDir, extraFile), At: "/usr/local/share/ca-certificates/hutch.crt"},
	}
}

// imageMirrors are those of the image's own package manager. Unlike the user's, they cannot be on a private network.
func (p *plan) imageMirrors() (rules []policy.Rule) {
	for _, address := range p.interior.Mirrors {
		at, err := url.Parse(address)
		if err != nil {
			continue
		}
		if pattern, err := policy.ParsePattern(at.Host); err == nil && !pattern.Subdomains && pattern.CheckAllowable() == nil {
			rules = append(rules, policy.Rule{Pattern: pattern, Origin: registry.Name + " of the image"})
		}
	}
	return downloadsOnly(rules)
}

// placeVisitor starts commands where the container has the project, or else in its own working folder.
func (p *plan) placeVisitor() {
	p.dir = cmp.Or(p.interior.Dir, "/")
	shown := ""
	for source, inside := range p.interior.Shows {
		if hostpath.Within(p.project, source) && len(source) > len(shown) {
			shown, p.dir = source, filepath.Join(inside, strings.TrimPrefix(p.project, source))
		}
	}
	if shown != "" && p.tooWideToShare(p.project) == "" {
		p.taint(p.project, true)
	}
}

// gatedNames tells a guest that cannot catch every connection which ones matter.
func (p *plan) gatedNames() (gated link.Gated) {
	if p.interior == nil {
		return gated
	}
	patterns := []policy.Pattern{{Port: 80}, {Port: 443}}
	for _, rule := range p.network.allow {
		patterns = append(patterns, rule.Pattern)
	}
	for _, s := range p.network.secrets {
		patterns = append(patterns, s.Hosts...)
	}
	for _, route := range p.network.routes {
		patterns = append(patterns, policy.Pattern{Host: route.From.Host, Port: route.From.Port})
	}
	for _, at := range p.serviceEndpoints() {
		patterns = append(patterns, policy.Pattern{Port: at.Port})
	}
	const maxPorts = 64
	for _, pattern := range patterns {
		if pattern.Port != 0 && !slices.Contains(gated.Ports, pattern.Port) && len(gated.Ports) < maxPorts {
			gated.Ports = append(gated.Ports, pattern.Port)
		}
		if pattern.Port = 0; !p.walled && pattern.Host != "" {
			gated.Hosts = append(gated.Hosts, pattern.String())
		}
	}
	return gated
}
