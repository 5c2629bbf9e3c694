// Package gitpair pairs a repository of the user's with a private git directory
// for a sandbox, and carries work between the two as checked data.
//
// Git runs on neither of them outside a sandbox. The private directory is the
// sandbox's to fill with anything, and the user's may have been made by an
// earlier one. So each has a Room, in which git can reach nothing else.
package gitpair

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
)

// Pair is one repository and its private twin. It is stored as JSON.
type Pair struct {
	// Top is the root of the working tree. GitDir is "" for a folder that is in no repository.
	Top       hostpath.Name `json:"top"`
	GitDir    hostpath.Name `json:"git_dir,omitempty"`
	CommonDir hostpath.Name `json:"common_dir,omitempty"`
	// Prefix is the workspace's path within Top, with a final slash, if it is only part of the tree.
	Prefix hostpath.Name `json:"prefix,omitempty"`
	// Pointer means that .git is not a folder.
	Pointer bool `json:"pointer,omitempty"`
	// InPlace means that the sandbox can mount nothing, and so has the private directory and the objects where they are.
	InPlace bool `json:"in_place,omitempty"`
	// Objects are the repository's own folder of objects, then those that it borrows.
	Objects  []hostpath.Name `json:"objects,omitempty"`
	IDSize   int             `json:"id_size"`
	Settings Settings        `json:"settings"`
	// Withheld are the paths, relative to Top, that read as empty inside.
	Withheld []hostpath.Name `json:"withheld,omitempty"`
	// Excludes is the text of the private info/exclude.
	Excludes string `json:"excludes,omitempty"`
	// Namespace is where the user's repository keeps what is not applied: refs/hutch/NAME/.
	Namespace string `json:"namespace,omitempty"`

	// Start holds the refs as the sandbox first saw them. Agreed overrides it
	// with the last value that both sides had, and Floor with the last that came
	// from the user, which is never rewritten. "" means deleted.
	Start  git.Refs `json:"start,omitempty"`
	Agreed git.Refs `json:"agreed,omitempty"`
	Floor  git.Refs `json:"floor,omitempty"`
	// Kept are the sandbox's refs that are under Namespace, and Refused those that could not come out.
	Kept    map[string]Outcome `json:"kept,omitempty"`
	Refused map[string]Outcome `json:"refused,omitempty"`
	// StartTree is the index at the start. OwnIndex and HostIndex are each side's as last carried over.
	StartTree string     `json:"start_tree,omitempty"`
	OwnIndex  IndexState `json:"own_index"`
	HostIndex IndexState `json:"host_index"`
	// Merging means that a merge or the like was under way on the host, and went inside.
	Merging bool `json:"merging,omitempty"`
	// Base is the commit that a branch began at.
	Base string `json:"base,omitempty"`

	dir, inside string
	limit       int64
	open        OpenRoom
	rooms       map[string]Room
	// ownStamp and hostStamp are how each side looked at the last Sync.
	ownStamp, hostStamp, seenConfig string
}

// Outcome is a value of a ref in the sandbox, and why it is not the host's.
type Outcome struct {
	Value string `json:"value"`
	Why   string `json:"why"`
}

// Bind gives a Pair its folder, and its number among the sandbox's
// repositories. limit bounds the size of what one ref may bring out.
func (p *Pair) Bind(parent string, number int, limit int64, open OpenRoom) {
	p.limit, p.Prefix = limit, hostpath.Name(filepath.ToSlash(string(p.Prefix)))
	p.dir, p.inside, p.open = filepath.Join(parent, "repo"+strconv.Itoa(number)), link.GuestDir+"/git/"+strconv.Itoa(number), open
}

// IsRepository is false for the Pair that stands for a plain folder.
func (p *Pair) IsRepository() bool { return p.GitDir != "" }

// path names a file of the Pair's own. The private git directory is "".
func (p *Pair) path(name string) string {
	if name == "" {
		return p.dir
	}
	return p.dir + "." + name
}

// PrivateDir is the sandbox's git directory on the host. Git must never be run there.
func (p *Pair) PrivateDir() string { return p.dir }

func (p *Pair) borrowedInside(i int) string {
	return p.inside + ".borrowed/" + strconv.Itoa(i) + "/objects"
}

