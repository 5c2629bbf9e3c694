// Package service knows how to run the test services that need no definition, and what any service exports.
package service

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/account"
	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

// Recipe is a policy.Service with nothing left open, but for what an image says of itself.
type Recipe struct {
	policy.Service
	// Program, if set, is the host's own, and is used in the place of an image.
	Program string
	// Exports are the variables that its owner gets beside the URL.
	Exports []string
}

// known describes a service. Its script is given the folder of the host's programs, or "", and the port.
type known struct {
	image, program string
	// folders are where a distribution keeps the program off PATH.
	folders       []string
	port          uint16
	script, ready string
	url, variable string
	exports       []string
}

// Nothing asks for a password: only the owner can connect.
var all = map[string]known{
	"postgres": {
		image: "docker.io/library/postgres:17", program: "postgres", port: 5432,
		folders: []string{"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin"},
		script: `PATH=${1:+$1:}$PATH data=${PGDATA:-$HOME}/db
if [ ! -d "$data" ]; then
	rm -rf "$data.new"
	initdb --pgdata="$data.new" --username=postgres --auth=trust --encoding=UTF8 --locale=C --no-sync >/dev/null && mv "$data.new" "$data" || exit
fi
rm -f "$data/postmaster.pid"
exec postgres -D "$data" -p "$2" -c listen_addresses=127.0.0.1 -c unix_socket_directories=/tmp`,
		ready: `PATH=${1:+$1:}$PATH; exec pg_isready --quiet --host=127.0.0.1 --port="$2" --username=postgres`,
		url:   "postgres://postgres@{host}:{port}/postgres?sslmode=disable", variable: "DATABASE_URL",
		exports: []string{"PGHOST={host}", "PGPORT={port}", "PGUSER=postgres", "PGDATABASE=postgres"},
	},
	"redis": {
		image: "docker.io/library/redis:7", program: "redis-server", port: 6379,
		script: `PATH=${1:+$1:}$PATH; [ -z "$1" ] || cd; exec redis-server --bind 127.0.0.1 --port "$2"`,
		ready:  `PATH=${1:+$1:}$PATH; [ "$(redis-cli -p "$2" ping)" = PONG ]`,
		url:    "redis://{host}:{port}",
	},
}

// Complete fills in a known service. find returns the first program of a name on PATH or in some folders, or "".
func Complete(s policy.Service, find func(name string, folders []string) string) Recipe {
	k, isKnown := all[s.Name]
	r := Recipe{Service: s}
	if !isKnown {
		return r
	}
	r.Port, r.URL, r.Variable, r.Exports = cmp.Or(s.Port, k.port), cmp.Or(s.URL, k.url), cmp.Or(s.Variable, k.variable), k.exports
	if len(s.Command) > 0 || len(s.Env) > 0 && s.Image != "" {
		return r // it is the user's own, or the image's entry point is to read those variables
	}
	dir := ""
	if s.Image == "" {
		if r.Program = find(k.program, newestFirst(k.folders)); r.Program != "" {
			dir = filepath.Dir(r.Program)
		} else {
			r.Image = k.image
		}
	}
	script := func(text string) []string { return []string{"/bin/sh", "-c", text, s.Name, dir, fmt.Sprint(r.Port)} }
	if r.Command = script(k.script); len(s.Ready) == 0 {
		r.Ready = script(k.ready)
	}
	// PostgreSQL refuses root.
	r.User = cmp.Or(s.User, fmt.Sprintf("%d:%[1]d", account.ServiceID))
	return r
}

func newestFirst(patterns []string) (folders []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		folders = append(folders, matches...)
	}
	slices.SortFunc(folders, func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(b, a)) })
	return folders
}

// TakeImage fills in the command and the port from what an image says. As in an engine, a command follows the image's entry point.
func (r *Recipe) TakeImage(image backend.Settings) error {
	if len(r.Command) == 0 {
		r.Command = image.Command
	}
	if r.Command = slices.Concat(image.Entrypoint, r.Command); len(r.Command) == 0 {
		return hint.Wrap(errors.New("its image has no command"), `add one, like command = ["server", "--flag"]`)
	}
	if ports := slices.DeleteFunc(slices.Clone(image.Ports), func(port string) bool { return strings.HasSuffix(port, "/udp") }); r.Port == 0 && len(ports) == 1 {
		_, _ = fmt.Sscan(strings.TrimSuffix(ports[0], "/tcp"), &r.Port)
	}
	if r.Port == 0 {
		return hint.Wrap(errors.New("its image does not name exactly one port"), "add the one that it listens on, like port = 8080")
	}
	return nil
}

// Environment returns what its owner is given.
func (r Recipe) Environment() []string {
	own := strings.ToUpper(strings.ReplaceAll(r.Name, "-", "_"))
	url := cmp.Or(r.URL, "http://{host}:{port}")
	entries := append([]string{own + "_URL=" + url, cmp.Or(r.Variable, own+"_URL") + "=" + url}, r.Exports...)
	for i, entry := range entries {
		entries[i] = strings.NewReplacer("{host}", r.Name, "{port}", fmt.Sprint(r.Port)).Replace(entry)
	}
	return entries
}
