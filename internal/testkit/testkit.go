// Package testkit is what hutch's tests share: the built program, a network of
// their own, a made-up user, and servers under .test names.
package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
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
	builds   sync.Map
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

// Build compiles one of the module's programs, once, and returns its path.
func Build(t testing.TB, pkg string, cgo bool, tags ...string) string {
	t.Helper()
	if built := os.Getenv(builtVariable); built != "" {
		return filepath.Join(built, filepath.Base(pkg))
	}
	variant, tagList := map[bool]string{false: "0", true: "1"}[cgo], strings.Join(tags, ",")
	path := filepath.Join(buildDir, variant+tagList, filepath.Base(pkg)+Exe)
	once, _ := builds.LoadOrStore(path, sync.OnceValue(func() error {
		build := exec.Command("go", "build", "-tags", tagList, "-o", path, Module+"/"+pkg)
		build.Dir, build.Env = startDir, append(realEnv[:len(realEnv):len(realEnv)], "CGO_ENABLED="+variant)
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("build %s: %w\n%s", pkg, err, out)
		}
		return nil
	}))
	Check(t, once.(func() error)())
	return path
}

// Hutch returns the built hutch program.
func Hutch(t testing.TB) string {
	t.Helper()
	if notIsolated != "" {
		Missing(t, "user and network namespaces ("+notIsolated+"); `hutch doctor` says how to allow them")
	}
	return Build(t, "cmd/hutch", false)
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

// Eventually waits for a condition, and fails the test if it has not come in 20 seconds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}
