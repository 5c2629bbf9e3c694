//go:build unix

package toolchain

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/testkit"
)

// newHome makes a home from words: a path is a program, and PATH->TEXT a link.
// env holds NAME=VALUE words. In both, ~ is the home.
func newHome(t *testing.T, files, env string) string {
	home := testkit.TempDir(t) + "/me"
	for _, name := range append([]string{
		"PATH", "UV_PYTHON_INSTALL_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "PNPM_HOME", "pnpm_config_store_dir", "PNPM_CONFIG_STORE_DIR",
	}, Variables...) {
		if name != "PATH" || strings.Contains(env, "PATH=") {
			t.Setenv(name, "")
		}
	}
	for word := range strings.FieldsSeq(env) {
		name, value, _ := strings.Cut(word, "=")
		t.Setenv(name, strings.ReplaceAll(value, "~", home))
	}
	for word := range strings.FieldsSeq(files) {
		path, text, isLink := strings.Cut(word, "->")
		if path = filepath.Join(home, path); isLink {
			testkit.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
			testkit.Check(t, os.Symlink(strings.ReplaceAll(text, "~", home), path))
		} else {
			testkit.Write(t, path, "#!\n")
		}
	}
	return home
}

func find(home, command string) Found {
	project := []string{home + "/project"}
	return Find(Search{Home: home, Paths: hostpath.Resolver{Tainted: project}, Visible: project, Private: []string{home, project[0]}, Command: command})
}

func readable(found Found, path string) bool {
	return hostpath.WithinAny(path, found.Paths) && !slices.Contains(found.Credentials, path)
}

func TestToolchainsAreSharedWithoutCredentials(t *testing.T) {
	for _, c := range []struct{ name, env, links, shared, withheld string }{
		{
			name: "nvm", env: "PATH=~/.nvm/v22/bin", links: ".nvm/v22/bin/npm->../lib/node_modules/npm/bin/cli.js",
			shared:   ".nvm/v22/bin/node .nvm/v22/lib/node_modules/npm/bin/cli.js .nvm/v22/include/node.h",
			withheld: ".nvm/v22/etc/npmrc .npmrc",
		}, {
			name: "pyenv", env: "PATH=~/.pyenv/shims",
			shared:   ".pyenv/shims/python .pyenv/libexec/pyenv .pyenv/version .pyenv/versions/3.13/bin/python",
			withheld: ".pyenv/.git/config .pyenv/versions/3.13/pip.conf .pypirc",
		}, {
			name: "cargo and rustup", env: "PATH=~/.cargo/bin", links: ".cargo/bin/cargo->rustup",
			shared:   ".cargo/bin/rustup .rustup/toolchains/stable/bin/rustc",
			withheld: ".cargo/credentials.toml .cargo/config.toml",
		}, {
			name: "GOROOT", env: "PATH=~/go/bin GOROOT=~/sdk/go",
			shared:   "sdk/go/bin/go sdk/go/pkg/tool/compile sdk/go/src/fmt/print.go go/bin/gopls",
			withheld: "go/src/private/main.go .config/go/env .rustup/settings.toml",
		}, {
			name: "conda", env: "PATH=~/conda/condabin",
			shared:   "conda/condabin/conda conda/conda-meta/history conda/ssl/cacert.pem conda/envs/ml/bin/python",
			withheld: "conda/.condarc conda/conda-meta/state conda/envs/ml/.condarc conda/envs/ml/conda-meta/state",
		}, {
			name: "global npm prefix", env: "PATH=~/.npm-global/bin", links: ".npm-global/bin/pi->../lib/node_modules/pi/cli.js",
			shared:   ".npm-global/lib/node_modules/pi/cli.js .npm-global/lib/node_modules/dep/index.js",
			withheld: ".npm-global/etc/npmrc",
		}, {
			name: "pipx", env: "PATH=~/.local/bin",
			links:    ".local/bin/ruff->~/.local/share/pipx/ruff/bin/ruff .local/share/pipx/ruff/bin/python->~/python/bin/python3",
			shared:   ".local/share/pipx/ruff/bin/ruff .local/share/pipx/ruff/pyvenv.cfg python/bin/python3 python/lib/os.py",
			withheld: ".local/share/keyrings/login .local/state/history .local/bin/.env .local/share/pipx/ruff/pip.conf",
		}, {
			name: "venv", env: "PATH= VIRTUAL_ENV=~/other/.venv", links: "other/.venv/bin/python->python3 other/.venv/bin/python3->~/python/bin/python3",
			shared:   "other/.venv/pyvenv.cfg other/.venv/lib/site.py python/bin/python3 python/lib/os.py",
			withheld: "other/.venv/pip.conf other/.env other/main.py",
		}, {
			name: "another project", env: "PATH=~/other/bin:~/web/node_modules/.bin",
			shared:   "other/bin/tool other/lib/tool.rb web/node_modules/.bin/tsc web/node_modules/typescript/tsc.js",
			withheld: "other/.env other/.git/config other/src/main.rb web/.npmrc web/index.js",
		}, {
			name: "bin in the home", env: "PATH=~/bin", links: "bin/tool->../scripts/tool",
			shared: "bin/own scripts/tool", withheld: "scripts/other lib/notes .ssh/id",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			home := newHome(t, c.shared+" "+c.withheld+" "+c.links, c.env)
			found := find(home, "true")
			for want, paths := range map[bool]string{true: c.shared, false: c.withheld} {
				for path := range strings.FieldsSeq(paths) {
					if readable(found, home+"/"+path) != want {
						t.Errorf("%s: want readable = %t; found %+v", path, want, found)
					}
				}
			}
		})
	}
}

