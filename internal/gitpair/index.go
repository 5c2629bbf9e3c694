package gitpair

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hostpath"
)

// IndexState identifies one version of an index, in rising order of cost.
// An empty Digest or Tree means that of the start.
type IndexState struct {
	Stamp  string `json:"stamp,omitempty"`
	Digest string `json:"digest,omitempty"`
	Tree   string `json:"tree,omitempty"`
}

func stampOf(info fs.FileInfo) string {
	return fmt.Sprint(identity(info), info.Size(), info.ModTime().UnixNano())
}

// look returns an index's state without its tree, and whether its entries differ
// from last's. `git status` rewrites an index without changing any.
func (p *Pair) look(dir string, last IndexState) (now IndexState, changed bool) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return last, false
	}
	defer root.Close()
	info, err := root.Lstat("index")
	if err != nil || stampOf(info) == last.Stamp {
		return last, false
	}
	data, _ := git.ReadFile(root, "index", 1<<30)
	if last.Digest == "" {
		start, _ := hostpath.ReadFile(p.path("index"), 1<<30)
		last.Digest = p.digest(start)
	}
	now = IndexState{stampOf(info), p.digest(data), last.Tree}
	return now, now.Digest != last.Digest
}

func (p *Pair) digest(index []byte) string {
	sum := sha256.New()
	_ = git.ScanIndex(index, p.IDSize, func(entry git.IndexEntry) {
		sum.Write(entry.Path)
		sum.Write([]byte{0, entry.Stage, byte(entry.Mode), byte(entry.Mode >> 8)})
		sum.Write(entry.ID)
	})
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// checkOwnIndex must pass before git is shown the sandbox's index.
func (p *Pair) checkOwnIndex() error {
	root, err := os.OpenRoot(p.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	data, err := git.ReadFile(root, "index", 1<<30)
	if err == nil {
		err = git.ScanIndex(data, p.IDSize, func(git.IndexEntry) {})
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return refusal{err.Error()}
	}
	return nil
}

// treeOf writes an index as a tree, which fsck can check. It works on a copy,
// and takes no lock. A path in conflict becomes an empty link, which no real file can be.
func treeOf(g git.Git, index string) (string, error) {
	scratch := "/tmp/index-" + rand.Text()
	if err := copyInRoom(g, index, scratch); err != nil {
		return "", err
	}
	g = g.With("GIT_INDEX_FILE=" + scratch)
	tree, err := g.WriteTree()
	if !git.Exited(err) {
		return tree, err
	}
	unmerged, listErr := g.Feed("", "ls-files", "--unmerged", "-z")
	empty, hashErr := g.Text("hash-object", "-w", "--stdin")
	if unmerged == "" || listErr != nil || hashErr != nil {
		return "", errors.Join(err, listErr, hashErr)
	}
	var marks []git.Change
	for _, line := range git.Fields(unmerged) {
		_, path, _ := strings.Cut(line, "\t")
		marks = append(marks, git.Change{Path: hostpath.Name(path), New: git.Entry{Mode: git.ModeLink, ID: empty}})
	}
	if err := g.Stage(marks); err != nil {
		return "", err
	}
	return g.WriteTree()
}

func (p *Pair) inConflict(entry git.Entry) bool {
	return entry.Mode == git.ModeLink && entry.ID == p.emptyBlob()
}

func (p *Pair) emptyBlob() string {
	sum := git.NewHash(p.IDSize)
	sum.Write([]byte("blob 0\x00"))
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// startTree is written in the user's repository, where both sides can read it.
func (p *Pair) startTree() (tree string, err error) {
	if p.StartTree == "" {
		p.StartTree, err = treeOf(p.hostObjects(), plainInside+"/start-index")
	}
	return p.StartTree, err
}

func (p *Pair) hostTree() (string, error) { return treeOf(p.Host(), string(p.GitDir)+"/index") }

// ownTree returns the sandbox's index, brought out and checked.
func (p *Pair) ownTree(tips []string) (string, error) {
	start, err := p.startTree()
	if err = cmp.Or(err, p.checkOwnIndex()); err != nil {
		return "", err
	}
	tree, err := treeOf(p.ownObjects(), p.inside+"/index")
	if err == nil && !git.IsID(tree) {
		err = errors.New("it is not a tree")
	}
	if err == nil {
		err = p.receive([]string{tree}, append(tips, start))
	}
	return tree, err
}

// since lists what has changed in an index from one state to a tree.
func (p *Pair) since(last IndexState, tree string) (changes []git.Change, err error) {
	if last.Tree == "" {
		if last.Tree, err = p.startTree(); err != nil {
			return nil, err
		}
	}
	changes, err = p.hostObjects().Diff(last.Tree, tree)
	return slices.DeleteFunc(changes, func(c git.Change) bool { return p.inConflict(c.New) }), err
}

// without drops the changes to paths that others change too.
func without(changes, others []git.Change) []git.Change {
	taken := map[hostpath.Name]bool{}
	for _, c := range others {
		taken[c.Path] = true
	}
	return slices.DeleteFunc(slices.Clone(changes), func(c git.Change) bool { return taken[c.Path] })
}

// within keeps only those.
func within(changes, others []git.Change) []git.Change {
	return without(changes, without(changes, others))
}

// stageable drops what must not reach the user's index unasked. With a new
// gitlink there, their next `git status` would run git in the sandbox's repository.
func (p *Pair) stageable(changes []git.Change, gitlinks bool) []git.Change {
	return slices.DeleteFunc(changes, func(c git.Change) bool {
		return c.New.Mode == git.ModeGitlink && !gitlinks || !strings.HasPrefix(string(c.Path), string(p.Prefix))
	})
}
