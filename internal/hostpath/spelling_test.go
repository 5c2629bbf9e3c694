//go:build !linux

package hostpath_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/testkit"
)

func TestAnotherSpellingIsNoWayRound(t *testing.T) {
	root := testkit.TempDir(t)
	file := testkit.Write(t, filepath.Join(root, "Project", "Tool"), "")
	if _, err := os.Stat(root + "/PROJECT"); err != nil {
		t.Skip("this disk tells cases apart")
	}
	if got, err := (hostpath.Resolver{}).Resolve(root + "/pROJECT/../PROJECT/tOOL"); got.Path != file {
		t.Errorf("got %v, %v; want %s", got, err, file)
	}
	paths := hostpath.Resolver{Tainted: []string{filepath.Join(root, "project")}}
	if _, err := paths.Trusted(strings.ToUpper(file)); !errors.Is(err, hostpath.ErrTainted) {
		t.Errorf("got %v", err)
	}
	if !hostpath.LeadsInto(filepath.Join(root, "PROJECT", "new", "file"), paths.Tainted) || hostpath.LeadsInto(filepath.Join(root, "new"), paths.Tainted) {
		t.Error("LeadsInto is wrong")
	}
}
