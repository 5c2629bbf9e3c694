package image

import (
	"errors"
	"maps"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
)

const (
	whiteoutPrefix = ".wh."
	opaqueName     = ".wh..wh..opq"
	maxEntries     = 5_000_000
	maxLinks       = 40
	maxAccounts    = 256 << 10
)

var errLeavesRoot = hint.Wrap(errors.New("it leaves the image's root"), "do not use this image: no honest one has such an entry")

func (s stack) settings(config v1.Config) backend.Settings {
	passwd := s.read("/etc/passwd", maxAccounts)
	group := s.read("/etc/group", maxAccounts)
	return backend.Settings{
		Env: config.Env, User: config.User, Dir: config.WorkingDir, Entrypoint: config.Entrypoint, Command: config.Cmd,
		Ports: slices.Sorted(maps.Keys(config.ExposedPorts)), Passwd: string(passwd), Group: string(group), Mirrors: s.mirrors(),
	}
}

// mirrors returns the URLs that apt and apk fetch from.
func (s stack) mirrors() (urls []string) {
	const aptFolder, maxMirrors = "/etc/apt/sources.list.d/", 16
	names := []string{"/etc/apt/sources.list", "/etc/apk/repositories"}
	for _, name := range s.list(aptFolder) {
		names = append(names, aptFolder+name)
	}
	for _, name := range names {
		text := s.read(name, 64<<10)
		for line := range strings.Lines(string(text)) {
			line, _, _ = strings.Cut(line, "#")
			for word := range strings.FieldsSeq(line) {
				if (strings.HasPrefix(word, "http://") || strings.HasPrefix(word, "https://")) && !slices.Contains(urls, word) && len(urls) < maxMirrors {
					urls = append(urls, word)
				}
			}
		}
	}
	return urls
}
