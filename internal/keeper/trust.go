package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/trust"
)

// The trust stores that the guest writes.
const (
	bundleFile = "ca-bundle.pem"
	extraFile  = "ca-extra.pem"
	javaFile   = "cacerts"

	rootsDir = link.GuestDir + "/roots"
)

func (p *plan) planTrust() (err error) {
	if p.roots, err = trust.CachedRoots(p.host.Store.CacheDir()); err != nil {
		return err
	}
	for _, path := range p.policy.CAs {
		file, err := p.resolve(path)
		var roots []byte
		if err == nil {
			roots, err = trust.ReadBundle(file.Path)
		}
		if err == nil {
			err = trust.Check(roots)
		}
		if err != nil {
			return hint.Wrap(fmt.Errorf("--ca %s: %w", path, err), "it takes a file with one or more -----BEGIN CERTIFICATE----- blocks")
		}
		p.extraRoots = append(p.extraRoots, roots...)
	}
	if p.walled {
		p.pointAtTrust()
	}
	return nil
}

func (p *plan) pointAtTrust() {
	for _, name := range trust.BundleVariables {
		p.env[name] = filepath.Join(p.guestDir(), bundleFile)
	}
	for _, name := range trust.ExtraVariables {
		p.env[name] = filepath.Join(p.guestDir(), extraFile)
	}
}

// addTrustStores covers the machine's own stores too, for programs that read no variable.
func (p *plan) addTrustStores() {
	replace := func(path, name string) bool {
		found, err := p.paths.Resolve(path)
		if kind := p.view.holder(found.Path).Kind; err != nil || !found.Mode.IsRegular() || kind != backend.System && kind != backend.Tool {
			return false
		}
		p.view.add(backend.Mount{Kind: backend.GuestFile, Source: name, Target: found.Path}, "")
		return true
	}
	for _, path := range trust.SystemBundles {
		replace(path, bundleFile)
	}
	homes := []string{os.Getenv("JAVA_HOME")}
	if java := p.paths.Program(filepath.SplitList(os.Getenv("PATH")), "java"); java != "" {
		java, _ = hostpath.Real(java)
		homes = append(homes, filepath.Dir(filepath.Dir(java)))
	}
	for _, home := range homes {
		for _, store := range []string{"lib/security/cacerts", "jre/lib/security/cacerts"} {
			if filepath.IsAbs(home) && replace(filepath.Join(home, store), javaFile) {
				p.javaStore = true
			}
		}
	}
}

// trustFiles returns the stores: the sandbox's authority, and the roots that the user trusts outside.
func (p *plan) trustFiles(authority *trust.Authority) ([]link.File, error) {
	own := slices.Concat(trust.PEM(authority.Certificate()), p.extraRoots)
	files := []link.File{
		{Name: bundleFile, Head: own, Body: filepath.Join(rootsDir, trust.MachineRoots)},
		{Name: extraFile, Head: own, Body: filepath.Join(rootsDir, trust.NodeRoots)},
	}
	for i := 0; (!p.walled || p.traits != nil || p.inPod()) && i < len(files); i++ {
		// Nothing is mounted there.
		roots, _ := trust.ReadBundle(filepath.Join(p.roots.Dir, filepath.Base(files[i].Body)))
		files[i].Body, files[i].Tail = "", roots
	}
	if !p.javaStore {
		return files, nil
	}
	head, tail, err := p.roots.JavaEnds(own)
	return append(files, link.File{Name: javaFile, Head: head, Body: filepath.Join(rootsDir, trust.JavaRoots), Tail: tail}), err
}

// upstreamRoots are the company's, as the user has given them to any of their tools, and those of --ca.
func (p *plan) upstreamRoots() []byte {
	roots := slices.Clone(p.extraRoots)
	for _, name := range slices.Concat(trust.BundleVariables, trust.ExtraVariables) {
		if file, err := p.paths.Trusted(os.Getenv(name)); err == nil {
			more, _ := trust.ReadBundle(file.Path)
			roots = append(roots, more...)
		}
	}
	return roots
}
