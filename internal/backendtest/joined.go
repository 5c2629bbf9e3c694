package backendtest

import (
	"strings"

	contract "github.com/hutch/hutch/internal/backend"
)

// Project stands for each check's own project, as the HOST-PATH in a backend's name.
const Project = "/PROJECT"

func (s suite) backendFor(project string) string {
	return strings.Replace(s.backend, ":"+Project, ":"+project, 1)
}

// workspace is where commands start, inside.
func (f *fixture) workspace() string {
	if f.backendFor(f.project) != f.backend {
		return contract.AliasDir
	}
	return f.project
}
