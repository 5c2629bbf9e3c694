package gitpair

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

const (
	// indexName stands for the index among the Refused.
	indexName = "the index"
	// maxChangedRefs bounds the work that a sandbox can cause.
	maxChangedRefs = 2000
)

// Mode says what becomes of the sandbox's work.
type Mode int

const (
	// Follow applies it, and brings the user's own commits in.
	Follow Mode = iota
	// ReadOnly and Waiting keep all of it aside.
	ReadOnly
	Waiting
)

func (p *Pair) privateName() hostpath.Name { return hostpath.Name(p.dir) }

// stamp changes whenever a repository's refs, index or settings do. busy means that git is at work in it.
func stamp(gitDir, commonDir string) (text string, busy bool) {
	own, err := os.OpenRoot(gitDir)
	if err != nil {
		return err.Error(), false
	}
	defer own.Close()
	common, err := os.OpenRoot(commonDir)
	if err != nil {
		return err.Error(), false
	}
	defer common.Close()
	loose, err := git.LooseRefs(common)
	head, _ := git.ReadFile(own, "HEAD", 4096)
	text = fmt.Sprint(loose, err, string(head))
	for i, name := range append([]string{"index", "packed-refs", "config", "logs/refs/stash", "reftable/tables.list"}, autostashes...) {
		root := common
		if i == 0 {
			root = own
		}
		if info, err := root.Lstat(name); err == nil {
			text += name + stampOf(info)
		}
	}
	return text, slices.ContainsFunc(namesIn(own), func(name string) bool {
		return name == "index.lock" || name == "HEAD.lock" || name == "rebase-merge" || name == "rebase-apply"
	})
}

func (p *Pair) stampOwn() string {
	text, _ := stamp(p.dir, p.dir)
	return text
}

// Sync carries over what has changed since the last call, and reports whether
// anything had. Until the final call, it leaves alone a side where git is at work.
func (p *Pair) Sync(mode Mode, final bool) (changed bool, err error) {
	if !p.IsRepository() {
		return false, nil
	}
	ownStamp, ownBusy := stamp(p.dir, p.dir)
	hostStamp, hostBusy := p.hostStamp, false
	inward := mode != Waiting && !final
	if inward {
		hostStamp, hostBusy = stamp(string(p.GitDir), string(p.CommonDir))
	}
	if ownStamp == p.ownStamp && hostStamp == p.hostStamp || !final && (ownBusy || hostBusy) {
		return false, nil
	}
	defer p.Rest()
	s, err := p.readSides()
	if err != nil {
		return true, err
	}
	if err := s.bringOut(); err != nil {
		return true, err
	}
	blanket := map[Mode]string{ReadOnly: "the workspace is read-only", Waiting: whyWaiting}[mode]
	if _, err := p.readHost(p.privateName(), "objects/info/alternates"); err != nil && mode == Follow {
		// Its refs and its index no longer say anything about the user's.
		mode, inward, blanket = ReadOnly, false, "the sandbox emptied its .git"
	}
	d := s.decide(blanket)
	if mode != Waiting {
		if err := s.syncIndex(mode == Follow, inward); err != nil {
			return true, err
		}
	}
	if err := s.apply(d); err != nil {
		return true, err
	}
	if mode == Follow {
		s.carryUpstreams()
		s.endMerge()
	}
	if inward && !s.bringIn() {
		return true, nil // the sandbox's git held a lock: next time
	}
	p.ownStamp, p.hostStamp = ownStamp, hostStamp
	return true, nil
}

