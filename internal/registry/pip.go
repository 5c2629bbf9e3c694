package registry

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// pipFiles come weakest first.
func (l *learner) pipFiles() []string {
	files := []string{"/etc/xdg/pip/pip.conf", "/etc/pip.conf", filepath.Join(l.Home, ".pip", "pip.conf"), filepath.Join(l.place("XDG_CONFIG_HOME", ".config"), "pip", "pip.conf")}
	switch runtime.GOOS {
	case "darwin":
		files[0] = "/Library/Application Support/pip/pip.conf"
		files = append(files, filepath.Join(l.settingsDir(), "pip", "pip.conf"))
	case "windows":
		files = []string{filepath.Join(os.Getenv("ProgramData"), "pip", "pip.ini"), filepath.Join(l.Home, "pip", "pip.ini"), filepath.Join(l.settingsDir(), "pip", "pip.ini")}
	}
	return append(files, os.Getenv("PIP_CONFIG_FILE"))
}

// pipSettings reads the files, and never runs pip: after `pip install -e .`,
// starting Python runs code from the project.
func (l *learner) pipSettings() answer {
	found := map[string]string{}
	for _, file := range l.pipFiles() {
		var section, key string
		for line := range strings.Lines(l.read(file)) {
			text := strings.TrimSpace(line)
			switch end := strings.IndexAny(text, "=:"); {
			case text == "" || text[0] == '#' || text[0] == ';':
			case key != "" && (line[0] == ' ' || line[0] == '\t'):
				found[key] += " " + text
			case text[0] == '[':
				section, key = strings.Trim(text, "[]"), ""
			case end > 0:
				key = section + "." + strings.ReplaceAll(strings.ToLower(strings.TrimSpace(text[:end])), "_", "-")
				found[key] = text[end+1:]
			}
		}
	}
	said := answer{}
	for _, name := range []string{"index-url", "extra-index-url", "trusted-host"} {
		variable := "PIP_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		if value := cmp.Or(os.Getenv(variable), found["install."+name], found["global."+name]); value != "" {
			said[name] = withoutCredentials(strings.Join(strings.Fields(value), " "))
		}
	}
	return said
}

func (l *learner) pip() {
	said := l.pipSettings()
	public := func(address string) bool { return strings.HasPrefix(address, "https://pypi.org/") }
	indexes := strings.Fields(said["index-url"] + " " + said["extra-index-url"])
	if said["index-url"] == "" || slices.ContainsFunc(indexes, public) {
		l.allowPublic("pypi.org", "files.pythonhosted.org")
	}
	for _, address := range indexes {
		if !public(address) {
			l.allow(address)
			l.login("pip", address, l.pipFiles())
		}
	}
	for i, name := range slices.Sorted(maps.Keys(said)) {
		if i == 0 {
			l.write(".config/pip/pip.conf", "[global]\n")
		}
		l.write(".config/pip/pip.conf", "%s = %s\n", name, said[name])
	}
	if index := said["index-url"]; index != "" {
		l.write(".config/uv/uv.toml", "index-url = %q\n", index)
	}
}
