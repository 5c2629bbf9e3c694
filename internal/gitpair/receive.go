package gitpair

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hint"
)

// Below unpackBelow, objects are stored loose, as git itself would.
const unpackBelow = 256 << 10

// refusal is why the sandbox's data was not taken.
type refusal struct{ why string }

func (r refusal) Error() string { return r.why }

func (p *Pair) tooLarge(what string) error {
	return refusal{fmt.Sprintf("%s: %s is over the %d MiB of --copy-limit", hint.TooLarge, what, p.limit>>20)}
}

func refused(err error) error {
	if git.Exited(err) {
		return refusal{err.Error()}
	}
	return err
}

// receive brings the objects that tips need into the user's repository, if
// they pass fsck. known are objects that it has already.
func (p *Pair) receive(tips, known []string) error {
	own := p.ownObjects()
	revisions := strings.Join(tips, "\n") + "\n"
	// The user may since have dropped one, and git would stop at it.
	present, err := p.Host().Feed(strings.Join(known, "\n")+"\n", "cat-file", "--batch-check=%(objectname)")
	if err != nil {
		return err
	}
	var have string
	for line := range strings.Lines(present) {
		if git.IsID(strings.TrimSpace(line)) {
			have += "^" + line
		}
	}

	// The Room that checks the pack can read it here, and cannot change it.
	pack, err := os.Create(filepath.Join(p.path("plain"), "incoming.pack"))
	if err != nil {
		return err
	}
	defer os.Remove(pack.Name())
	defer pack.Close()
	spool := &git.Bounded{Limit: p.limit, To: pack}
	err = own.Stream(strings.NewReader(revisions+have), spool, "pack-objects", "--revs", "--stdout", "--local", "--missing="+p.missing(), "-q")
	if spool.Overflowed {
		return p.tooLarge("it")
	}
	if err != nil {
		return refused(err)
	}
	host, strictness := p.hostObjects(), "--strict"
	if p.missing() != "error" {
		strictness = "--fsck-objects" // the same checks, but for links, which rev-list makes below
	}
	if _, err := host.Text("index-pack", strictness, "-o", "/tmp/"+rand.Text()+".idx", plainInside+"/incoming.pack"); err != nil {
		return refused(err)
	}
	store := []string{"index-pack", "--stdin"}
	if p.limit-spool.Limit < unpackBelow {
		store = []string{"unpack-objects", "-q"}
	}
	if err := p.Host().Stream(io.NewSectionReader(pack, 0, p.limit), nil, store...); err != nil {
		return err
	}
	// A pack can be sound and still leave out part of what it should hold.
	if _, err := host.Feed(revisions+have, "rev-list", "--objects", "--quiet", "--missing="+p.missing(), "--stdin"); err != nil {
		return refused(err)
	}
	return p.receiveLFS()
}

// missing lets a partial clone lack what its remote has promised.
func (p *Pair) missing() string {
	for _, setting := range p.Settings.Carried {
		if strings.HasSuffix(setting.Key, ".promisor") {
			return "allow-promisor"
		}
	}
	return "error"
}

// receiveLFS copies out the files behind LFS pointers. Each is named by its hash, and must match it.
func (p *Pair) receiveLFS() error {
	if !p.Settings.LFS {
		return nil
	}
	own, err := os.OpenRoot(p.dir)
	if err != nil {
		return err
	}
	defer own.Close()
	host, err := os.OpenRoot(string(p.CommonDir))
	if err != nil {
		return err
	}
	defer host.Close()
	if info, err := own.Stat("lfs/objects"); err != nil || !info.IsDir() {
		return nil
	}
	return fs.WalkDir(own.FS(), "lfs/objects", func(name string, entry fs.DirEntry, err error) error {
		id := path.Base(name)
		if err != nil || !entry.Type().IsRegular() || len(id) != 2*sha256.Size || name != path.Join("lfs/objects", id[:2], id[2:4], id) {
			return nil
		}
		if _, err := host.Lstat(name); err == nil {
			return nil
		}
		return p.copyLFS(own, host, name)
	})
}

func (p *Pair) copyLFS(own, host *os.Root, name string) error {
	from, info, err := git.Open(own, name)
	if err != nil {
		return refusal{err.Error()}
	}
	defer from.Close()
	if info.Size() > p.limit {
		return p.tooLarge(name)
	}
	if err := host.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	draft := name + ".incoming"
	_ = host.Remove(draft)
	to, err := host.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	defer func() { _ = host.Remove(draft) }()
	sum := sha256.New()
	_, err = io.CopyN(io.MultiWriter(to, sum), from, info.Size())
	if err := errors.Join(err, to.Close()); err != nil || fmt.Sprintf("%x", sum.Sum(nil)) != path.Base(name) {
		return err
	}
	return host.Rename(draft, name)
}
