package snapshot

import (
	"path/filepath"
	"testing"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/testkit"
)

func TestNamesThatMeanAnotherFileAreRefused(t *testing.T) {
	project := testkit.TempDir(t)
	testkit.Write(t, project+`\.github\ci.yml`, "")
	names := []string{".github./ci.yml", ".github /ci.yml", ".github/ci.yml:stream", `.github\ci.yml`, "../outside", "nul"}
	short := make([]uint16, windows.MAX_PATH)
	_, err := windows.GetShortPathName(windows.StringToUTF16Ptr(project+`\.github`), &short[0], windows.MAX_PATH)
	if alias := filepath.Base(windows.UTF16ToString(short)); err == nil && alias != ".github" {
		names = append(names, alias+"/ci.yml")
	}
	for _, name := range names {
		if state, err := open(t, project).State(name, 1); err == nil {
			t.Errorf("%s is %v", name, state)
		}
	}
	for _, name := range []string{".GIT/config", "a/GIT~1/config", ".git. /config", ".git::$INDEX_ALLOCATION/config", `a\.git\config`} {
		if !InGit(name) {
			t.Errorf("%s is not in .git", name)
		}
	}
}
