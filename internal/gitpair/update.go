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
	"time"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hostpath"
)

// Move changes one ref, or HEAD, from a value to another. "" is none.
type Move struct {
	Ref string `json:"ref"`
	Old string `json:"old,omitempty"`
	New string `json:"new,omitempty"`
}

// Update is a change to the user's repository that can be repeated after a crash, and reversed.
type Update struct {
	Moves []Move       `json:"moves,omitempty"`
	Index []git.Change `json:"index,omitempty"`
	// Head is the value of the user's HEAD when the Update was planned.
	Head string `json:"head,omitempty"`
}

// Reversed returns the Update that undoes u.
func (u Update) Reversed() Update {
	back := Update{Head: u.Head}
	for _, m := range u.Moves {
		back.Moves = append(back.Moves, Move{m.Ref, m.New, m.Old})
	}
	for _, c := range u.Index {
		back.Index = append(back.Index, git.Change{Path: c.Path, Old: c.New, New: c.Old})
	}
	return back
}

// Stale lists the refs that are neither where u found them nor where it leaves them.
func (p *Pair) Stale(u Update) ([]string, error) {
	if len(u.Moves) == 0 {
		return nil, nil
	}
	host, err := p.hostRefs()
	var stale []string
	for _, m := range u.Moves {
		if !strings.HasPrefix(m.Ref, git.Ours) && host[m.Ref] != m.Old && host[m.Ref] != m.New {
			stale = append(stale, m.Ref)
		}
	}
	return stale, err
}

// Overtaken adds to Stale what else reversing u would trample: another checkout, or files staged since.
func (p *Pair) Overtaken(u Update) ([]string, error) {
	stale, err := p.Stale(u)
	if err != nil || len(u.Index) == 0 {
		return stale, err
	}
	host, err := p.hostRefs()
	if err != nil {
		return nil, err
	}
	if host["HEAD"] != u.Head && !slices.ContainsFunc(u.Moves, func(m Move) bool { return m.Ref == "HEAD" }) {
		stale = append(stale, "HEAD")
	}
	tree, err := p.hostTree()
	if err != nil {
		return nil, err
	}
	entries, err := p.hostObjects().Diff("", tree)
	staged := map[hostpath.Name]git.Entry{}
	for _, c := range entries {
		staged[c.Path] = c.New
	}
	for _, c := range u.Index {
		if now := staged[c.Path]; now != c.Old && now != c.New {
			stale = append(stale, string(c.Path))
		}
	}
	return stale, err
}

// Apply makes the change. If someone else has moved one of its refs meanwhile, it
// returns those, and only adds to the refs that are hutch's own.
func (p *Pair) Apply(u Update, why string) (stale []string, err error) {
	if len(u.Moves)+len(u.Index) == 0 {
		return nil, nil
	}
	host, err := p.hostRefs()
	if err != nil {
		return nil, err
	}
	if stale, err = p.Stale(u); err == nil && len(stale) == 0 {
		err = p.stage(u.Index)
	}
	if err != nil {
		return nil, err
	}
	defer p.tidy()
	// What hutch keeps aside is added first and removed last, so that a commit always has a ref.
	var steps [3][]Move
	for _, m := range u.Moves {
		switch ours := strings.HasPrefix(m.Ref, git.Ours); {
		case ours && m.New != "":
			steps[0] = append(steps[0], m)
		case len(stale) > 0:
		case ours:
			steps[2] = append(steps[2], m)
		case host[m.Ref] != m.New:
			steps[1] = append(steps[1], m)
		}
	}
	for _, moves := range steps {
		if err := errors.Join(slices.Collect(maps.Values(moveRefs(p.Host(), moves, why)))...); err != nil {
			return stale, err
		}
	}
	return stale, nil
}

// stage waits its turn, since an editor's `git status` takes the lock now and then.
func (p *Pair) stage(changes []git.Change) (err error) {
	changes = slices.DeleteFunc(slices.Clone(changes), func(c git.Change) bool { return p.inConflict(c.New) })
	for range 40 {
		if err = p.Host().Stage(changes); err == nil || !strings.Contains(err.Error(), "index.lock") {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	return err
}

// moveRefs returns the error for each ref that did not move. Those under
// git.Ours are hutch's alone, and are set whatever they were.
func moveRefs(g git.Git, moves []Move, why string) map[string]error {
	command := func(m Move) string {
		old := cmp.Or(m.Old, strings.Repeat("0", len(m.New)))
		if strings.HasPrefix(m.Ref, git.Ours) || strings.HasPrefix(m.Old, git.Symbolic) {
			old = ""
		}
		if m.New == "" {
			return strings.TrimSpace("delete "+m.Ref+" "+old) + "\n"
		}
		return strings.TrimSpace("update "+m.Ref+" "+m.New+" "+old) + "\n"
	}
	run := func(moves ...Move) (err error) {
		if target, symbolic := strings.CutPrefix(moves[0].New, git.Symbolic); symbolic {
			_, err = g.Text("symbolic-ref", "-m", why, moves[0].Ref, target)
			return err
		}
		var commands strings.Builder
		for _, m := range moves {
			commands.WriteString(command(m))
		}
		_, err = g.Feed(commands.String(), "update-ref", "-m", why, "--no-deref", "--stdin")
		return err
	}
	// Deletions go first, to make room for a name beneath theirs. HEAD goes last, once its branch is there.
	var groups [3][]Move
	for _, m := range moves {
		switch {
		case m.Ref == "HEAD":
			groups[2] = append(groups[2], m)
		case m.New == "":
			groups[0] = append(groups[0], m)
		default:
			groups[1] = append(groups[1], m)
		}
	}
	failed := map[string]error{}
	for _, group := range groups {
		if len(group) == 0 || len(group) > 1 && run(group...) == nil {
			continue
		}
		for _, m := range group {
			if err := run(m); err != nil {
				failed[m.Ref] = fmt.Errorf("move %s: %w", m.Ref, err)
			}
		}
	}
	return failed
}

// tidy removes the folders that hutch's refs have left empty.
func (p *Pair) tidy() {
	root, err := os.OpenRoot(string(p.CommonDir))
	if err != nil {
		return
	}
	defer root.Close()
	for dir := filepath.Clean(p.Namespace + "base"); dir != "refs" && dir != "."; dir = filepath.Dir(dir) {
		if info, err := root.Lstat(dir); err == nil && info.IsDir() {
			_ = root.Remove(dir)
		}
	}
}
