package gitpair

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// Merge says how a copy's history joins the user's.
type Merge struct {
	Name   string
	Squash bool
	// ToBranch only creates that branch.
	ToBranch string
	// Changed are the absolute paths of the files that differ in Tree, for a commit of what is uncommitted.
	Changed []string
	// Unseen are the absolute paths of the folders whose files Tree lacks.
	Unseen []string
	Tree   Tree
}

// PlanMerge works out the Update, and changes no ref. Sync must have run. It
// also returns the refs that will stay aside.
func (p *Pair) PlanMerge(m Merge) (Update, map[string]Outcome, error) {
	if !p.IsRepository() {
		return Update{}, nil, nil
	}
	s, err := p.readSides()
	if err != nil {
		return Update{}, nil, err
	}
	s.confirmed = true
	if m.ToBranch != "" {
		u, err := s.planBranch(m)
		return u, nil, err
	}
	if err := s.checkHostIsIdle(); err != nil {
		return Update{}, nil, err
	}
	d := s.decide("")
	for name, kept := range d.kept {
		if kept.Why == whyElsewhere {
			return Update{}, nil, hint.Because(hint.AlreadyCheckedOut, fmt.Errorf("%s is checked out in another worktree", name),
				"switch that worktree to another branch, or use --to-branch", name)
		}
	}
	u, err := s.planCheckout(m, &d)
	if err != nil {
		return Update{}, nil, err
	}
	for name, old := range s.Kept {
		if d.kept[name].Value == "" && old.Value != "" {
			u.Moves = append(u.Moves, Move{Ref: s.KeptRef(name), Old: old.Value})
		}
	}
	u.Head = s.host["HEAD"]
	return u, d.kept, nil
}

func (s *sides) checkHostIsIdle() error {
	unfinished := []string{"rebase-merge", "rebase-apply"}
	if !s.Merging {
		unfinished = append(unfinished, mergeFiles[:3]...)
	}
	for _, name := range unfinished {
		if _, err := os.Lstat(filepath.Join(string(s.GitDir), name)); err == nil {
			return hint.Because(hint.Conflict, fmt.Errorf("a merge or a rebase of yours is under way in %s", s.Top), "finish or abort it first, or use --to-branch")
		}
	}
	return nil
}

// current is the ref that a HEAD moves: its branch, or HEAD itself.
func current(refs git.Refs) string {
	if branch, symbolic := strings.CutPrefix(refs["HEAD"], git.Symbolic); symbolic {
		return branch
	}
	return "HEAD"
}

// tip is the commit that the copy has checked out, or the first one if that was refused.
func (s *sides) tip() string {
	if _, refused := s.Refused[current(s.own)]; refused {
		return s.Start.Resolve(s.Start["HEAD"])
	}
	return s.own.Resolve(s.own["HEAD"])
}

// planCheckout decides what becomes of the user's HEAD and index.
func (s *sides) planCheckout(m Merge, d *decision) (Update, error) {
	base, ours, theirs := s.Start.Resolve(s.Start["HEAD"]), s.host.Resolve(s.host["HEAD"]), s.tip()
	branch, objects := current(s.host), s.hostObjects()
	userMoved := ours != base || s.host["HEAD"] != s.Start["HEAD"]
	if !m.Squash && (!userMoved || theirs == base && s.own["HEAD"] == s.Start["HEAD"]) {
		// As if it had all been done here.
		_, own, err := s.ownChanges()
		if err != nil {
			return Update{}, err
		}
		_, host, err := s.hostChanges()
		return Update{Moves: d.moves, Index: s.stageable(without(own, host), true)}, cmp.Or(err, s.stagedConflicts(own, host))
	}

	// The user stays where they are, and the copy's checkout is merged into that.
	d.moves = slices.DeleteFunc(d.moves, func(move Move) bool {
		return move.Ref == "HEAD" || move.Ref == branch || m.Squash && move.Ref == current(s.own)
	})
	message := fmt.Sprintf("Merge %s from hutch", m.Name)
	var err error
	if m.Squash {
		if theirs, message, err = s.squashed(m, base); err != nil {
			return Update{}, err
		}
		// From the same base as the files, wherever the user has gone since.
		if ours != base && ours != "" {
			if ours, err = objects.Commit(ours+"^{tree}", "ours", base); err != nil {
				return Update{}, err
			}
		}
	} else if base != "" && theirs != base && (!objects.IsAncestor(base, ours) || !objects.IsAncestor(base, theirs)) {
		return Update{}, hint.Because(hint.Conflict,
			fmt.Errorf("%s and the copy no longer both build on the commit that the copy began at", branch),
			"go back to the branch that you were on, or use --squash or --to-branch", branch)
	}
	head := s.host.Resolve(s.host["HEAD"])
	result, err := s.join(ours, theirs, base, message, m.Squash)
	if err != nil {
		return Update{}, err
	}
	if m.Squash || current(s.own) == branch || current(s.own) == "HEAD" {
		delete(d.kept, current(s.own))
	}
	if result == head {
		return Update{Moves: d.moves}, nil
	}
	if why := s.objectionToCheckout(result); why != "" {
		return Update{}, hint.Because(hint.Conflict, errors.New("the copy cannot be merged: "+why), "use --to-branch", branch)
	}
	index, err := s.indexFor(head, result)
	return Update{Moves: append(d.moves, Move{branch, head, result}), Index: index}, err
}

