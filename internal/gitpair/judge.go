package gitpair

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

const (
	heads   = "refs/heads/"
	tags    = "refs/tags/"
	remotes = "refs/remotes/"
	// stashes gives each entry of the sandbox's stash a name.
	stashes = "refs/stash/"
)

// Why a ref is kept aside.
const (
	whyWaiting   = "not merged yet"
	whyDiverged  = "it moved on the host meanwhile"
	whyRewritten = "it rewrites history that you had"
	whyGitlink   = "it adds or moves a submodule"
	whyElsewhere = hint.AlreadyCheckedOut + " in another worktree, or by a rebase"
	whyOutside   = "it changes files outside the workspace"
	whyDeleted   = "deleted inside, but not here"
)

func override(overrides, start git.Refs, name string) string {
	if value, set := overrides[name]; set {
		return value
	}
	return start[name]
}

func (p *Pair) agreed(name string) string { return override(p.Agreed, p.Start, name) }
func (p *Pair) floor(name string) string  { return override(p.Floor, p.Start, name) }

// KeptRef is where the user's repository keeps one of the sandbox's refs.
func (p *Pair) KeptRef(name string) string {
	rest := strings.TrimPrefix(name, "refs/")
	if strings.HasPrefix(hostpath.Fold(rest), "base") || hostpath.Same(name, "refs/HEAD") {
		rest = "other/" + rest
	}
	return p.Namespace + rest
}

// sides are both sets of refs at one moment.
type sides struct {
	*Pair
	own, host git.Refs
	// confirmed means that the user has seen the flagged changes.
	confirmed bool
	elsewhere []string // branches that other worktrees have checked out; nil until asked
}

func (p *Pair) readSides() (*sides, error) {
	own, bad, err := readRefs(p.dir, p.dir)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(own, func(name, _ string) bool { return !shared(name) })
	stashErr := p.addStashes(own)
	// A refusal stands until the ref changes.
	maps.DeleteFunc(p.Refused, func(name string, o Outcome) bool { return name != indexName && (o.Value == "" || own[name] != o.Value) })
	if stashErr != nil {
		p.refuse("refs/stash", "", stashErr.Error())
	}
	for _, name := range bad {
		p.refuse(name, "", "its name or its value is malformed")
		if agreed := p.agreed(name); agreed != "" {
			own[name] = agreed
		}
	}
	host, err := p.hostRefs()
	maps.DeleteFunc(host, func(name, _ string) bool { return !shared(name) })
	return &sides{Pair: p, own: own, host: host}, err
}

// autostashes hold the changes that a rebase or a merge has set aside until it ends.
var autostashes = []string{"rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH"}

func (p *Pair) addStashes(own git.Refs) error {
	for _, name := range autostashes {
		if id, _ := p.readHost(p.privateName(), name); git.IsID(strings.TrimSpace(string(id))) {
			own[stashes+"autostash"] = strings.TrimSpace(string(id))
		}
	}
	log, err := p.readHost(p.privateName(), "logs/refs/stash")
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	entries := slices.Collect(strings.Lines(string(log)))
	for i, line := range entries {
		if words := strings.SplitN(line, " ", 3); len(words) == 3 && git.IsID(words[1]) {
			own[stashes+strconv.Itoa(len(entries)-1-i)] = words[1]
		}
	}
	return err
}

func (p *Pair) refuse(name, value, why string) {
	if p.Refused == nil {
		p.Refused = map[string]Outcome{}
	}
	p.Refused[name] = Outcome{value, why}
}

// names lists every ref that either side has or had, but HEAD and other symbolic ones.
func (s *sides) names() []string {
	all := git.Refs{}
	for _, refs := range []git.Refs{s.Start, s.Agreed, s.host, s.own} {
		maps.Copy(all, refs)
	}
	for name := range s.Kept {
		all[name] = ""
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool {
		return name == "HEAD" || strings.HasPrefix(s.own[name], git.Symbolic) || strings.HasPrefix(s.host[name], git.Symbolic) ||
			strings.HasPrefix(s.agreed(name), git.Symbolic)
	})
}

// known lists objects that the user's repository has with all that they need.
func (s *sides) known() []string {
	ids := slices.Concat(slices.Collect(maps.Values(s.host)), slices.Collect(maps.Values(s.Start)))
	for _, kept := range s.Kept {
		ids = append(ids, kept.Value)
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ids))), func(id string) bool { return !git.IsID(id) })
}

