package testkit

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// builtVariable names a folder that has the programs, for tests that run where there is no Go.
const builtVariable = "HUTCH_TEST_BUILT"

// IsElsewhere reports whether this process was started by what Portable returned.
func IsElsewhere() bool { return os.Getenv(builtVariable) != "" }

// Portable puts this package's tests, and the programs that they build, in a folder that needs nothing else.
// It returns the folder, and a command that runs one of the tests from it.
func Portable(t testing.TB, test string, programs ...string) (dir string, command []string) {
	t.Helper()
	dir = filepath.Dir(buildOnce(t, "portable/tests", func(path string) error {
		if self := "/proc/self/exe"; isStatic(self) {
			return copyProgram(self, path)
		}
		return runGo(false, "test", "-c", "-o", path, ".")
	}))
	for _, pkg := range programs {
		if err := os.Link(build(t, pkg, "static"), filepath.Join(dir, filepath.Base(pkg))); !os.IsExist(err) {
			Check(t, err)
		}
	}
	return dir, []string{"env", builtVariable + "=" + dir, stageVariable + "=ready", "HUTCH_TEST_REQUIRE=1", filepath.Join(dir, "tests"), "-test.v", "-test.run=^" + test + "$"}
}

// WithoutUserNamespaces returns the start of a command under which none can be made, and whose user stays the same.
// The limit belongs to a namespace of its own, and the second unshare uses it up.
func WithoutUserNamespaces(t testing.TB) []string {
	t.Helper()
	unshare := Require(t, "unshare", "install util-linux")
	script := fmt.Sprintf(`echo 1 > /proc/sys/user/max_user_namespaces && exec "$0" --map-user=%d --map-group=%d "$@"`, os.Getuid(), os.Getgid())
	return []string{unshare, "--map-root-user", "/bin/sh", "-c", script, unshare}
}