// join returns the commit that has both ours and theirs.
func (s *sides) join(ours, theirs, base, message string, squash bool) (string, error) {
	objects, head := s.hostObjects(), s.host.Resolve(s.host["HEAD"])
	switch {
	case theirs == base || theirs == "" || ours != "" && objects.IsAncestor(theirs, ours):
		return head, nil
	case ours == "" || objects.IsAncestor(ours, theirs):
		return theirs, nil
	}
	tree, conflicts, err := objects.MergeCommits(ours, theirs)
	if len(conflicts) > 0 {
		return "", Conflicts(s.absolute(conflicts))
	}
	if err != nil {
		return "", err
	}
	if squash {
		theirs = ""
	}
	return objects.Commit(tree, message, head, theirs)
}

// Conflicts are the absolute paths that the two sides' commits disagree on.
type Conflicts []string

func (c Conflicts) Error() string { return "conflict in " + hint.List(c) }

// indexFor stages what changes between two commits. Old is what the user has staged now, for an undo.
func (s *sides) indexFor(from, to string) ([]git.Change, error) {
	moved, err := s.hostObjects().Diff(from, to)
	if err != nil {
		return nil, err
	}
	staged, err := s.hostTree()
	if err != nil {
		return nil, err
	}
	all, err := s.hostObjects().Diff(staged, to)
	if err != nil {
		return nil, err
	}
	// What was staged when the copy was made is in the copy.
	uncommitted, err := s.hostObjects().Diff(from, staged)
	_, recent, recentErr := s.hostChanges()
	return within(all, moved), cmp.Or(err, recentErr, s.stagedConflicts(moved, within(recent, uncommitted)))
}

// stagedConflicts is the error for the paths that the user has staged otherwise than the merge would.
func (s *sides) stagedConflicts(theirs, ours []git.Change) error {
	wanted := map[hostpath.Name]git.Entry{}
	for _, c := range theirs {
		wanted[c.Path] = c.New
	}
	var paths []string
	for _, c := range ours {
		if entry, changed := wanted[c.Path]; changed && entry != c.New {
			paths = append(paths, string(c.Path))
		}
	}
	if len(paths) == 0 {
		return nil
	}
	return hint.Because(hint.Conflict, fmt.Errorf("you have staged changes to %s", hint.List(paths)),
		"nothing has changed; commit them, or unstage them with `git restore --staged`", paths...)
}

// squashed returns all of the copy's work as one commit on base.
func (s *sides) squashed(m Merge, base string) (commit, message string, err error) {
	tree, err := s.workTree(m)
	if err != nil {
		return "", "", err
	}
	if changes, err := s.hostObjects().Diff(base, tree); err != nil || len(changes) == 0 {
		return base, "", err
	}
	message = "Work from " + m.Name
	if tip := s.tip(); tip != "" {
		subjects, _ := s.hostObjects().Feed(strings.Join(append(s.notBefore(), tip), "\n")+"\n", "log", "--stdin", "--reverse", "--format=- %s")
		message = strings.TrimSpace(message + "\n\n" + subjects)
	}
	commit, err = s.hostObjects().Commit(tree, message, base)
	return commit, message, err
}