// notBefore spells "leave out what the user had" for rev-list.
func (s *sides) notBefore() []string {
	var revisions []string
	for _, refs := range []git.Refs{s.Start, s.Floor} {
		for name, id := range refs {
			if git.IsID(id) && (name == "HEAD" || strings.HasPrefix(name, heads)) {
				revisions = append(revisions, "^"+id)
			}
		}
	}
	return revisions
}

// objection says why the user's ref must not take the sandbox's value, or is "".
func (s *sides) objection(name string) string {
	value, now := s.own[name], s.host[name]
	switch {
	case strings.HasPrefix(name, stashes):
		return "a stash"
	case !strings.HasPrefix(name, heads) && !strings.HasPrefix(name, tags) && name != "HEAD":
		return "neither a branch nor a tag"
	case now == "" && s.shadows(name):
		return "its name could be mistaken for another ref's"
	case strings.HasPrefix(name, tags) && (now != s.agreed(name) || s.floor(name) != ""):
		return "you have a tag of that name"
	case strings.HasPrefix(name, heads) && s.checkedOutElsewhere(name):
		return whyElsewhere
	}
	objects := s.hostObjects()
	if now != s.agreed(name) && (!git.IsID(now) || !objects.IsAncestor(now, value)) {
		return whyDiverged
	}
	// Commits that the sandbox made are its own to amend.
	if floor := s.floor(name); git.IsID(floor) && git.IsID(now) && !objects.IsAncestor(floor, value) {
		return whyRewritten
	}
	if !s.confirmed {
		made, err := objects.Introduced(append(s.notBefore(), value)...)
		if err != nil {
			return err.Error()
		}
		if slices.ContainsFunc(made, func(c git.Change) bool { return c.New.Mode == git.ModeGitlink }) {
			return whyGitlink
		}
	}
	if name == "HEAD" || s.host["HEAD"] == git.Symbolic+name {
		return s.objectionToCheckout(value)
	}
	return ""
}

// objectionToCheckout looks at what it would mean for the user's HEAD to be at commit.
func (s *sides) objectionToCheckout(commit string) string {
	if commit == "" {
		return ""
	}
	changes, err := s.hostObjects().Diff(s.host.Resolve(s.host["HEAD"]), commit)
	if err != nil {
		return err.Error()
	}
	for _, c := range changes {
		if !strings.HasPrefix(string(c.Path), string(s.Prefix)) {
			return whyOutside
		}
		if c.New.Mode == git.ModeGitlink && !s.confirmed {
			return whyGitlink
		}
	}
	return ""
}

// shadows reports whether a new branch or tag would change what a short name means.
func (s *sides) shadows(name string) bool {
	short := strings.TrimPrefix(strings.TrimPrefix(name, heads), tags)
	// A loose ref is a file, so it would also stand for a packed one that is spelled otherwise.
	if hostpath.FoldsCase && name != "HEAD" {
		if folded := hostpath.Fold(short); folded == "head" || strings.HasSuffix(folded, "_head") || hostpath.Within(short, "refs") {
			return true
		}
		for other := range s.host {
			if slices.ContainsFunc([]string{heads, tags, remotes, "refs/"}, func(kind string) bool { return hostpath.Same(other, kind+short) }) {
				return true
			}
		}
	}
	first, _, _ := strings.Cut(short, "/")
	return name != "HEAD" && (cmp.Or(s.host[heads+short], s.host[tags+short], s.host[remotes+short]) != "" ||
		slices.Contains([]string{"refs", "heads", "tags", "remotes", "hutch", "stash"}, first) && (first == "refs" || s.host["refs/"+short] != "") ||
		strings.HasPrefix(short, "-") || short == "HEAD" || strings.HasSuffix(short, "_HEAD") || git.IsID(short))
}