// bringOut receives the objects of each changed ref. One that is refused does not stop the others.
func (s *sides) bringOut() error {
	var names, tips []string
	for _, name := range append(s.names(), "HEAD") {
		value := s.own[name]
		_, refused := s.Refused[name]
		if !git.IsID(value) || refused || strings.HasPrefix(name, remotes) || value == s.agreed(name) || value == s.host[name] || value == s.Kept[name].Value {
			continue
		}
		if len(names) >= maxChangedRefs {
			s.refuse(name, value, fmt.Sprintf("too-large: over %d refs changed", maxChangedRefs))
			continue
		}
		names, tips = append(names, name), append(tips, value)
	}
	if len(names) == 0 {
		return nil
	}
	err := s.receive(tips, s.known())
	if !errors.As(err, new(refusal)) {
		return err
	}
	for i, name := range names {
		if len(names) > 1 {
			err = s.receive(tips[i:i+1], s.known())
		}
		if errors.As(err, new(refusal)) {
			s.refuse(name, tips[i], err.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}

// tips are both sides' commits, which spare an index most of its objects.
func (s *sides) tips() []string {
	if _, refused := s.Refused["HEAD"]; refused || s.Refused[strings.TrimPrefix(s.own["HEAD"], git.Symbolic)].Why != "" {
		return nil
	}
	return slices.DeleteFunc([]string{s.own.Resolve(s.own["HEAD"]), s.host.Resolve(s.host["HEAD"])}, func(id string) bool { return id == "" })
}

// ownChanges returns what the sandbox has staged since the last time.
func (s *sides) ownChanges() (IndexState, []git.Change, error) {
	state, changed := s.look(s.dir, s.OwnIndex)
	if !changed {
		return state, nil, nil
	}
	delete(s.Refused, indexName)
	tree, err := s.ownTree(s.tips())
	if errors.As(err, new(refusal)) || git.Exited(err) {
		s.refuse(indexName, "", err.Error())
		return s.OwnIndex, nil, nil
	}
	if err != nil {
		return state, nil, err
	}
	state.Tree = tree
	changes, err := s.since(s.OwnIndex, tree)
	return state, changes, err
}

// hostChanges returns what the user has staged since the last time.
func (s *sides) hostChanges() (state IndexState, changes []git.Change, err error) {
	state, changed := s.look(string(s.GitDir), s.HostIndex)
	if !changed {
		return state, nil, nil
	}
	if state.Tree, err = s.hostTree(); err == nil {
		changes, err = s.since(s.HostIndex, state.Tree)
	}
	return state, changes, err
}

// syncIndex carries each side's staged changes to the other. Where both changed
// a path, each keeps its own.
func (s *sides) syncIndex(outward, inward bool) error {
	ownState, own := s.OwnIndex, []git.Change(nil)
	var err error
	if outward {
		if ownState, own, err = s.ownChanges(); err != nil {
			return err
		}
	}
	if len(own) == 0 && !inward {
		s.OwnIndex = ownState
		return nil
	}
	hostState, host, err := s.hostChanges()
	if err != nil {
		return err
	}
	out, in := s.stageable(without(own, host), false), without(host, own)
	if err := s.stage(out); err != nil {
		return err
	}
	if ownState.Tree, err = s.staged(ownState, in, inward); err != nil {
		return err
	}
	if inward && len(in) > 0 {
		if err := s.stageInside(in); err != nil {
			return nil // the sandbox's git holds the lock, and nothing is recorded as done
		}
		ownState.Stamp, ownState.Digest = "", "unknown"
	}
	if hostState.Tree, err = s.staged(hostState, out, true); len(out) > 0 {
		hostState.Stamp, hostState.Digest = "", "unknown"
	}
	s.OwnIndex, s.HostIndex = ownState, hostState
	return err
}

// staged returns the tree of an index once changes are carried into it.
func (s *sides) staged(state IndexState, changes []git.Change, carried bool) (tree string, err error) {
	if len(changes) == 0 || !carried {
		return state.Tree, nil
	}
	if state.Tree == "" {
		if state.Tree, err = s.startTree(); err != nil {
			return "", err
		}
	}
	g := s.hostObjects().With("GIT_INDEX_FILE=/tmp/staged")
	if _, err := g.Text("read-tree", state.Tree); err != nil {
		return "", err
	}
	if err := g.Stage(changes); err != nil {
		return "", err
	}
	return g.WriteTree()
}

// stageInside keeps hidden files, and those outside the workspace, marked as unchanged.
func (s *sides) stageInside(changes []git.Change) error {
	if err := s.Pair.own().Stage(changes); err != nil {
		return err
	}
	var unseen string
	for _, c := range changes {
		if path := string(c.Path); c.New.ID != "" && (!strings.HasPrefix(path, string(s.Prefix)) || hostpath.WithinAny(path, hostpath.Strings(s.Withheld))) {
			unseen += path + "\x00"
		}
	}
	if unseen == "" {
		return nil
	}
	_, err := s.Pair.own().Feed(unseen, "update-index", "--skip-worktree", "-z", "--stdin")
	return err
}

// apply carries out a decision. A ref that will not move is kept aside instead.
func (s *sides) apply(d decision) error {
	why := "hutch: " + strings.TrimSuffix(strings.TrimPrefix(s.Namespace, git.Ours), "/")
	failed := moveRefs(s.Host(), d.moves, why)
	for _, m := range d.moves {
		if err := failed[m.Ref]; err != nil && git.IsID(m.New) && !strings.HasPrefix(m.Ref, remotes) {
			d.kept[m.Ref] = Outcome{m.New, err.Error()}
		} else if err == nil {
			if m.Old != s.agreed(m.Ref) {
				set(&s.Floor, m.Ref, m.Old)
			}
			s.host[m.Ref] = m.New
			set(&s.Agreed, m.Ref, m.New)
		}
	}
	for _, name := range append(s.names(), "HEAD") {
		// hutch did not put the user's ref there, so it is theirs.
		if s.own[name] == s.host[name] && s.own[name] != s.agreed(name) {
			set(&s.Agreed, name, s.own[name])
			set(&s.Floor, name, s.own[name])
		}
	}
	var moves []Move
	for name, old := range s.Kept {
		if _, refused := s.Refused[name]; refused {
			d.kept[name] = old // its last good value
		} else if d.kept[name].Value == "" && old.Value != "" {
			moves = append(moves, Move{Ref: s.KeptRef(name)})
		}
	}
	for name, kept := range d.kept {
		if kept.Value != "" && kept.Value != s.Kept[name].Value {
			moves = append(moves, Move{Ref: s.KeptRef(name), New: kept.Value})
		}
	}
	if err := errors.Join(slices.Collect(maps.Values(moveRefs(s.Host(), moves, why)))...); err != nil {
		return err
	}
	s.Kept = d.kept
	return nil
}

func set(refs *git.Refs, name, value string) {
	if *refs == nil {
		*refs = git.Refs{}
	}
	(*refs)[name] = value
}

// bringIn gives the sandbox the refs that only the user has changed, and reports whether all moved.
func (s *sides) bringIn() bool {
	var moves []Move
	var ids []string
	for _, name := range append(s.names(), "HEAD") {
		value, now := s.own[name], s.host[name]
		if now == value || now == s.agreed(name) || strings.HasPrefix(name, stashes) {
			continue
		}
		if value == s.agreed(name) || git.IsID(value) && git.IsID(now) && s.hostObjects().IsAncestor(value, now) {
			moves = append(moves, Move{name, value, now})
			if name == "HEAD" || strings.HasPrefix(name, heads) {
				ids = append(ids, now)
			}
		}
	}
	if s.pin(ids) != nil {
		return false
	}
	failed := moveRefs(s.Pair.own(), moves, "hutch: from the host")
	for _, m := range moves {
		if failed[m.Ref] == nil {
			set(&s.Agreed, m.Ref, m.New)
			set(&s.Floor, m.Ref, m.New)
		}
	}
	return len(failed) == 0
}

// Report says, in a line each, what was kept aside and what was refused.
func (p *Pair) Report(kept map[string]Outcome) []string {
	var lines, aside, refused []string
	for _, name := range slices.Sorted(maps.Keys(kept)) {
		if o := kept[name]; o.Value == "" {
			lines = append(lines, name+" was "+o.Why)
		} else {
			aside = append(aside, fmt.Sprintf("%s (%s)", p.KeptRef(name), o.Why))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Refused)) {
		refused = append(refused, fmt.Sprintf("%s (%.300s)", name, p.Refused[name].Why))
	}
	if len(lines) > 1 {
		lines = []string{fmt.Sprintf("%d refs were %s", len(lines), whyDeleted)}
	}
	if len(aside) > 0 {
		lines = append(lines, "kept aside, not applied: "+hint.List(aside))
	}
	if len(refused) > 0 {
		lines = append(lines, "refused: "+hint.List(refused))
	}
	return lines
}
