package toolchain

import (
	"slices"
	"testing"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/testkit"
)

func TestProgramsAreSharedWithoutWhatIsBesideThem(t *testing.T) {
	home := testkit.TempDir(t)
	for _, name := range []string{`\node\node.exe`, `\node\etc\npmrc`, `\venv\Scripts\python.exe`, `\venv\pyvenv.cfg`} {
		testkit.Write(t, home+name, "")
	}
	for _, name := range Variables {
		t.Setenv(name, "")
	}
	t.Setenv("PATH", hostpath.JoinList([]string{home + `\NODE`, home + `\venv\Scripts`, home, `C:\`, hostpath.Nowhere()}))
	found := Find(Search{Home: home, Private: []string{home}, Command: "node"})
	if !slices.Equal(found.Paths, []string{home + `\node`, home + `\venv`}) || !slices.Contains(found.Credentials, home+`\node\etc\npmrc`) {
		t.Errorf("got %+v", found)
	}
}
