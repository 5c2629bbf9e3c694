// Package testkit is what hutch's tests share: the built program, a network of
// their own, a made-up user, and servers under .test names.
package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/hostpath"
)

// Module is hutch's import path.
const Module = "github.com/hutch/hutch"

// stageVariable is "ready" once the tests have their network.
const stageVariable = "HUTCH_TEST_STAGE"

var (
	// realEnv is from before any test changed HOME.
	realEnv  = os.Environ()
	startDir string
	buildDir string
)

// Main runs a package's tests in a network namespace that has only loopback,
// so that nothing they start can reach another host. Only Linux has those.
func Main(m *testing.M) int {
	if status, done := isolate(); done {
		return status
	}
	var err error
	if startDir, err = os.Getwd(); err == nil {
		buildDir, err = os.MkdirTemp("", "hutch-build-")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(buildDir)
	return m.Run()
}

// Missing skips a test that lacks something, and says how to get it. With
// HUTCH_TEST_REQUIRE set, as in CI, it fails instead.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("HUTCH_TEST_REQUIRE") != "" {
		t.Fatal("missing: " + what)
	}
	t.Skip("missing: " + what)
}

// Require returns a program's path. install says how to get it.
func Require(t testing.TB, program, install string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, program+"; "+install)
	}
	return path
}

// Long reports whether HUTCH_TEST_LONG asks for the long form of the tests that have two.
func Long() bool { return os.Getenv("HUTCH_TEST_LONG") != "" }

// Rounds chooses between a test's short form and its long one.
func Rounds(short, long int) int {
	if Long() {
		return long
	}
	return short
}

// Check ends the test at an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Write makes a file and its folders, and returns its path. One that starts with #! is executable.
func Write(t testing.TB, path, content string) string {
	t.Helper()
	mode := os.FileMode(0o644)
	if len(content) > 1 && content[:2] == "#!" {
		mode = 0o755
	}
	Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	// A fork elsewhere would inherit the open file, and make running it fail as busy.
	defer holdForks()()
	Check(t, os.WriteFile(path, []byte(content), mode))
	return path
}

// Read returns a file's content.
func Read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	Check(t, err)
	return string(data)
}

// TempDir is t.TempDir by its real path, and copes with read-only folders left in it.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := hostpath.Real(t.TempDir())
	Check(t, err)
	t.Cleanup(func() { makeWritable(dir) })
	return dir
}

// Patience is how long a test waits for what must come. Only one that fails uses it up, so it allows for a very busy machine.
const Patience = 90 * time.Second

// Eventually waits for a condition, and fails the test if it has not come within Patience.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	// Many conditions run a program, which takes the CPU from what they wait for. So the pauses grow.
	for began := time.Now(); !holds(); time.Sleep(min(10*time.Millisecond+time.Since(began)/10, 200*time.Millisecond)) {
		if time.Since(began) > Patience {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}
