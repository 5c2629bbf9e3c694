//go:build slow && linux

package slow

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

// winePackages have their own tests run under Wine.
var winePackages = []string{"policy", "config", "vault", "store", "winjob", "guest", "backend/appcontainer"}

// oldDeletion is compiled into each program. Wine 8 lacks the newer way to delete a file,
// and says so with a status that os.RemoveAll does not take as a reason to try the older.
const oldDeletion = `package %s

import _ "unsafe"

//go:linkname deleteatFallback internal/syscall/windows.TestDeleteatFallback
var deleteatFallback bool

func init() { deleteatFallback = true }
`

// wine is a made-up Windows machine. It has job objects but no AppContainer, so it proves nothing about the wall.
type wine struct {
	program, prefix, root string
	env                   []string
}

func newWine(t *testing.T) *wine {
	if thisHost != "" {
		t.Skip("Wine runs outside the guest")
	}
	if interfaces, err := net.Interfaces(); err != nil || len(interfaces) != 1 || interfaces[0].Flags&net.FlagLoopback == 0 {
		testkit.Missing(t, "a network namespace with only loopback; run .ci/slow wine")
	}
	// Debian's wine is a script that complains of the lack of a 32-bit one.
	w := &wine{program: testkit.Require(t, "/usr/lib/wine/wine64", "run .ci/slow wine")}
	server := testkit.Require(t, "/usr/lib/wine/wineserver64", "run .ci/slow wine")
	dir := testkit.TempDir(t)
	w.prefix = filepath.Join(dir, "prefix")
	w.env = []string{"WINEPREFIX=" + w.prefix, "HOME=" + dir, "WINEDEBUG=-all", "WINEDLLOVERRIDES=mscoree,mshtml=", "LANG=C.UTF-8", "PATH=/usr/bin:/bin"}
	var err error
	w.root, err = filepath.Abs("..")
	testkit.Check(t, err)
	testkit.Check(t, os.Mkdir(w.prefix, 0o700))

	// These leave services behind, which would hold a pipe for their output open.
	quietly := func(program string, args ...string) error {
		command := exec.Command(program, args...)
		command.Dir, command.Env = dir, w.env
		return command.Run()
	}
	testkit.Check(t, quietly(server, "--persistent=600"))
	t.Cleanup(func() { _, _ = quietly(server, "--kill"), quietly(server, "--wait") })
	testkit.Check(t, quietly(w.program, "wineboot", "--init"))
	testkit.Check(t, quietly(w.program, "winecfg", "-v", "win10"))

	// Go takes its random numbers from a library that Wine 8 lacks.
	testkit.Write(t, filepath.Join(dir, "random.def"), "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng=advapi32.SystemFunction036\n")
	testkit.Check(t, quietly(testkit.Require(t, "x86_64-w64-mingw32-as", "run .ci/slow wine"), "-o", "empty.o", os.DevNull))
	testkit.Check(t, quietly("x86_64-w64-mingw32-ld", "--shared", "-e", "0", "-o", w.onC("windows/system32/bcryptprimitives.dll"), "empty.o", "random.def"))
	return w
}

func (w *wine) onC(path string) string { return filepath.Join(w.prefix, "drive_c", path) }

// compile runs a go command for Windows, with oldDeletion as file in the package at dir, and returns the program.
func (w *wine) compile(t *testing.T, dir, name, file string, verb ...string) string {
	t.Helper()
	scratch, program := t.TempDir(), w.onC("programs/"+filepath.Base(dir)+".exe")
	overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{
		filepath.Join(w.root, dir, file): testkit.Write(t, filepath.Join(scratch, file), fmt.Sprintf(oldDeletion, name)),
	}})
	testkit.Check(t, err)
	build := exec.Command("go", append(verb, "-overlay", testkit.Write(t, filepath.Join(scratch, "overlay.json"), string(overlay)),
		"-ldflags=-checklinkname=0", "-o", program, "./"+dir)...)
	build.Dir, build.Env = w.root, append(os.Environ(), "GOOS=windows", "GOARCH=amd64", "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", dir, err, out)
	}
	return program
}

// run returns the status, and stdout and stderr together.
func (w *wine) run(t *testing.T, dir, input string, args ...string) (int, string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	defer cancel()
	var output bytes.Buffer
	command := exec.CommandContext(ctx, w.program, args...)
	command.Dir, command.Env, command.WaitDelay = dir, w.env, 5*time.Second
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(input), &output, &output
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	return command.ProcessState.ExitCode(), output.String()
}

func TestWine(t *testing.T) {
	w := newWine(t)
	for _, pkg := range winePackages {
		t.Run(filepath.Base(pkg), func(t *testing.T) {
			dir := "internal/" + pkg
			tests := w.compile(t, dir, filepath.Base(pkg), "wine_deletion_test.go", "test", "-c", "-vet=off")
			status, output := w.run(t, filepath.Join(w.root, dir), "", tests, "-test.v", "-test.timeout=3m")
			if status != 0 || !strings.Contains(output, "--- PASS") {
				t.Fatalf("status %d:\n%s", status, output)
			}
			t.Logf("%d passed, %d skipped", strings.Count(output, "--- PASS"), strings.Count(output, "--- SKIP"))
		})
	}
	t.Run("hutch", func(t *testing.T) { testProgramUnderWine(t, w) })
}

func testProgramUnderWine(t *testing.T, w *wine) {
	program := w.compile(t, "cmd/hutch", "main", "wine_deletion.go", "build")
	project := w.onC("work/my project (é)")
	testkit.Write(t, filepath.Join(project, "package.json"), "{}\n")
	const secret, anyStatus, refused = "made-up-value-0123456789", -2, 125

	// Each step builds on those before it.
	for _, step := range []struct {
		name, input string
		args        []string
		status      int
		want        string
	}{
		{name: "version", args: []string{"--version"}, want: "hutch"},
		{name: "help", args: []string{"help"}, want: "Usage"},
		{name: "secret set", input: secret, args: []string{"secret", "set", "SHOP_KEY", "--host", "shop.test"}},
		{name: "secret ls", args: []string{"secret", "ls"}, want: "SHOP_KEY"},
		{name: "init", args: []string{"init"}, want: "hutch.toml"},
		{name: "trust", args: []string{"trust"}},
		{name: "explain", args: []string{"explain"}, want: "appcontainer"},
		{name: "doctor", args: []string{"doctor"}, status: anyStatus, want: "not yet run on real hardware"},
		{name: "output", args: []string{"run", "--backend", "host", "cmd", "/c", "type", "package.json"}, want: "{}"},
		{name: "status", args: []string{"run", "--backend", "host", "cmd", "/c", "exit", "7"}, status: 7},
		{name: "no wall", args: []string{"run", "cmd", "/c", "mkdir", `C:\ran`}, status: refused, want: "no AppContainers"},
	} {
		t.Run(step.name, func(t *testing.T) {
			status, output := w.run(t, project, step.input, append([]string{program}, step.args...)...)
			t.Logf("hutch %s\n%s", strings.Join(step.args, " "), output)
			if status != step.status && step.status != anyStatus || !strings.Contains(output, step.want) || strings.Contains(output, secret) {
				t.Errorf("status %d; want %d, %q and no secret", status, step.status, step.want)
			}
		})
	}
	if _, err := os.Stat(w.onC("ran")); err == nil {
		t.Error("a command has run with no wall")
	}
}
