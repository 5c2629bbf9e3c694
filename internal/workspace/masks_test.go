//go:build unix

package workspace

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func shell(t *testing.T, dir, script string) {
	t.Helper()
	testkit.Require(t, "git", "install git")
	command := exec.Command("sh", "-ec", script)
	command.Dir, command.Env = dir, append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null")
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func masksOf(root, cache string, earlier ...string) string {
	masks, _ := Masks(root, FindRepositories(root, "/nowhere", cache), History{Masked: earlier})
	return strings.ReplaceAll(strings.Join(masks, " "), root+"/", "")
}

func TestMasksInEveryIndexFormat(t *testing.T) {
	for name, c := range map[string]struct{ init, after string }{
		"version 2": {}, "version 3": {after: "touch new; git add -N new"}, "version 4": {after: "git update-index --index-version 4"},
		"split": {after: "git update-index --split-index"}, "sha256": {init: "--object-format=sha256"},
	} {
		t.Run(name, func(t *testing.T) {
			root := testkit.TempDir(t)
			shell(t, root, `git init -q `+c.init+`; mkdir -p apps/web docs loose .env.venv
				touch apps/web/package.json .env.example docs/page; git add .
				touch .env .envrc apps/web/.env.local docs/.env loose/package.json loose/.env real; ln -s real .env.link
				`+c.after)
			if got := masksOf(root, filepath.Join(t.TempDir(), "cache")); got != ".env .envrc apps/web/.env.local real" {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestMaskCannotBeLiftedByTheIndex(t *testing.T) {
	root, cache := testkit.TempDir(t), filepath.Join(t.TempDir(), "cache")
	// What a sandbox would stage is the empty file that it sees.
	shell(t, root, `git init -q; touch .env; git add .env; echo KEY=1 >.env`)
	if got := masksOf(root, cache, filepath.Join(root, ".env")); got != ".env" {
		t.Errorf("got %q", got)
	}
	if got := masksOf(root, cache); got != ".env" {
		t.Errorf("with a name that was put in the index before the file came: got %q", got)
	}
	if masks, _ := Masks(root, FindRepositories(root, "/nowhere", cache), History{Untouched: true}); len(masks) > 0 {
		t.Errorf("where only the user can have tracked it: got %q", masks)
	}
	shell(t, root, `git add .env`)
	if got := masksOf(root, cache, filepath.Join(root, ".env")); got != "" {
		t.Errorf("once the user tracks the real file: got %q", got)
	}
}

func TestLargeIndexIsCachedUntilItChanges(t *testing.T) {
	root, cache := testkit.TempDir(t), filepath.Join(t.TempDir(), "cache")
	shell(t, root, `git init -q; mkdir app; touch app/.env app/go.mod; id=$(git hash-object -w app/go.mod)
		seq 3000 | sed "s/^/100644 $id 0\tfile/" | git update-index --index-info`)
	got := masksOf(root, cache)
	_, err := os.Stat(cache)
	testkit.Check(t, err)
	shell(t, root, `git add app/go.mod`)
	if got = fmt.Sprint(got, "|", masksOf(root, cache), "|", masksOf(root, cache)); got != "|app/.env|app/.env" {
		t.Errorf("got %q", got)
	}
}
