package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hint"
)

// Explain words what the engine has printed as it failed, with the next step where one is known.
func (a Address) Explain(complaint string) error {
	return a.explain(complaint, "check that `"+a.Name+" run` works for you")
}

func (a Address) explain(complaint, otherwise string) error {
	lower := strings.ToLower(complaint)
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(lower, part) })
	}
	err := fmt.Errorf("%s: %.600s", a.Name, gist(complaint))
	connecting := has("connect to the docker", "connect to podman", "dial unix", "error during connect")
	switch {
	case connecting && has("permission denied"):
		return hint.Wrap(fmt.Errorf("permission denied on the socket of %s", a.Name),
			"run `sudo usermod -aG docker $USER` and log in again, which makes you as good as root; or install Podman, which needs no socket")
	case connecting:
		p := a.product(complaint, a.endpoint(context.Background()))
		return hint.Wrap(fmt.Errorf("%s %w", p.name, ErrDown), p.start)
	case has("no space left"):
		return hint.Wrap(err, a.spaceHint())
	case has("proxyconnect", "i/o timeout", "no such host", "network is unreachable", "tls handshake timeout", "client.timeout", "name resolution", "server misbehaving"):
		return hint.Wrap(err, a.proxyHint())
	case has("unknown runtime", "invalid runtime", "oci runtime \""):
		return hint.Wrap(err, "`"+a.Name+" info` lists the runtimes that it knows")
	}
	return hint.Wrap(err, otherwise)
}

// gist returns the line that says what failed.
func gist(complaint string) string {
	lines := slices.DeleteFunc(strings.Split(complaint, "\n"), func(line string) bool {
		return strings.TrimSpace(line) == "" || strings.Contains(line, " --help'") || strings.HasPrefix(line, "time=")
	})
	if len(lines) == 0 {
		return "it ended without a word"
	}
	line := lines[len(lines)-1]
	for _, prefix := range []string{"docker: ", "Error: ", "Error response from daemon: "} {
		line = strings.TrimPrefix(line, prefix)
	}
	return strings.TrimSuffix(line, ".")
}

// IsAbsence reports whether an error says only that a container or an image does not exist.
func IsAbsence(err error) bool {
	return err != nil && slices.ContainsFunc([]string{"no such container", "no such image", "no such object", "image not known", "no container with"},
		func(part string) bool { return strings.Contains(strings.ToLower(err.Error()), part) })
}
