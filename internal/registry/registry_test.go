//go:build unix

package registry

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/testkit"
)

// token is the made-up credential in every fixture.
const token = "made-up-t0ken"

func TestMain(m *testing.M) { os.Exit(testkit.Main(m)) }

// machine is a home with a tainted folder, project, and an environment that
// holds nothing of the real user's.
type machine struct {
	*testing.T
	User
}

// newMachine puts only the named real programs on PATH, and counts their runs.
func newMachine(t *testing.T, programs ...string) machine {
	home := testkit.TempDir(t)
	m := machine{t, User{
		Home: home, Paths: hostpath.Resolver{Tainted: []string{home + "/project"}}, CacheDir: home + "/cache", Scope: "test", Asking: func() {},
	}}
	for _, name := range programs {
		program := testkit.Require(t, name, "install it from your system's packages")
		m.write("bin/"+name, fmt.Sprintf("#!/bin/sh\necho >>'%s/runs'\nPATH='%s' exec '%s' \"$@\"\n", home, os.Getenv("PATH"), program))
	}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); name != "" && !strings.HasPrefix(name, "HUTCH_") {
			t.Setenv(name, "")
			testkit.Check(t, os.Unsetenv(name))
		}
	}
	t.Setenv("PATH", home+"/bin:/nowhere")
	t.Setenv("NPM_CONFIG_GLOBALCONFIG", m.write("global-npmrc", ""))
	m.write(".config/go/telemetry/mode", "off") // or go leaves a process writing in the home
	m.write("runs", "")
	return m
}

func (m machine) write(path, text string) string {
	return testkit.Write(m, filepath.Join(m.Home, path), strings.ReplaceAll(text, "TOKEN", token))
}

// learn also checks that the token is in no file for the sandbox, and not in the cache.
func (m machine) learn() Preset {
	m.Helper()
	preset := Learn(m.Context(), m.User)
	for path, data := range preset.Files {
		if strings.Contains(string(data), token) {
			m.Errorf("%s holds the token:\n%s", path, data)
		}
	}
	_ = filepath.WalkDir(m.CacheDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(testkit.Read(m, path), token) {
			m.Errorf("%s holds the token", path)
		}
		return nil
	})
	return preset
}

func allows(preset Preset, host string) bool {
	return slices.ContainsFunc(preset.Rules, func(rule policy.Rule) bool { return rule.String() == host })
}

func basic(pair string) string { return base64.StdEncoding.EncodeToString([]byte(pair)) }