func (s *sides) checkedOutElsewhere(name string) bool {
	if s.elsewhere == nil {
		s.elsewhere = []string{}
		// A bare repository's HEAD is checked out nowhere, and git knows which this is.
		list, _ := s.Host().Text("worktree", "list", "--porcelain")
		for line := range strings.Lines(list) {
			if branch, found := strings.CutPrefix(strings.TrimSpace(line), "branch "); found && s.host["HEAD"] != git.Symbolic+branch {
				s.elsewhere = append(s.elsewhere, branch)
			}
		}
		// A rebase detaches HEAD, and fails at its end if its branch has moved.
		var linked []string
		worktrees := filepath.Join(string(s.CommonDir), "worktrees")
		entries, _ := os.ReadDir(worktrees)
		for _, entry := range entries {
			linked = append(linked, filepath.Join(worktrees, entry.Name()))
		}
		for _, dir := range hostpath.Names(append(linked, string(s.CommonDir))) {
			for _, file := range []string{"rebase-merge/head-name", "rebase-apply/head-name"} {
				if branch, err := s.readHost(dir, file); err == nil {
					s.elsewhere = append(s.elsewhere, strings.TrimSpace(string(branch)))
				}
			}
		}
	}
	return slices.Contains(s.elsewhere, name)
}

// decision is what to do with the sandbox's refs.
type decision struct {
	moves []Move
	// kept are the refs to keep aside. One with no Value is only reported.
	kept map[string]Outcome
}

// decide judges every ref that the sandbox has changed. With a blanket reason, all are kept for it.
func (s *sides) decide(blanket string) decision {
	d := decision{kept: map[string]Outcome{}}
	after := maps.Clone(s.host)
	move := func(name string) {
		d.moves, after[name] = append(d.moves, Move{name, s.host[name], s.own[name]}), s.own[name]
	}
	for _, name := range s.names() {
		value, now := s.own[name], s.host[name]
		if _, refused := s.Refused[name]; refused || value == now || value == s.agreed(name) || strings.HasPrefix(name, remotes) {
			continue
		}
		if value == "" {
			if s.floor(name) == "" && now == s.agreed(name) && !s.checkedOutElsewhere(name) && blanket == "" {
				move(name)
			} else {
				d.kept[name] = Outcome{Why: whyDeleted}
			}
			continue
		}
		why := blanket
		if why == "" {
			why = s.objection(name)
		}
		switch {
		case why == "":
			move(name)
		case why != whyDiverged || now == "" || !s.hostObjects().IsAncestor(value, now):
			d.kept[name] = Outcome{value, why}
		}
	}
	if why, changed := s.objectionToHead(after, blanket); changed && why == "" {
		move("HEAD")
	} else if changed && git.IsID(s.own["HEAD"]) {
		d.kept["HEAD"] = Outcome{s.own["HEAD"], why}
	}
	// The branch that HEAD stays on must stay too.
	d.moves = slices.DeleteFunc(d.moves, func(m Move) bool { return m.New == "" && after["HEAD"] == git.Symbolic+m.Ref })
	if blanket == "" {
		d.moves = append(d.moves, s.pushed(after)...)
	}
	return d
}

// objectionToHead takes the refs as they will be once the others have moved.
func (s *sides) objectionToHead(after git.Refs, blanket string) (why string, changed bool) {
	value := s.own["HEAD"]
	if _, refused := s.Refused["HEAD"]; refused || value == s.host["HEAD"] || value == s.agreed("HEAD") {
		return "", false
	}
	branch, symbolic := strings.CutPrefix(value, git.Symbolic)
	switch {
	case blanket != "":
		return blanket, true
	case !symbolic:
		return s.objection("HEAD"), true
	case s.host["HEAD"] != s.agreed("HEAD") || !strings.HasPrefix(branch, heads) || after[branch] == "" && s.own[branch] != "":
		return whyDiverged, true
	case s.checkedOutElsewhere(branch):
		return whyElsewhere, true
	}
	return s.objectionToCheckout(after[branch]), true
}

// pushed moves a remote's branch that the sandbox has pushed to. Whatever else
// it claims of a remote could be forged, and can be fetched again.
func (s *sides) pushed(after git.Refs) []Move {
	var moves []Move
	for _, name := range s.names() {
		remote, branch, _ := strings.Cut(strings.TrimPrefix(name, remotes), "/")
		value, now := s.own[name], s.host[name]
		if strings.HasPrefix(name, remotes) && value != "" && value != now && now == s.agreed(name) && value == after[heads+branch] &&
			s.Settings.Get("remote."+remote+".url") != "" && (now == "" || s.hostObjects().IsAncestor(now, value)) {
			moves = append(moves, Move{name, now, value})
		}
	}
	return moves
}
