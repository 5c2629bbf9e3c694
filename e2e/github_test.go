//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// answerAsGitHub gives one answer with every field that gh needs, since gh ignores the rest.
func answerAsGitHub(path, body string) string {
	const pull = `"id": "PR_app", "number": 7, "title": "Fix it", "state": "OPEN", "url": "https://github.com/acme/app/pull/7", "headRefName": "agent/fix", "baseRefName": "main"`
	switch has := func(text string) bool { return strings.Contains(body, text) }; {
	case path != "/graphql":
		return `{"full_name": "acme/app", "temp_clone_token": "made-up-clone-token"}`
	case has("RepositoryNode") && has(`"R_app`):
		return `{"data": {"node": {"__typename": "Repository", "nameWithOwner": "acme/app"}}}`
	case has("RepositoryNode") && has("PR_app"):
		return `{"data": {"node": {"__typename": "PullRequest", "repository": {"nameWithOwner": "acme/app"}}}}`
	case has("RepositoryNode"):
		return `{"data": {"node": {"__typename": "PullRequest", "repository": {"nameWithOwner": "acme/other"}}}}`
	case has("createPullRequest"):
		return `{"data": {"createPullRequest": {"pullRequest": {` + pull + `}}}}`
	case has("addComment"):
		return `{"data": {"addComment": {"commentEdge": {"node": {"url": "https://github.com/acme/app/pull/7#c1"}}}}}`
	case has("__type("):
		return `{"data": {}}`
	case has("PullRequestForBranch"):
		return `{"data": {"repository": {"pullRequests": {"nodes": []}, "defaultBranchRef": {"name": "main"}}}}`
	case has("PullRequestProjectItems"), has("IssueProjectItems"):
		return `{"data": {"repository": {}}}`
	}
	return `{"data": {"search": {"nodes": [{` + pull + `}], "issueCount": 1}, "repository": {"id": "R_app", "name": "app", "owner": {"login": "acme"}, "viewerPermission": "WRITE", "hasIssuesEnabled": true,
		"defaultBranchRef": {"name": "main"}, "pullRequest": {` + pull + `}, "issue": {` + pull + `}, "issues": {"nodes": [{` + pull + `}]}, "pullRequests": {"totalCount": 1, "nodes": [{` + pull + `}]}}}}`
}

func TestGhIsHeldToItsRepository(t *testing.T) {
	const token = "gho_madeUp0123456789madeUp0123456789"
	u := newUser(t)
	u.needs("GitHub's gh", "gh")
	var mu sync.Mutex
	var heard strings.Builder
	api := testkit.ServeTLS(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Header.Get("Authorization") != "token "+token || strings.HasSuffix(r.URL.Path, "/pulls/8") {
			http.NotFound(w, r)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintln(&heard, r.Method, r.URL.Path, string(body))
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, answerAsGitHub(r.URL.Path, string(body)))
	})
	u.write("~/.config/gh/hosts.yml", "github.com:\n    users:\n        ada:\n            oauth_token: "+token+"\n    user: ada\n    oauth_token: "+token+"\n")
	u.write("~/.config/gh/config.yml", "version: 1\n")
	u.setenv("GH_ENTERPRISE_TOKEN=made-up-for-another-host")
	u.gitInit()
	u.outside("git remote add origin git@github.com:acme/app.git")
	const create, comment = "gh pr create --head agent/fix --base main --title Fix --body Why", "gh pr comment 7 --body Done"

	u.write("app.env", "GH_TOKEN="+token)
	lacks(t, u.outside("hutch create box -C . --github read --env-file app.env; hutch exec box env; hutch rm box; rm app.env"), token)

	s := u.start(append(api.Flags("api.github.com"), "--github", "read")...)
	for _, command := range []string{"gh pr view 7", "gh pr list", "gh pr list --search 'fix' --author ada", "gh issue list", "gh issue view 7", "gh pr view 7 --json title,statusCheckRollup,reviews,files,commits"} {
		contains(t, s.ask(command), "Fix it")
	}
	said := s.ask("gh api repos/acme/app; gh auth token; env")
	contains(t, said, "acme/app", "gho_hutch")
	lacks(t, said, token, "made-up-clone-token")
	for _, command := range []string{create, comment} {
		contains(t, s.ask(command), "gh may only read", "--github pr")
	}
	s.end()

	s = u.start(append(api.Flags("api.github.com"), "--github", "pr")...)
	contains(t, s.ask(create), "/pull/7")
	contains(t, s.ask(comment), "#c1")
	contains(t, s.ask("gh api repos/acme/app/issues/7/comments -f body=Hi"), "acme/app")
	mu.Lock()
	heard.Reset()
	mu.Unlock()
	for _, command := range []string{
		"gh pr view 7 -R acme/other", "gh pr close 7", "gh issue create --title T --body B", "gh api repos/acme/other", "gh api repos/acme/app/hooks",
		"gh api -X PUT repos/acme/app/pulls/7/merge", "gh api repos/acme/app/git/refs -f ref=refs/heads/main", "gh api repos/acme/app/issues/8/comments -f body=Hi",
		"gh api user/repos", "gh api repos/acme/app/compare/main...eve:app:x", "gh api repos/acme/app/pulls -F issue=3", "gh api repos/acme/app/../other", "gh api graphql -f query='{viewer{repositories(first:1){nodes{name}}}}'",
		`gh api graphql -f query='mutation{addComment(input:{subjectId:"PR_other",body:"x"}){clientMutationId}}'`,
	} {
		contains(t, s.ask(command), "hutch refused")
	}
	s.end()
	lacks(t, heard.String(), "mutation", "PUT", "/other", "/hooks", "/refs", "/comments", "repositories(")
}
