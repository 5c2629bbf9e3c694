package gitpair

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/git"
)

// manyRefs is how many refs a repository may have before only its branches are pinned.
const manyRefs = 200

// ChooseNamespace picks where this sandbox's refs go: one that holds no earlier run's.
func (p *Pair) ChooseNamespace(name string, unique bool) error {
	if strings.Contains(name, "/") || !git.ValidRef(git.Ours+name) {
		name = fmt.Sprintf("sandbox-%.6x", sha256.Sum256([]byte(name)))
	}
	if p.Namespace = git.Ours + name + "/"; unique || !p.IsRepository() {
		return nil
	}
	for n := 2; ; n++ {
		taken, err := p.namespaceHolds("")
		if !taken {
			return err
		}
		p.Namespace = fmt.Sprintf("%s%s-%d/", git.Ours, name, n)
	}
}

func (p *Pair) namespaceHolds(part string) (bool, error) {
	if p.Settings.Reftable {
		found, err := p.Host().Text("for-each-ref", "--count=1", p.Namespace+part)
		return found != "", err
	}
	root, err := os.OpenRoot(string(p.CommonDir))
	if err != nil {
		return false, err
	}
	defer root.Close()
	packed, _ := git.ReadFile(root, "packed-refs", 128<<20)
	_, err = root.Lstat(p.Namespace + part)
	return err == nil || strings.Contains(string(packed), " "+p.Namespace+part), nil
}

// Pin keeps the user's `git gc` from removing the objects that the sandbox borrows.
func (p *Pair) Pin() error {
	if !p.IsRepository() {
		return nil
	}
	ids := []string{p.StartTree}
	for name, value := range p.Start {
		if len(p.Start) <= manyRefs || name == "HEAD" || strings.HasPrefix(name, "refs/heads/") {
			ids = append(ids, value)
		}
	}
	return p.pin(append(ids, slices.Collect(maps.Values(p.Agreed))...))
}

func (p *Pair) pin(ids []string) error {
	ids = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ids))), func(id string) bool { return !git.IsID(id) })
	if len(ids) == 0 {
		return nil
	}
	if p.Settings.Reftable {
		var moves []Move
		for _, id := range ids {
			moves = append(moves, Move{Ref: p.Namespace + "base/" + id, New: id})
		}
		_, err := p.Apply(Update{Moves: moves}, "hutch: pin")
		return err
	}
	// Written directly: starting git would double the time of a short run.
	root, err := os.OpenRoot(string(p.CommonDir))
	if err != nil {
		return err
	}
	defer root.Close()
	for _, id := range ids {
		name := p.Namespace + "base/" + id
		if _, err := root.Lstat(name); err == nil {
			continue
		}
		// Git ignores a name that ends in .lock, so it never sees half a ref.
		err := errors.Join(root.MkdirAll(p.Namespace+"base", 0o755), root.WriteFile(name+".lock", []byte(id+"\n"), 0o644), root.Rename(name+".lock", name))
		if err != nil {
			return fmt.Errorf("pin %s: %w", id, err)
		}
	}
	return nil
}

// Unpin undoes Pin.
func (p *Pair) Unpin() error {
	if !p.IsRepository() || p.Namespace == "" {
		return nil
	}
	root, err := os.OpenRoot(string(p.CommonDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer root.Close()
	defer p.tidy()
	if !p.Settings.Reftable {
		if err := root.RemoveAll(p.Namespace + "base"); err != nil {
			return err
		}
	}
	// Any that are left have been packed.
	if left, err := p.namespaceHolds("base/"); !left {
		return err
	}
	deletions, err := p.Host().Feed("", "for-each-ref", "--format=delete %(refname)", p.Namespace+"base/")
	if err == nil {
		_, err = p.Host().Feed(deletions, "update-ref", "--stdin")
	}
	return err
}
