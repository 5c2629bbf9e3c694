package registry

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hostpath"
)

var goSettings = []string{"GOPROXY", "GOSUMDB", "GONOSUMDB", "GONOPROXY", "GOPRIVATE"}

func (l *learner) tools() []tool {
	return []tool{
		{"npm", []string{"npm"}, npmVariables, l.npmFiles(), askNpm},
		{"go", []string{"go"}, append([]string{"GOENV"}, goSettings...), l.goFiles(), askGo},
		{"conda", []string{"micromamba", "mamba", "conda"}, []string{"CONDA_CHANNEL", "CONDARC", "MAMBARC", "MAMBA_ROOT_PREFIX"},
			l.condaFiles(), askConda},
		{"apt", []string{"apt-get"}, nil, []string{"/etc/apt/sources.list", "/etc/apt/sources.list.d"}, askApt},
	}
}

func (l *learner) goFiles() []string {
	return []string{filepath.Join(l.settingsDir(), "go", "env"), os.Getenv("GOENV")}
}

func askGo(q question) (said answer, err error) {
	out, err := q.run(append([]string{"env", "-json"}, goSettings...)...)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal([]byte(out), &said); err != nil {
		return nil, err
	}
	// Go lets a proxy leave out its scheme, without which a login in it would go unnoticed.
	said["GOPROXY"] = regexp.MustCompile(`[^,|\s]+`).ReplaceAllStringFunc(said["GOPROXY"], func(proxy string) string {
		if strings.ContainsAny(proxy, ".:") && !strings.Contains(proxy, ":/") {
			return "https://" + proxy
		}
		return proxy
	})
	return said, nil
}

func (l *learner) golang(said answer) {
	for _, name := range goSettings {
		if said[name] != "" {
			l.write(".config/go/env", "%s=%s\n", name, said[name])
		}
	}
	for proxy := range strings.FieldsFuncSeq(said["GOPROXY"], func(r rune) bool { return r == ',' || r == '|' }) {
		l.allow(proxy)
		l.login("go", proxy, l.goFiles())
	}
	// GOSUMDB is NAME, NAME+KEY, or NAME+KEY URL.
	if words := strings.Fields(said["GOSUMDB"]); len(words) == 2 {
		l.allow(words[1])
	} else if len(words) == 1 && words[0] != "off" {
		name, _, _ := strings.Cut(words[0], "+")
		l.allow("https://" + name)
	}
}

func (l *learner) condaFiles() []string {
	return []string{
		filepath.Join(l.Home, ".condarc"), filepath.Join(l.Home, ".mambarc"), filepath.Join(l.Home, ".conda", ".condarc"),
		"/etc/conda/.condarc", os.Getenv("CONDARC"), os.Getenv("MAMBARC"),
	}
}

// isolatedConda starts conda without Python's site hooks, through which a
// project that was installed with `pip install -e .` would run.
const isolatedConda = `import glob, os, sys
sys.path += glob.glob(os.path.dirname(os.path.dirname(sys.executable)) + "/lib/python%d.%d/site-packages" % sys.version_info[:2])
from conda.cli import main
sys.exit(main())`

func askConda(q question) (answer, error) {
	script, _ := hostpath.ReadFile(q.program, 64<<10)
	first, _, _ := strings.Cut(string(script), "\n")
	isConda := filepath.Base(q.program) == "conda"
	if strings.HasPrefix(first, "#!") && strings.Contains(first, "python") {
		program, _ := hostpath.Real(q.program)
		q.program = filepath.Join(filepath.Dir(filepath.Dir(program)), "bin", "python")
		q.first, isConda = []string{"-I", "-S", "-c", isolatedConda}, true
		q.base = append(slices.Clip(q.base), "CONDA_NO_PLUGINS=true")
	}
	out, err := q.run("info", "--json")
	var info struct{ Channels []string }
	if err == nil {
		err = json.Unmarshal([]byte(out), &info)
	}
	if err != nil {
		return nil, err
	}
	var channels []string
	for _, address := range info.Channels {
		// Each is listed once for each platform.
		if channel := address[:max(0, strings.LastIndex(address, "/"))]; !slices.Contains(channels, channel) {
			channels = append(channels, channel)
		}
	}
	// The alias is where a channel that is given by name alone is found.
	query := []string{"config", "list", "--all", "channel_alias"}
	if isConda {
		query = []string{"config", "--show", "channel_alias"}
	}
	out, _ = q.run(query...)
	_, alias, _ := strings.Cut(out, "channel_alias:")
	alias, _, _ = strings.Cut(alias, "\n")
	return answer{"channels": strings.Join(channels, " "), "alias": strings.TrimSpace(alias)}, nil
}

func (l *learner) conda(said answer) {
	for i, channel := range strings.Fields(said["channels"]) {
		if i == 0 {
			l.write(".condarc", "channels:\n")
		}
		l.write(".condarc", "  - %q\n", channel)
		l.allow(channel)
		l.login("conda", channel, l.condaFiles())
	}
	if alias := said["alias"]; alias != "" {
		l.write(".condarc", "channel_alias: %q\n", alias)
		l.allow(alias)
		l.login("conda", alias, l.condaFiles())
	}
}

// askApt needs to write nothing inside, where /etc/apt is the host's.
func askApt(q question) (answer, error) {
	out, err := q.run("indextargets", "--no-release-info", "--format", "$(REPO_URI)")
	return answer{"urls": strings.Join(slices.Compact(slices.Sorted(strings.FieldsSeq(out))), " ")}, err
}
