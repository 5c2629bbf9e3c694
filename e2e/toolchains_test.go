//go:build linux

package e2e

import (
	"crypto/sha1"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func TestGoBuildIsCachedInThePrivateHome(t *testing.T) {
	u := newUser(t)
	u.path = append(u.path, filepath.Dir(testkit.Require(t, "go", "install Go")), u.abs("~/go/bin"))
	u.write("~/go/bin/installed", "#!/bin/sh")
	u.write("go.mod", "module hello\n\ngo 1.21\n")
	u.write("main.go", "package main\n\nfunc main() { println(\"built\") }\n")
	const build = "go build -x -o /tmp/hello . 2>&1 | grep -c '/compile ' || true"
	equal(t, u.inside(build) == "0", false)
	equal(t, u.inside(build+"; /tmp/hello 2>&1"), "0\nbuilt")
	equal(t, u.inside("go install . && hello 2>&1"), "built")
}

func TestPythonAndGitBehaveAsOutside(t *testing.T) {
	u := newUser(t)
	u.needs("python3", "python3")
	u.write("main.py", `
import asyncio, getpass, multiprocessing, os, pty, socket, tempfile
async def main():
    path = tempfile.mkdtemp() + "/socket"
    await asyncio.start_unix_server(lambda r, w: w.write(b"async\n"), path)
    reader, _ = await asyncio.open_unix_connection(path)
    print(await reader.readline(), await asyncio.to_thread(len, "abc"))
if __name__ == "__main__":
    asyncio.run(main())
    print(multiprocessing.Pool(2).map(abs, [-1, -2]), getpass.getuser(), os.path.expanduser("~"), os.cpu_count())
    print(os.isatty(pty.openpty()[1]), socket.gethostbyname("localhost"))
`)
	u.gitInit()
	u.write("new", "")
	for _, script := range []string{"python3 main.py", "git log --stat --decorate; git status --short; git diff HEAD"} {
		equal(t, u.inside(script), u.outside(script))
	}
}

// serveRegistry serves one npm package to whoever has the token, and sets it up as the user's mirror.
func serveRegistry(u *user) {
	const token = "npm_made0up1token2for3the4mirror"
	u.needs("Node.js", "node", "npm")
	u.needs("tar", "tar", "gzip")
	u.write("~/source/package/package.json", `{"name": "greeter", "version": "1.0.0", "bin": {"greet": "index.js"}}`)
	u.write("~/source/package/index.js", "#!/usr/bin/env node\nconsole.log('hello from greeter')")
	u.outside("tar -C ~/source -czf ~/source/greeter.tgz package")
	address := testkit.ServeHTTP(u.t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer "+token:
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, ".tgz"):
			http.ServeFile(w, r, u.abs("~/source/greeter.tgz"))
		case r.URL.Path == "/greeter":
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(map[string]any{
				"name": "greeter", "dist-tags": map[string]string{"latest": "1.0.0"}, "time": map[string]string{"1.0.0": "2020-01-01T00:00:00Z"},
				"versions": map[string]any{"1.0.0": map[string]any{
					"name": "greeter", "version": "1.0.0", "bin": map[string]string{"greet": "index.js"},
					"dist": map[string]string{
						"tarball": "http://" + r.Host + "/greeter/-/greeter-1.0.0.tgz",
						"shasum":  fmt.Sprintf("%x", sha1.Sum([]byte(u.read("~/source/greeter.tgz")))),
					},
				}},
			})
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	})
	u.write("~/.npmrc", fmt.Sprintf("registry=http://%s/\n//%[1]s/:_authToken=%s\nupdate-notifier=false\n", address, token))
	u.write("package.json", `{"name": "app", "dependencies": {"greeter": "1.0.0"}}`)
}

func TestNpmInstallsFromTheUsersMirror(t *testing.T) {
	u := newUser(t)
	serveRegistry(u)
	r := u.try("npm install --no-audit >/dev/null; node_modules/.bin/greet")
	equal(t, r, result{stdout: "hello from greeter\n"})
	contains(t, u.inside("npm install --global greeter; greet"), "hello from greeter")
	contains(t, u.inside("cat ~/.npmrc"), "_authToken=npm_hutch")
	u.refused("grep -r made0up ~ /run /proc/self/environ")
	equal(t, u.outside("node_modules/.bin/greet; npm ls --parseable | wc -l"), "hello from greeter\n2")
	u.refused("npm view greeter --fetch-retries 0 --cache /tmp/empty", "--no-presets")
}

func TestPnpmInstallsWorkOnBothSides(t *testing.T) {
	for _, order := range []string{"host first", "sandbox first"} {
		t.Run(order, func(t *testing.T) {
			u := newUser(t)
			u.needs("pnpm", "pnpm")
			serveRegistry(u)
			if order == "host first" { // as `pnpm setup` lays it out
				home := filepath.Dir(u.write("~/.local/share/pnpm/global-tool", "#!/bin/sh"))
				u.path, u.env = append(u.path, home), append(u.env, "PNPM_HOME="+home)
			}
			first, second := u.outside, func(script string) string { return u.inside(script) }
			if order == "sandbox first" {
				first, second = second, first
			}
			first("pnpm install")
			marker := u.write("node_modules/.pnpm/greeter@1.0.0/not-rebuilt", "")
			const store = "grep -i storeDir node_modules/.modules.yaml"
			before := first(store)
			contains(t, second("pnpm install; pnpm add greeter@1.0.0; pnpm exec greet; mkdir -p $(pnpm store path)/writable"), "hello from greeter")
			equal(t, second(store), before)
			_, err := os.Stat(marker)
			testkit.Check(t, err)
			equal(t, u.outside("ls -A"), "node_modules\npackage.json\npnpm-lock.yaml")
		})
	}
}