func TestWideAndPlantedPathsShareNothing(t *testing.T) {
	const files = "tools/tool .ssh/id whole->~ own->tools project/planted->~/tools project/bin/tool->~/tools/tool project/.venv/bin/python->~/.ssh/id"
	for env, shares := range map[string]bool{
		"PATH=~/own": true, "PATH=~": false, "PATH=~/..:/:/proc/self": false, "PATH=~/whole": false, "PATH=tools:.:": false,
		"PATH=~/project/planted": false, "PATH=~/project/bin": false, "PATH= VIRTUAL_ENV=~/project/.venv": false, "PATH= TERMINFO=~": false,
	} {
		t.Run(env, func(t *testing.T) {
			home := newHome(t, files, env)
			t.Chdir(home)
			if found := find(home, "tool"); (len(found.Paths) > 0) != shares {
				t.Errorf("shared %q", found.Paths)
			}
		})
	}
}

func TestOnlyATrustedScriptBringsItsInterpreter(t *testing.T) {
	home := newHome(t, "python/bin/python", "PATH=")
	for script, want := range map[string]bool{"/scripts/run": true, "/project/run": false} {
		found := find(home, testkit.Write(t, home+script, "#!"+home+"/python/bin/python -u\n"))
		if readable(found, home+"/python/bin/python") != want {
			t.Errorf("%s: shared %q", script, found.Paths)
		}
	}
}

func TestInstallsAvoidReadOnlyFolders(t *testing.T) {
	home := newHome(t, "go/bin/gopls .cargo/bin/cargo", "PATH=~/go/bin")
	if got, want := find(home, "true").Env, []string{"GOBIN=" + home + "/" + InstallRoot + "/bin"}; !slices.Equal(got, want) {
		t.Errorf("got %q; want %q", got, want)
	}
}

func TestPnpmStore(t *testing.T) {
	for _, c := range []struct{ name, env, file, text, want string }{
		{name: "default", want: "~/.local/share/pnpm/store"},
		{name: "XDG", env: "XDG_DATA_HOME=/data", want: "/data/pnpm/store"},
		{name: "PNPM_HOME", env: "PNPM_HOME=/pnpm XDG_DATA_HOME=/data", want: "/pnpm/store"},
		{name: "npmrc", file: ".npmrc", text: "a=b\r\nstore-dir = ~/store\r\n", want: "~/store"},
		{name: "yaml", file: ".config/pnpm/config.yaml", text: "storeDir: '/a store/'", want: "/a store"},
		{name: "variable first", env: "pnpm_config_store_dir=/first", file: ".npmrc", text: "store-dir=/second", want: "/first"},
		{name: "the project has no say", file: "project/.npmrc", text: "store-dir=/planted", want: "~/.local/share/pnpm/store"},
	} {
		t.Run(c.name, func(t *testing.T) {
			home := newHome(t, "project/package.json other/go.mod", c.env)
			if c.file != "" {
				testkit.Write(t, home+"/"+c.file, c.text)
			}
			if got, want := PnpmStore(home, home+"/project"), strings.Replace(c.want, "~", home, 1); got != want {
				t.Errorf("got %q; want %q", got, want)
			}
			if got := PnpmStore(home, home+"/other"); got != "" {
				t.Errorf("a project without Node has the store %q", got)
			}
		})
	}
}
