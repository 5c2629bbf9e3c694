//go:build slow && linux

package slow

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// TestMicrosandbox runs the conformance suite's test of the same name, so -run can choose its checks.
//
// That takes about an hour. If HUTCH_SLOW_PASSED names a file, each check that passes is added to it, and is left out of the next run.
func TestMicrosandbox(t *testing.T) {
	if thisHost != "" {
		t.Skip("this is the guest")
	}
	tests := filepath.Join(testkit.TempDir(t), "tests")
	if out, err := exec.Command("go", "test", "-c", "-tags", "slow", "-o", tests, "../internal/backendtest").CombinedOutput(); err != nil {
		t.Fatalf("build the suite: %v\n%s", err, out)
	}
	record := os.Getenv("HUTCH_SLOW_PASSED")
	if record == "" {
		record = tests + ".passed"
	}
	file, err := os.OpenFile(record, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	testkit.Check(t, err)
	defer file.Close()
	skipped := []string{"^$"}
	for check := range strings.FieldsSeq(testkit.Read(t, record)) {
		skipped = append(skipped, "^"+strings.ReplaceAll(regexp.QuoteMeta(check), "/", "$/^")+"$")
	}

	// Only the form for test2json reports each check as it ends.
	args := []string{"-test.v=test2json", "-test.run=^" + t.Name() + "$" + chosenChecks(), "-test.skip=" + strings.Join(skipped, "|")}
	passed := regexp.MustCompile(`^--- PASS: (` + t.Name() + `/\S+)`)
	runNested(t, tests, args, func(line string) {
		if line = strings.TrimPrefix(line, "\x16"); !strings.HasPrefix(line, "=== NAME") {
			t.Log(line)
		}
		if found := passed.FindStringSubmatch(line); found != nil {
			fmt.Fprintln(file, found[1])
		}
	})
	if testkit.Read(t, record) == "" {
		t.Error("no check has passed")
	}
}

// chosenChecks returns what follows the test's name in -run.
func chosenChecks() string {
	if _, checks, has := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); has {
		return "/" + checks
	}
	return ""
}
