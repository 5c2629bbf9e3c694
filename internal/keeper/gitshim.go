package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
)

// gitShim is put before git on PATH where a private git directory cannot be mounted over the user's.
// It finds the working tree as git would, and names the private directory if the tree is one of the project's.
const gitShim = `#!/bin/sh
run() {
	dir=$PWD next=
	for word; do
		case $next$word in
		-C) next=C: ;;
		-c) next=c: ;;
		C:*) dir=$(cd "$dir" && cd "${word:-.}" 2>/dev/null && pwd) next= ;;
		c:*) next= ;;
		--git-dir* | init | clone) return ;;
		-*) ;;
		*) break ;;
		esac
	done
	dir=$(cd "$dir" 2>/dev/null && pwd -P)
	while [ -n "$dir" ] && [ ! -e "$dir/.git" ]; do dir=${dir%%/*}; done
	case $dir in
%s	*) return ;;
	esac
	export GIT_DIR GIT_WORK_TREE="$dir"
}
[ -n "$GIT_DIR" ] || run "$@"
exec %s "$@"
`

// needsGitShim reports whether commands see the user's own .git.
func (p *plan) needsGitShim() bool {
	return p.traits != nil && p.mode != policy.Copy && p.work != nil && slices.ContainsFunc(p.work.Pairs, (*gitpair.Pair).IsRepository)
}

// planGitShim also hides the repository's settings, which may hold a credential.
func (p *plan) planGitShim() {
	if !p.needsGitShim() {
		return
	}
	p.env["PATH"] = p.guestDir() + string(filepath.ListSeparator) + p.env["PATH"]
	for _, pair := range p.work.Pairs {
		for _, dir := range slices.Compact(hostpath.Strings([]hostpath.Name{pair.GitDir, pair.CommonDir})) {
			for _, name := range []string{"config", "config.worktree", "FETCH_HEAD", "logs"} {
				if _, err := os.Lstat(filepath.Join(dir, name)); dir != "" && err == nil {
					p.view.cover(cover{kind: backend.Hide, path: filepath.Join(dir, name), why: "may hold credentials"})
				}
			}
		}
	}
}

func (p *plan) gitShimFile() link.File {
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	var cases string
	for _, pair := range p.work.Pairs {
		if pair.IsRepository() {
			cases += fmt.Sprintf("\t%s) GIT_DIR=%s ;;\n", quote(string(pair.Top)), quote(pair.PrivateDir()))
		}
	}
	program := p.paths.Program(filepath.SplitList(os.Getenv("PATH")), "git")
	return link.File{Name: "git", Executable: true, Head: fmt.Appendf(nil, gitShim, cases, quote(program))}
}
