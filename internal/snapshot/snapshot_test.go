package snapshot

import (
	"os"
	"slices"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// pair is a project and its copy.
type pair struct {
	project, copy string
	manifest      Manifest
	blobs         Blobs
}

func take(t *testing.T, project string, withheld ...string) pair {
	p := pair{project: project, copy: testkit.TempDir(t), blobs: OpenBlobs(t.Context(), testkit.TempDir(t), "")}
	testkit.Check(t, p.blobs.Create(nil))
	var err error
	p.manifest, err = Take(Order{From: project, To: p.copy, Blobs: p.blobs, Withheld: withheld, Limit: 1 << 20, Ignored: func() (map[string]bool, error) { return nil, nil }})
	testkit.Check(t, err)
	return p
}

func open(t *testing.T, dir string) Folder {
	folder, err := Open(dir)
	testkit.Check(t, err)
	t.Cleanup(folder.Close)
	return folder
}

func (p pair) merge(t *testing.T, listed []string, skip ...string) ([]Change, error) {
	project, copied := open(t, p.project), open(t, p.copy)
	steps, err := p.manifest.Changes(copied, listed, skip, 1<<20)
	if err == nil {
		steps, err = Merger{Project: project, Copy: copied, Blobs: p.blobs, Limit: 1 << 20}.Merge(steps)
	}
	if err == nil {
		_, err = project.Apply(steps, p.blobs)
	}
	return steps, err
}

func TestChangesComeHomeAndAreUndone(t *testing.T) {
	project := testkit.TempDir(t)
	for _, name := range []string{"same", "src/edited", "old/deep/gone", ".env"} {
		testkit.Write(t, project+"/"+name, "before")
	}
	since, p := Now(), take(t, project, ".env")
	if got := testkit.Read(t, p.copy+"/.env"); got != "" {
		t.Errorf("what is withheld reads as %q", got)
	}
	testkit.Write(t, p.copy+"/src/edited", "after")
	testkit.Check(t, os.RemoveAll(p.copy+"/old"))
	testkit.Write(t, p.copy+"/new/deep/file", "after")
	testkit.Write(t, p.copy+"/new/.GIT/config", "after")
	steps, err := p.merge(t, []string{"new/", ".env"}, ".env")
	if len(steps) != 3 || err != nil {
		t.Fatalf("got %v, %v", steps, err)
	}
	if _, err := os.Stat(project + "/old"); err == nil || testkit.Read(t, project+"/src/edited")+testkit.Read(t, project+"/new/deep/file") != "afterafter" {
		t.Error("the changes were not applied")
	}
	if touched := open(t, project).Touched(since, 100, nil); !slices.ContainsFunc(touched, func(c Change) bool { return c.Path == "src/edited" }) {
		t.Errorf("touched are %v", touched)
	}
	_, err = open(t, project).Apply(Reversed(steps), p.blobs)
	if testkit.Check(t, err); testkit.Read(t, project+"/src/edited")+testkit.Read(t, project+"/old/deep/gone") != "beforebefore" {
		t.Error("the changes were not undone")
	}
}

func TestNoLinkIsFollowed(t *testing.T) {
	project := testkit.TempDir(t)
	testkit.Write(t, project+"/private/key", "secret")
	testkit.Symlink(t, "private/key", project+"/key")
	p := take(t, project)
	testkit.Symlink(t, "private", project+"/docs")
	if folder := open(t, project); string(folder.Head("key")) != "private/key" || folder.Head("docs/key") != nil {
		t.Error("a link was read through")
	}
	testkit.Write(t, p.copy+"/docs/page", "")
	if steps, err := p.merge(t, []string{"docs/page"}); err == nil {
		t.Errorf("a link was written through: %v", steps)
	}
}

func TestOtherSpellings(t *testing.T) {
	project := testkit.TempDir(t)
	testkit.Write(t, project+"/.Env", "secret")
	testkit.Write(t, project+"/readme", "before")
	if _, err := os.Stat(project + "/README"); err != nil {
		t.Skip("this disk tells cases apart")
	}
	p := take(t, project, ".env")
	if got := testkit.Read(t, p.copy+"/.env"); got != "" {
		t.Errorf("what is withheld reads as %q", got)
	}
	testkit.Write(t, p.copy+"/.ENV", "planted")
	testkit.Write(t, p.copy+"/README", "after")
	if steps, err := p.merge(t, []string{".ENV", "README"}, ".env"); len(steps) != 1 || err != nil {
		t.Errorf("got %v, %v", steps, err)
	}
	added := State{0o644, "id"}
	if got := open(t, project).Blocked([]Change{{Path: "new", After: added}, {Path: "NEW", After: added}}); len(got) != 1 {
		t.Errorf("of two spellings, %q are blocked", got)
	}
}
