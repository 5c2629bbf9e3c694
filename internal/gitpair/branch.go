package gitpair

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/git"
)

// A branch is a Pair that begins where another private directory, its trunk, stands. Commits pass between
// the two only through the user's objects, and so only once they have been checked.

// Branch returns a Pair for the same repository. Bind and FillFrom must follow.
func (p *Pair) Branch() *Pair {
	branch := *p
	branch.Agreed, branch.Floor, branch.Kept, branch.Refused, branch.rooms = maps.Clone(p.Agreed), maps.Clone(p.Floor), nil, nil, nil
	return &branch
}

// FillFrom makes the private directory a twin of the trunk's.
func (p *Pair) FillFrom(trunk *Pair) (err error) {
	if !p.IsRepository() {
		return nil
	}
	for _, name := range []string{"", "index", "pointer"} {
		if _, err := os.Lstat(trunk.path(name)); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := disk.Clone(filepath.Dir(trunk.dir), filepath.Dir(p.dir), filepath.Base(trunk.path(name))); err != nil {
			return err
		}
	}
	p.Base, err = p.Tip()
	p.ownStamp = p.stampOwn()
	return err
}

// Tip is the commit that the private directory has checked out, or "".
func (p *Pair) Tip() (string, error) {
	if !p.IsRepository() {
		return "", nil
	}
	own, _, err := readRefs(p.dir, p.dir)
	return own.Resolve(own["HEAD"]), err
}

// LookAgain has the next Sync bring out a branch's refs even if they are still its trunk's.
func (p *Pair) LookAgain() { p.ownStamp = "" }

// ErrRewritten means that a branch's commits do not build on the one that it began at.
var ErrRewritten = errors.New("it has rewritten, or left, the history that it began with")

// PlanJoin works out how p's checkout takes in the commits from base to tip, which have come out already.
func (p *Pair) PlanJoin(base, tip, message string) (Update, error) {
	if tip == base {
		return Update{}, nil
	}
	own, _, err := readRefs(p.dir, p.dir)
	if err != nil {
		return Update{}, err
	}
	ours, result, objects := own.Resolve(own["HEAD"]), tip, p.hostObjects()
	if tip == "" || base != "" && !objects.IsAncestor(base, tip) {
		return Update{}, ErrRewritten
	}
	if ours != base && ours != tip {
		tree, conflicts, err := objects.MergeCommits(ours, tip)
		if len(conflicts) > 0 {
			return Update{}, Conflicts(p.absolute(conflicts))
		}
		if err == nil {
			result, err = objects.Commit(tree, message, ours, tip)
		}
		if err != nil {
			return Update{}, err
		}
	}
	index, err := objects.Diff(ours, result)
	return Update{Moves: []Move{{current(own), ours, result}}, Index: index}, err
}

// Join applies what PlanJoin has returned to a private directory that no sandbox has. It can be repeated after a crash.
func (p *Pair) Join(u Update) error {
	if len(u.Moves) == 0 {
		return nil
	}
	move := u.Moves[0]
	if tip, err := p.Tip(); err != nil || tip == move.New {
		return err
	}
	own, err := os.OpenRoot(p.dir)
	if err != nil {
		return err
	}
	defer own.Close()
	for _, name := range []string{"index", "HEAD", move.Ref} {
		_ = own.Remove(name + ".lock")
	}
	if err := p.pin([]string{move.New}); err != nil {
		return err
	}
	if err := (&sides{Pair: p}).stageInside(u.Index); err != nil {
		return err
	}
	if err := moveRefs(p.own(), u.Moves, "hutch: join")[move.Ref]; err != nil {
		return err
	}
	// The new pin holds the old commit too, and each ref slows every later look at the user's.
	if host, err := os.OpenRoot(string(p.CommonDir)); err == nil && git.IsID(move.Old) {
		_ = host.Remove(p.Namespace + "base/" + move.Old)
		host.Close()
	}
	return nil
}

// Leave removes the refs that a branch has kept aside, but for those that hold what its trunk lacks. It returns their names.
func (p *Pair) Leave(trunk *Pair) (left []string, err error) {
	tip, err := p.Tip()
	if err != nil || len(p.Kept) == 0 {
		return nil, err
	}
	theirs, _, err := readRefs(trunk.dir, trunk.dir)
	if err != nil {
		return nil, err
	}
	var u Update
	for _, name := range slices.Sorted(maps.Keys(p.Kept)) {
		switch value := p.Kept[name].Value; {
		case value == "":
		case value == theirs[name] || (value == tip || value == p.Base) && !strings.HasPrefix(name, tags):
			u.Moves = append(u.Moves, Move{Ref: p.KeptRef(name), Old: value})
		default:
			left = append(left, p.KeptRef(name))
		}
	}
	defer p.Rest()
	_, err = p.Apply(u, "hutch: join")
	return left, err
}
