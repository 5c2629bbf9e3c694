package registry

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var npmVariables = []string{"npm_config_", "NPM_CONFIG_"}

// npmFiles lists npm's settings, strongest first. npm ignores the case of a variable's name, and expands ~.
func (l *learner) npmFiles() []string {
	var user, global []string
	for _, entry := range l.variables(npmVariables) {
		name, path, _ := strings.Cut(entry, "=")
		if rest, found := strings.CutPrefix(path, "~/"); found {
			path = filepath.Join(l.Home, rest)
		}
		switch name = strings.ToLower(name); {
		case path == "":
		case name == "npm_config_userconfig":
			user = append(user, path)
		case name == "npm_config_globalconfig":
			global = append(global, path)
		case name == "npm_config_prefix":
			global = append(global, filepath.Join(path, "etc", "npmrc"))
		}
	}
	if user == nil {
		user = []string{filepath.Join(l.Home, ".npmrc")}
	}
	return slices.Concat(user, global, []string{"/etc/npmrc"})
}

// askNpm also learns which registry is npm's own, by asking again with no settings.
func askNpm(q question) (answer, error) {
	quiet := []string{"--no-update-notifier", "--cache", filepath.Join(q.scratch, "npm")}
	out, err := q.run(append([]string{"config", "list", "--json"}, quiet...)...)
	var settings map[string]any
	if err == nil {
		err = json.Unmarshal([]byte(out), &settings)
	}
	if err != nil {
		return nil, err
	}
	said := answer{}
	for name, value := range settings {
		if address, isText := value.(string); isText && (name == "registry" || strings.HasPrefix(name, "@") && strings.HasSuffix(name, ":registry")) {
			said[name] = address
		}
	}
	q.settings = []string{"NPM_CONFIG_USERCONFIG=/dev/null/user", "NPM_CONFIG_GLOBALCONFIG=/dev/null/global"}
	out, err = q.run(append([]string{"config", "get", "registry"}, quiet...)...)
	said["public"] = strings.TrimSpace(out)
	return said, err
}

func (l *learner) npm(said answer) {
	_, public, _ := parse(said["public"])
	for _, name := range slices.Sorted(maps.Keys(said)) {
		_, at, ok := parse(said[name])
		if !ok || name == "public" {
			continue
		}
		l.allow(said[name])
		if at != public || name != "registry" {
			l.write(".npmrc", "%s=%s\n", name, said[name])
		}
		// A token for the public registry is for publishing, so it stays out.
		if at.Host != public.Host {
			l.npmLogin(said[name])
		}
	}
}

// npmLogin follows npm: a credential belongs to //HOST/PATH/, or to the nearest parent that has one.
func (l *learner) npmLogin(address string) {
	u, _, _ := parse(address)
	settings := l.npmSettings()
	for path := strings.TrimSuffix(u.Path, "/"); ; path = path[:strings.LastIndex(path, "/")] {
		owner := "//" + u.Host + path + "/:"
		get := func(name string) string {
			if value := settings[owner+name]; value != "" {
				return value
			}
			return settings["//"+u.Host+path+":"+name]
		}
		if token := l.standIn("npm", address, get("_authToken")); token != "" {
			l.write(".npmrc", "%s_authToken=%s\n", owner, token)
			return
		}
		pair, _ := base64.StdEncoding.DecodeString(get("_auth"))
		user, password, found := strings.Cut(string(pair), ":")
		if !found {
			decoded, _ := base64.StdEncoding.DecodeString(get("_password"))
			user, password = get("username"), string(decoded)
		}
		if password = l.standIn("npm", address, password); password != "" {
			l.write(".npmrc", "%s_auth=%s\n", owner, base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
			return
		}
		if path == "" {
			return
		}
	}
}

// npmSettings reads the files, since npm will not print a credential.
func (l *learner) npmSettings() map[string]string {
	settings := map[string]string{}
	for _, file := range slices.Backward(l.npmFiles()) {
		for line := range strings.Lines(l.read(file)) {
			name, value, _ := strings.Cut(line, "=")
			if value = strings.Trim(value, " \t\r\n\"'"); strings.Contains(value, "${") {
				value = os.Expand(value, func(variable string) string { return os.Getenv(strings.TrimSuffix(variable, "?")) })
			}
			settings[strings.TrimSpace(name)] = value
		}
	}
	return settings
}
