package push

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

const (
	fetchService = "git-upload-pack"
	pushService  = "git-receive-pack"
	branchPrefix = "refs/heads/"
	// Kind is that of a push's Decision, whose Path is the ref.
	Kind = "push"
)

// Guard stands between a sandbox and its project's remote.
type Guard struct {
	Remotes []Remote
	// Patterns come from ParsePatterns. Limit bounds a pack.
	Patterns []string
	Limit    int64
	Store    *store.Store
	// Login returns the user's for an HTTP remote. The password is "" if there is none.
	Login func(context.Context, Remote) (user, password string, err error)
	// SSH returns the user's own client.
	SSH func(ctx context.Context, args ...string) (*exec.Cmd, error)
	// OpenGit confines git to a bare repository, which also borrows the project's objects and the sandbox's.
	OpenGit func(ctx context.Context, dir string) (g git.Git, done func(), err error)

	// spooling has the disk hold one pack at a time.
	spooling sync.Mutex
}

// objection is why an update is refused.
type objection struct{ rule, reason, remedy string }

// pass reads one push. It calls send with it if every update is allowed, and otherwise returns the remote's refusal.
func (g *Guard) pass(ctx context.Context, r Remote, from *bufio.Reader, record func(gate.Decision), send func(io.Reader, int64) error) (refusal []byte, err error) {
	c, err := readCommands(from)
	if err != nil {
		return nil, fmt.Errorf("the push cannot be checked: %w", err)
	}
	if len(c.updates) == 0 {
		return nil, send(strings.NewReader(flush), int64(len(flush)))
	}
	g.spooling.Lock()
	defer g.spooling.Unlock()
	dir := g.Store.ScratchPath()
	scratch, err := store.NewScratch(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = scratch.Remove() }() // or else the next sweep will
	pack, err := os.Create(filepath.Join(dir, "pack"))
	if err != nil {
		return nil, err
	}
	defer pack.Close()

	general, err := g.spool(pack, from, c)
	if err != nil {
		return nil, err
	}
	size, _ := pack.Seek(0, io.SeekCurrent)
	objections := make([]objection, len(c.updates))
	for i, u := range c.updates {
		objections[i] = cmp.Or(g.judge(r, u), general)
	}
	if !slices.ContainsFunc(objections, objection.stands) {
		if err := g.proveAncestry(ctx, filepath.Join(dir, "git"), io.NewSectionReader(pack, 0, size), c.updates, objections); err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(objections, objection.stands) {
		return refuse(c, objections, record), nil
	}
	for _, u := range c.updates {
		record(gate.Decision{Kind: Kind, Allowed: true, Rule: "push " + strings.TrimPrefix(g.patternFor(u.ref), branchPrefix), Path: u.ref, Sent: size})
	}
	head := c.bytes()
	return nil, send(io.MultiReader(bytes.NewReader(head), io.NewSectionReader(pack, 0, size)), int64(len(head))+size)
}

func (o objection) stands() bool { return o.reason != "" }

// spool reads the rest of a push even if it will be refused, since git does not listen until it has sent all.
func (g *Guard) spool(to io.Writer, from *bufio.Reader, c commands) (general objection, err error) {
	if c.has("push-options") {
		// On some servers an option merges the branch.
		general = objection{"push", "push options are not allowed", ""}
		for i, option := 0, []byte{}; option != nil; i++ {
			if option, err = readPacket(from); err != nil || i > maxUpdates {
				return general, cmp.Or(err, errors.New("it has too many options"))
			}
		}
	}
	if slices.ContainsFunc(c.updates, func(u update) bool { return !isNone(u.new) }) {
		err = copyPack(to, from, int64(len(c.updates[0].new)/2), g.Limit)
	}
	if errors.Is(err, errTooLarge) {
		return objection{"copy-limit", "the push is over " + policy.FormatSize(g.Limit), "--copy-limit SIZE"}, nil
	}
	return general, err
}

func (g *Guard) patternFor(ref string) string {
	if i := slices.IndexFunc(g.Patterns, func(pattern string) bool { return policy.Glob(pattern, "*", ref) }); i >= 0 {
		return g.Patterns[i]
	}
	return ""
}

func (g *Guard) judge(r Remote, u update) objection {
	branch, isBranch := strings.CutPrefix(u.ref, branchPrefix)
	switch {
	case !r.Pushable:
		return objection{"push", "the remote has another URL for pushing", ""}
	case !isBranch:
		return objection{"push", "only branches may be pushed", ""}
	case isNone(u.new):
		return objection{"push", "a branch may not be deleted", ""}
	case len(g.Patterns) == 0:
		return objection{"push", "no branch may be pushed", "--push " + hint.ShellWord(branch)}
	case g.patternFor(u.ref) == "":
		return objection{"push", "only " + strings.ReplaceAll(hint.List(g.Patterns), branchPrefix, "") + " may be pushed", "--push " + hint.ShellWord(branch)}
	}
	return objection{}
}

// proveAncestry is needed because a forced push looks like any other. The remote itself checks that old is the ref's value.
func (g *Guard) proveAncestry(ctx context.Context, dir string, pack io.Reader, updates []update, objections []objection) error {
	if !slices.ContainsFunc(updates, func(u update) bool { return !isNone(u.old) }) {
		return nil
	}
	if err := makeRepository(dir, updates[0].new); err != nil {
		return err
	}
	confined, done, err := g.OpenGit(ctx, dir)
	if err != nil {
		return err
	}
	defer done()
	// A pack that git cannot read leaves its commits missing, and so unproven.
	if err := confined.Stream(pack, nil, "index-pack", "--stdin", "--fix-thin"); err != nil && !git.Exited(err) {
		return err
	}
	for i, u := range updates {
		if isNone(u.old) {
			continue
		}
		if proven, gaveUp := descends(confined, u); gaveUp {
			objections[i] = objection{"push", fmt.Sprintf("the branch's last commit is not among the %d beneath this one, and a forced update is not allowed: fetch and add commits on top, push fewer commits at a time, or push a new branch", maxWalk), ""}
		} else if !proven {
			objections[i] = objection{"push", "a forced update is not allowed, and the branch's last commit was not found beneath this one: fetch and add commits on top, or push a new branch", ""}
		}
	}
	return nil
}

func refuse(c commands, objections []objection, record func(gate.Decision)) []byte {
	var message string
	reasons := make([]string, len(objections))
	for i, o := range objections {
		if reasons[i] = "hutch: " + cmp.Or(o.reason, "another ref of this push was refused"); !o.stands() {
			continue
		}
		record(gate.Decision{Kind: Kind, Rule: o.rule, Reason: o.reason, Remedy: o.remedy, Path: c.updates[i].ref})
		if message += fmt.Sprintf("hutch refused %s: %s.\n", c.updates[i].ref, o.reason); o.remedy != "" {
			message += "To allow it, the user can change its policy: " + o.remedy + "\n"
		}
	}
	return c.refusal(message, reasons)
}
