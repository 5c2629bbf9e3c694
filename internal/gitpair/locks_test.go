package gitpair

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/testkit"
)

type runnerFunc func() (int, error)

func (f runnerFunc) Run(git.Job) (int, error) { return f() }

func TestOnlyAKilledGitsLocksAreRemoved(t *testing.T) {
	for name, c := range map[string]struct {
		status int
		err    error
		killed bool
	}{
		"its sandbox is killed": {err: errors.New("session shutdown"), killed: true},
		"it is killed":          {status: statusKilled, killed: true},
		"it fails":              {status: 128},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			testkit.Check(t, os.MkdirAll(filepath.Join(dir, "refs/heads"), 0o755))
			isOwn := map[string]bool{"refs/heads/main.lock": true, "HEAD.lock": true, "refs/heads/main": false, "index.lock": false, "refs/heads/older.lock": false}
			_, _ = git.Git{Runner: unlocking{dirs: []string{dir}, Runner: runnerFunc(func() (int, error) {
				for file := range isOwn {
					testkit.Check(t, os.WriteFile(filepath.Join(dir, file), nil, 0o644))
				}
				testkit.Check(t, os.Chtimes(filepath.Join(dir, "refs/heads/older.lock"), time.Time{}, time.Now().Add(-time.Minute)))
				return c.status, c.err
			})}}.Text("update-ref", "--stdin")
			for file, own := range isOwn {
				if _, err := os.Stat(filepath.Join(dir, file)); (err != nil) != (own && c.killed) {
					t.Errorf("%s: %v", file, err)
				}
			}
		})
	}
}