// workTree returns the copy's checkout, with its uncommitted changes, as a checked tree.
func (s *sides) workTree(m Merge) (string, error) {
	g := s.in(m.Tree).With("GIT_INDEX_FILE=/tmp/work")
	if _, err := g.Text("read-tree", cmp.Or(s.tip(), "--empty")); err != nil {
		return "", err
	}
	reverted, err := s.committedAndChanged(m)
	if err != nil {
		return "", err
	}
	var paths strings.Builder
	for _, path := range slices.Concat(reverted, m.Changed) {
		paths.WriteString(s.forGit(path) + "\x00")
	}
	// Through git, so that line ends and LFS pointers come out as a commit would have them.
	if _, err := g.Feed(paths.String(), "update-index", "--add", "--remove", "--replace", "-z", "--stdin"); err != nil {
		return "", err
	}
	tree, err := g.WriteTree()
	if err == nil {
		err = s.receive([]string{tree}, s.tips())
	}
	return tree, err
}

// committedAndChanged covers the files that were committed and then put back as they were, which m.Changed leaves out.
func (s *sides) committedAndChanged(m Merge) ([]string, error) {
	committed, err := s.hostObjects().Diff(s.Start.Resolve(s.Start["HEAD"]), s.tip())
	if err != nil || len(committed) == 0 || s.checkOwnIndex() != nil {
		return nil, err
	}
	out, err := s.in(m.Tree).Feed("", "diff-index", "-z", "--name-only", "--ignore-submodules=all", s.tip())
	var differing []git.Change
	for _, path := range git.Fields(out) {
		if strings.HasPrefix(path, string(s.Prefix)) && !hostpath.WithinAny(string(s.Top)+"/"+path, m.Unseen) {
			differing = append(differing, git.Change{Path: hostpath.Name(path)})
		}
	}
	var paths []string
	for _, c := range within(committed, differing) {
		paths = append(paths, string(c.Path))
	}
	return s.absolute(paths), err
}

func (s *sides) planBranch(m Merge) (Update, error) {
	name, base, tip := heads+m.ToBranch, s.Start.Resolve(s.Start["HEAD"]), s.tip()
	if !git.ValidRef(name) || s.host[name] == "" && s.shadows(name) {
		return Update{}, hint.Wrap(fmt.Errorf("%q cannot name a branch here", m.ToBranch), "choose a name like fix/login")
	}
	for other := range maps.Keys(s.host) {
		if hostpath.Within(other, name) || hostpath.Within(name, other) {
			return Update{}, hint.Because(hint.BranchExists, fmt.Errorf("the branch %s exists", strings.TrimPrefix(other, heads)), "choose another name", other)
		}
	}
	var err error
	if m.Squash {
		tip, _, err = s.squashed(m, base)
	} else {
		tip, err = s.withUncommitted(m, tip)
	}
	if err != nil || tip == base {
		return Update{}, err
	}
	return Update{Moves: []Move{{Ref: name, New: tip}}}, nil
}

func (s *sides) withUncommitted(m Merge, tip string) (string, error) {
	tree, err := s.workTree(m)
	if err != nil {
		return "", err
	}
	if changes, err := s.hostObjects().Diff(tip, tree); err != nil || len(changes) == 0 {
		return tip, err
	}
	return s.hostObjects().Commit(tree, "Uncommitted work from "+m.Name, tip)
}

// PlanDiscard returns the Update that removes the refs that are kept aside.
func (p *Pair) PlanDiscard() Update {
	var u Update
	for name, kept := range p.Kept {
		if kept.Value != "" {
			u.Moves = append(u.Moves, Move{Ref: p.KeptRef(name), Old: kept.Value})
		}
	}
	return u
}

// Applied returns what a live run has done to the user's repository. Reversed,
// it keeps the commits that it takes off a branch, under the Namespace.
func (p *Pair) Applied() (u Update, err error) {
	if !p.IsRepository() {
		return u, nil
	}
	for name, value := range p.Agreed {
		if before := p.floor(name); before != value {
			if u.Moves = append(u.Moves, Move{name, before, value}); git.IsID(value) && !strings.HasPrefix(name, remotes) {
				u.Moves = append(u.Moves, Move{Ref: p.Namespace + "undone/" + strings.TrimPrefix(name, "refs/"), Old: value})
			}
		}
	}
	host, err := p.hostRefs()
	if err != nil {
		return u, err
	}
	u.Head = host["HEAD"]
	tree, err := p.hostTree()
	if err == nil {
		u.Index, err = p.since(IndexState{}, tree)
	}
	return u, err
}