// borrowedMounts share the objects, and git-lfs's beside them, where it looks for those of an alternate.
func (p *Pair) borrowedMounts() []backend.Mount {
	var mounts []backend.Mount
	for i, dir := range hostpath.Strings(p.Objects) {
		mounts = append(mounts, backend.Mount{Kind: backend.Shared, Source: dir, Target: p.borrowedInside(i)})
		// The paths in it are the host's, and git would complain of each.
		if i+1 < len(p.Objects) {
			mounts = append(mounts, backend.Mount{Kind: backend.Hide, Target: p.borrowedInside(i) + "/info/alternates"})
		}
	}
	if lfs := filepath.Join(string(p.CommonDir), "lfs", "objects"); p.Settings.LFS {
		if resolved, _ := hostpath.Real(lfs); hostpath.Same(resolved, lfs) {
			mounts = append(mounts, backend.Mount{Kind: backend.Shared, Source: lfs, Target: path.Dir(p.borrowedInside(0)) + "/lfs/objects"})
		}
	}
	return mounts
}

// Lend returns what another repository, in a Room, needs in order to read the sandbox's objects and the user's.
func (p *Pair) Lend() (mounts []backend.Mount, alternates string) {
	dirs := []string{p.inside + "/objects"}
	for i := range p.Objects {
		dirs = append(dirs, p.borrowedInside(i))
	}
	return append(p.borrowedMounts(), backend.Mount{Kind: backend.Private, Source: p.dir, Target: p.inside}), strings.Join(dirs, ":")
}

// Mounts put the private directory in the place of .git.
func (p *Pair) Mounts() []backend.Mount {
	if !p.IsRepository() {
		return nil
	}
	if p.InPlace {
		mounts := []backend.Mount{{Kind: backend.Private, Source: p.dir, Target: p.dir, Writable: true}}
		for _, m := range p.borrowedMounts() {
			if m.Target = m.Source; m.FromHost() {
				mounts = append(mounts, m)
			}
		}
		return mounts
	}
	dotGit := filepath.Join(string(p.Top), ".git")
	if !p.Pointer {
		return append(p.borrowedMounts(), backend.Mount{Kind: backend.Private, Source: p.dir, Target: dotGit, Writable: true})
	}
	// A folder cannot be mounted over a file.
	return append(p.borrowedMounts(),
		backend.Mount{Kind: backend.Private, Source: p.dir, Target: p.inside, Writable: true},
		backend.Mount{Kind: backend.Private, Source: p.path("pointer"), Target: dotGit})
}

func (p *Pair) identity() []string {
	return git.Identity(cmp.Or(p.Settings.Get("user.name"), "hutch"), cmp.Or(p.Settings.Get("user.email"), "hutch@hutch.invalid"))
}

func (p *Pair) readHost(dir hostpath.Name, name string) ([]byte, error) {
	root, err := os.OpenRoot(string(dir))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return git.ReadFile(root, name, 16<<20)
}

func (p *Pair) hostRefs() (git.Refs, error) {
	if p.Settings.Reftable {
		return p.Host().ListRefs()
	}
	refs, _, err := readRefs(string(p.GitDir), string(p.CommonDir))
	return refs, err
}

func readRefs(gitDir, commonDir string) (git.Refs, []string, error) {
	own, err := os.OpenRoot(gitDir)
	if err != nil {
		return nil, nil, err
	}
	defer own.Close()
	common, err := os.OpenRoot(commonDir)
	if err != nil {
		return nil, nil, err
	}
	defer common.Close()
	return git.ReadRefs(own, common)
}

// Objects returns the folder of objects in commonDir and those that it borrows, by their real paths.
func Objects(commonDir string) ([]string, error) {
	const maxBorrowed = 16
	dirs := []string{filepath.Join(commonDir, "objects")}
	for i := 0; i < len(dirs) && i < maxBorrowed; i++ {
		var err error
		if dirs[i], err = hostpath.Real(dirs[i]); err != nil {
			return nil, err
		}
		list, _ := hostpath.ReadFile(filepath.Join(dirs[i], "info", "alternates"), 64<<10)
		for line := range strings.Lines(string(list)) {
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
				dirs = append(dirs, besides(dirs[i]+"/file", "", line))
			}
		}
	}
	if len(dirs) > maxBorrowed {
		return nil, fmt.Errorf("it borrows from over %d repositories", maxBorrowed)
	}
	return dirs, nil
}