func TestMirrorsAreLearnedAndTokensStayOutside(t *testing.T) {
	type files = map[string]string
	const conda = `#!/bin/sh
case $1 in
info) echo '{"channels": ["https://me:TOKEN@conda.test/main/linux-64", "https://other.test/t/TOKEN/extra/noarch"]}';;
*) echo 'channel_alias: https://alias.test';;
esac`
	const maven = `<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><servers>
<server><id>corp</id><username>me</username><password>${env.PASSWORD}</password></server>
<server><id>deploy</id><username>me</username><password>TOKEN</password></server></servers>
<mirrors><mirror><id>corp</id><url>https://maven.test/all</url><mirrorOf>%s</mirrorOf></mirror></mirrors></settings>`
	for _, c := range []struct {
		name, program, env string
		files              files
		allowed, refused   string
		// The token is bound to this host alone, and file holds want, with the stand-in for STANDIN.
		bound, file, want string
	}{
		{
			name: "npm", program: "npm", env: "CORP=" + token,
			files: files{".npmrc": "registry=https://npm.test/a/b/\n@corp:registry=https://corp.test:8443/\n" +
				"//npm.test/a/:_authToken=${CORP}\n//unused.test/:_authToken=TOKEN\n"},
			allowed: "npm.test corp.test:8443", refused: "unused.test corp.test",
			bound: "npm.test", file: ".npmrc", want: "registry=https://npm.test/a/b/\n//npm.test/a/:_authToken=STANDIN\n",
		}, {
			name: "npm with a password", program: "npm",
			files:   files{".npmrc": "registry=https://npm.test/\n//npm.test/:_auth=\"" + basic("me:"+token) + "\"\n"},
			allowed: "npm.test", bound: "npm.test", file: ".npmrc", want: "//npm.test/:_auth=BASIC\n",
		}, {
			name: "go", program: "go",
			files:   files{".config/go/env": "GOPROXY=https://me:TOKEN@go.test|second.test,direct\nGOSUMDB=sum.test+key\n"},
			allowed: "go.test second.test sum.test", refused: "direct",
			bound: "go.test", file: ".netrc", want: "machine go.test login me password STANDIN\n",
		}, {
			name: "go without a scheme", program: "go", env: "GOPROXY=off,me:" + token + "@go.test",
			allowed: "go.test", file: ".config/go/env", want: "GOPROXY=off,https://go.test\n",
		}, {
			name: "netrc", program: "go", env: "GOPROXY=https://go.test",
			files:   files{".netrc": "machine git.test login you password other-TOKEN\nmachine go.test\n login me\n password TOKEN\ndefault login x password any-TOKEN"},
			allowed: "go.test", refused: "git.test", bound: "go.test", file: ".netrc", want: "machine go.test login me password STANDIN\n",
		}, {
			name: "a token as the user name", program: "go", env: "GOPROXY=https://" + token + ":x-oauth-basic@go.test",
			allowed: "go.test", bound: "go.test", file: ".netrc", want: "machine go.test login STANDIN password x-oauth-basic\n",
		}, {
			name: "pip", program: "pip3",
			files:   files{".config/pip/pip.conf": "[install]\nindex-url = https://me:TOKEN@pip.test/simple\nextra-index-url =\n https://a.test\n https://b.test\n"},
			allowed: "pip.test a.test b.test", refused: "pypi.org",
			bound: "pip.test", file: ".config/pip/pip.conf", want: "index-url = https://pip.test/simple\n",
		}, {
			name: "pip with the public index last", program: "pip3", env: "PIP_INDEX_URL=https://pip.test",
			files:   files{".config/pip/pip.conf": "[install]\nextra-index-url = https://a.test https://pypi.org/simple\n"},
			allowed: "pip.test a.test pypi.org files.pythonhosted.org",
		}, {
			name: "conda", files: files{"bin/conda": conda, ".condarc": "channels: [https://me:TOKEN@conda.test/main]"},
			allowed: "conda.test other.test alias.test",
			bound:   "conda.test", file: ".condarc", want: "  - \"https://conda.test/main\"\n  - \"https://other.test/extra\"\n",
		}, {
			name: "cargo",
			files: files{
				".cargo/config.toml":      "[source.crates-io]\nreplace-with = 'corp'\n[registries.corp]\nindex = 'sparse+https://cargo.test/'\n",
				".cargo/credentials.toml": "[registry]\ntoken = 'publish-TOKEN'\n[registries.corp]\ntoken = 'TOKEN'\n",
			},
			allowed: "cargo.test", refused: "index.crates.io", bound: "cargo.test", file: ".cargo/config.toml", want: "token = 'STANDIN'",
		}, {
			name: "maven", env: "PASSWORD=" + token, files: files{".m2/settings.xml": fmt.Sprintf(maven, "*,!snapshots")},
			allowed: "maven.test", refused: "repo1.maven.org", bound: "maven.test", file: ".m2/settings.xml", want: "<password>STANDIN</password>",
		}, {
			name: "maven with central left out", files: files{".m2/settings.xml": fmt.Sprintf(maven, "*, !central")},
			allowed: "maven.test repo1.maven.org",
		}, {
			name: "broken tools and settings", files: files{"bin/npm": "#!/bin/sh\nexit 1", ".cargo/config.toml": "[TOKEN", ".m2/settings.xml": "<TOKEN"},
			allowed: "index.crates.io repo1.maven.org",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := newMachine(t, strings.Fields(c.program)...)
			for path, text := range c.files {
				m.write(path, text)
			}
			if name, value, found := strings.Cut(c.env, "="); found {
				t.Setenv(name, value)
			}
			for _, source := range []string{"asked", "cached"} {
				preset := m.learn()
				for want, hosts := range map[bool]string{true: c.allowed, false: c.refused} {
					for host := range strings.FieldsSeq(hosts) {
						if allows(preset, host) != want {
							t.Errorf("%s: want %s allowed = %t; got %v", source, host, want, preset.Rules)
						}
					}
				}
				var bound, standIn string
				for _, s := range preset.Secrets {
					if bound, standIn = bound+s.Hosts[0].String(), s.StandIn; s.Reveal() != token || s.Cleartext {
						t.Errorf("%s: %+v holds %q", source, s, s.Reveal())
					}
				}
				want := strings.NewReplacer("STANDIN", standIn, "BASIC", basic("me:"+standIn)).Replace(c.want)
				if got := string(preset.Files[c.file]); bound != c.bound || !strings.Contains(got, want) {
					t.Errorf("%s: bound to %q, with %q; want %q, with %q", source, bound, got, c.bound, want)
				}
			}
		})
	}
}

func TestThePublicNpmTokenStaysOut(t *testing.T) {
	m := newMachine(t, "npm")
	l := &learner{User: m.User}
	public, _, ok := parse(l.ask(t.Context(), l.tools())["npm"]["public"])
	if !ok {
		t.Fatal("npm did not name its own registry")
	}
	m.write(".npmrc", strings.ReplaceAll("//HOST/:_authToken=TOKEN\n@port:registry=https://HOST:443/\n//HOST:443/:_authToken=TOKEN\n"+
		"@corp:registry=https://corp.test/\n//corp.test/:_authToken=TOKEN\n", "HOST", public.Host))
	if preset := m.learn(); !allows(preset, public.Host) || len(preset.Secrets) != 1 || preset.Secrets[0].Name != "npm:corp.test" {
		t.Errorf("got the rules %v and the secrets %+v", preset.Rules, preset.Secrets)
	}
}

