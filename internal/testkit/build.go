package testkit

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

const (
	// prebuiltVariable names a folder where .ci/tests has built programs for every package, each as VARIANT/NAME.
	prebuiltVariable = "HUTCH_TEST_PREBUILT"
	// raceVariable asks for hutch and hutchd with the race detector.
	raceVariable = "HUTCH_TEST_RACE"
)

var (
	builds sync.Map
	// needStatic has the folder of each test that has called Static.
	needStatic sync.Map
)

// Hutch returns the built hutch program.
func Hutch(t testing.TB) string {
	t.Helper()
	if notIsolated != "" {
		Missing(t, "user and network namespaces ("+notIsolated+"); `hutch doctor` says how to allow them")
	}
	return Build(t, "cmd/hutch", false)
}

// Build compiles one of the module's programs, once, and returns its path.
func Build(t testing.TB, pkg string, cgo bool, tags ...string) string {
	t.Helper()
	if built := os.Getenv(builtVariable); built != "" {
		return filepath.Join(built, filepath.Base(pkg))
	}
	if cgo {
		return build(t, pkg, "cgo", tags...)
	}
	if os.Getenv(raceVariable) == "" || !strings.HasPrefix(pkg, "cmd/") {
		return build(t, pkg, "static", tags...)
	}
	if len(tags) > 0 {
		return build(t, pkg, "race", tags...)
	}
	path, kind := filepath.Join(racingDir(t), filepath.Base(pkg)), "race"
	if _, needs := needStatic.Load(racingDir(t)); needs && pkg == "cmd/hutch" {
		kind = "static"
	}
	Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	if err := os.Link(build(t, pkg, kind), path); !os.IsExist(err) {
		Check(t, err)
	}
	return path
}

// racingDir holds one test's links to the programs, so that Static changes no other's.
func racingDir(t testing.TB) string {
	test, _, _ := strings.Cut(t.Name(), "/")
	return filepath.Join(buildDir, "tests", test)
}

// Static takes the race detector out of this test's hutch, at the path that it may already have been given.
// The detector needs the host's libc, which no image has. Whatever makes an image, or finds an engine or a kernel, calls it.
func Static(t testing.TB) {
	t.Helper()
	if os.Getenv(raceVariable) == "" || buildDir == "" {
		return
	}
	if _, already := needStatic.LoadOrStore(racingDir(t), true); !already && os.Remove(filepath.Join(racingDir(t), "hutch")) == nil {
		Hutch(t)
	}
}

// RaceEnv is what a program needs in its environment to report a race where .ci/race looks.
func RaceEnv() []string {
	return slices.DeleteFunc(slices.Clone(realEnv), func(entry string) bool { return !strings.HasPrefix(entry, "GORACE=") })
}

// build takes the kind static, cgo or race.
func build(t testing.TB, pkg, kind string, tags ...string) string {
	t.Helper()
	name := filepath.Join(strings.Join(append([]string{kind}, tags...), "-"), filepath.Base(pkg)+Exe)
	return buildOnce(t, name, func(path string) error {
		// A copy, so that it is this user's own, as one that they had built would be.
		if prebuilt := os.Getenv(prebuiltVariable); prebuilt != "" {
			if err := copyProgram(filepath.Join(prebuilt, name), path); !os.IsNotExist(err) {
				return err
			}
		}
		return runGo(kind != "static", "build", fmt.Sprint("-race=", kind == "race"), "-tags", strings.Join(tags, ","), "-o", path, Module+"/"+pkg)
	})
}

func buildOnce(t testing.TB, name string, produce func(path string) error) string {
	t.Helper()
	path := filepath.Join(buildDir, name)
	once, _ := builds.LoadOrStore(path, sync.OnceValue(func() error { return produce(path) }))
	Check(t, once.(func() error)())
	return path
}

func runGo(cgo bool, args ...string) error {
	command := exec.Command("go", args...)
	command.Dir, command.Env = startDir, append(slices.Clone(realEnv), map[bool]string{false: "CGO_ENABLED=0", true: "CGO_ENABLED=1"}[cgo])
	return run(command)
}

func run(command *exec.Cmd) error {
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, out)
	}
	return nil
}

func copyProgram(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	defer holdForks()()
	return os.WriteFile(to, data, 0o755)
}

func isStatic(program string) bool {
	parsed, err := elf.Open(program)
	if err != nil {
		return false
	}
	defer parsed.Close()
	return parsed.Section(".interp") == nil
}
