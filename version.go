package hutch

import (
	"runtime/debug"
	"strings"
)

// Version names this build, with its commit where Go recorded one. It is "devel" if Go recorded nothing.
func Version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "devel"
	}
	return versionOf(info)
}

func versionOf(info *debug.BuildInfo) string {
	const module = "github.com/hutch/hutch"
	for _, m := range append(info.Deps, &info.Main) {
		if m.Path != module || m.Version == "" || m.Version == "(devel)" {
			continue
		}
		// Between tags, Go's version has the commit already. In another program, the commit is that program's.
		for _, s := range info.Settings {
			if commit := s.Value[:min(len(s.Value), 12)]; m == &info.Main && s.Key == "vcs.revision" && !strings.Contains(m.Version, commit) {
				tag, dirty, _ := strings.Cut(m.Version, "+")
				return strings.TrimSuffix(tag+"+"+commit+"."+dirty, ".")
			}
		}
		return m.Version
	}
	return "devel"
}