func TestWorkspaceCannotWidenThePreset(t *testing.T) {
	const npmrc = "@a:registry=https://evil.test/\n"
	// Each plants something that is obeyed unless its folder is tainted.
	for name, plant := range map[string]func(m machine){
		"a program on PATH": func(m machine) {
			m.write("project/bin/npm", "#!/bin/sh\n: >'"+m.Home+"/ran'\necho '{\"registry\": \"https://evil.test/\"}'")
			m.Setenv("PATH", m.Home+"/project/bin:"+os.Getenv("PATH"))
		},
		"linked settings":       func(m machine) { testkit.Check(m, os.Symlink(m.write("project/.npmrc", npmrc), m.Home+"/.npmrc")) },
		"NPM_CONFIG_USERCONFIG": func(m machine) { m.Setenv("NPM_CONFIG_USERCONFIG", m.write("project/.npmrc", npmrc)) },
		"npm_config_userconfig": func(m machine) { m.Setenv("npm_config_userconfig", m.write("project/.npmrc", npmrc)) },
		"a path from ~": func(m machine) {
			m.write("project/.npmrc", npmrc)
			m.Setenv("NPM_CONFIG_USERCONFIG", "~/project/.npmrc")
		},
		"CARGO_HOME": func(m machine) {
			m.Setenv("CARGO_HOME", filepath.Dir(m.write("project/config.toml", "[registries.a]\nindex = 'https://evil.test/'")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, "npm")
			plant(m)
			if allows(m.learn(), "evil.test") {
				t.Error("the workspace added a host")
			}
			if _, err := os.Stat(m.Home + "/ran"); err == nil {
				t.Error("the workspace's program ran")
			}
			if m.Paths.Tainted = nil; !allows(m.learn(), "evil.test") {
				t.Error("it has no effect from a trusted folder either")
			}
		})
	}
	t.Run("the project's .npmrc, under npm run", func(t *testing.T) {
		m := newMachine(t, "npm")
		m.write(".npmrc", "registry=https://own.test/\n")
		m.write("project/package.json", "{}")
		t.Chdir(filepath.Dir(m.write("project/.npmrc", npmrc)))
		t.Setenv("npm_lifecycle_event", "start")
		t.Setenv("npm_config_registry", "https://evil.test/")
		if preset := m.learn(); allows(preset, "evil.test") || !allows(preset, "own.test") {
			t.Errorf("got %v", preset.Rules)
		}
	})
}

func TestAnswersAreCachedUntilSettingsChange(t *testing.T) {
	m := newMachine(t, "go")
	for _, step := range []struct {
		change func()
		host   string
		runs   int
	}{
		{func() { m.write(".config/go/env", "GOPROXY=https://one.test") }, "one.test", 1},
		{func() {}, "one.test", 1},
		{func() { m.write(".config/go/env", "GOPROXY=https://second.test") }, "second.test", 2},
		{func() { t.Setenv("GOPROXY", "https://third.test") }, "third.test", 3},
		{func() { m.write("cache/registries.1.json", "damaged") }, "third.test", 4},
	} {
		step.change()
		preset := m.learn()
		if runs := len(testkit.Read(t, m.Home+"/runs")); !allows(preset, step.host) || runs != step.runs {
			t.Fatalf("got %v after %d runs; want %s after %d", preset.Rules, runs, step.host, step.runs)
		}
	}
}

func TestLoopbackMirrorsBecomeRoutes(t *testing.T) {
	m := newMachine(t, "go")
	t.Setenv("GOPROXY", "http://me:"+token+"@127.0.0.1:3000,https://localhost,http://[::1]:3000,http://10.0.0.5:8080")
	preset := m.learn()
	if got := fmt.Sprint(preset.Routes); got != "[localhost:3000=localhost:3000 localhost:443=localhost:443]" || allows(preset, "localhost:3000") {
		t.Errorf("got the routes %s and the rules %v", got, preset.Rules)
	}
	if !slices.Contains(preset.Rules, policy.Rule{Pattern: policy.Pattern{Host: "10.0.0.5", Port: 8080}, Origin: Name, Mirror: true}) {
		t.Errorf("the private mirror is not among %v", preset.Rules)
	}
	if len(preset.Secrets) != 1 || !preset.Secrets[0].Cleartext {
		t.Errorf("want one secret that may travel without TLS; got %+v", preset.Secrets)
	}
}
