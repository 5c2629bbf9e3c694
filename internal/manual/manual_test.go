package manual

import (
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

var update = flag.Bool("update", false, "write docs/reference")

func TestTheReferenceIsCurrent(t *testing.T) {
	// Some flags take their defaults from these.
	for _, v := range settings {
		t.Setenv(v.name, "")
	}
	for name, page := range Reference() {
		file := "../../docs/reference/" + name
		if *update {
			testkit.Write(t, file, page)
		}
		if kept, _ := os.ReadFile(file); strings.ReplaceAll(string(kept), "\r\n", "\n") != page {
			t.Errorf("docs/reference/%s is stale: run `%s`", name, Regenerate)
		}
		if strings.Contains(page, "|  |") {
			t.Errorf("docs/reference/%s has an empty cell: describe that flag or key where it is defined", name)
		}
	}
}

func TestEachVariableInTheSourceIsListed(t *testing.T) {
	// One part of hutch tells another by these.
	private := strings.Fields(`HUTCH_CHART HUTCH_CRASH_AT HUTCH_DISPLAY HUTCH_FIRST_CLIENT HUTCH_GUEST_FILES HUTCH_LOADER HUTCH_MARK HUTCH_NOTEBOOK
		HUTCH_START HUTCH_VERIFY_SECRET`)
	source, quoted, used := os.DirFS("../.."), regexp.MustCompile(`"(HUTCHD?_[A-Z_]+|SANDBOX_CLI)[="]`), map[string]string{}
	testkit.Check(t, fs.WalkDir(source, ".", func(file string, _ fs.DirEntry, err error) error {
		if slices.Contains([]string{".git", "bench", "e2e", "slow", "packaging", "internal/manual", "internal/testkit", "internal/backendtest"}, file) {
			return fs.SkipDir
		}
		if path.Ext(file) == ".go" && !strings.HasSuffix(file, "_test.go") {
			for _, match := range quoted.FindAllStringSubmatch(testkit.Read(t, "../../"+file), -1) {
				used[match[1]] = file
			}
		}
		return err
	}))
	for _, v := range slices.Concat(settings, inside) {
		if used[v.name] == "" {
			t.Errorf("environment.go lists %s, which nothing uses", v.name)
		}
		delete(used, v.name)
	}
	for name, file := range used {
		if !slices.Contains(private, name) {
			t.Errorf("%s uses %s: list it in internal/manual/environment.go, or as private in this test", file, name)
		}
	}
}

func TestManPagesShowTheirTextAsItIs(t *testing.T) {
	groff := testkit.Require(t, "groff", "install groff-base")
	var all strings.Builder
	for _, root := range Programs() {
		for _, page := range ManPages(root, "v1.0.0", time.Now()) {
			all.WriteString(page)
		}
	}
	var warnings strings.Builder
	format := exec.Command(groff, "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=300n")
	format.Stdin, format.Stderr = strings.NewReader(all.String()), &warnings
	out, err := format.Output()
	if err != nil || warnings.Len() > 0 {
		t.Fatal(err, warnings.String())
	}
	for _, part := range []string{"hutch-secret-set - ", "--allow RULE", "'GET host/path/**'", "`hutch ls`", "--listen HOST:PORT", "(default 127.0.0.1:8790)", "HUTCHD_DATABASE"} {
		if !strings.Contains(string(out), part) {
			t.Errorf("no page has %q", part)
		}
	}
}
