package github

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/gate"
)

// In GraphQL every object leads to every other. So a query is either within the
// repository, or has stepped to its edge, where it may learn names and go no further.
type place int

const (
	atRoot place = iota
	within
	atEdge
)

// ownFields lead from the repository's content to more of it. Any other field with children leads to the edge.
var ownFields = strings.Fields(`nodes edges node pageInfo pullRequest pullRequests issue issues issueOrPullRequest comments commentEdge
	reviews latestReviews reviewThreads reviewRequests reactionGroups commits commit authors mergeCommit potentialMergeCommit files
	statusCheckRollup contexts status checkSuite checkSuites checkRuns workflowRun workflow checkRunCountsByState statusContextCountsByState
	label labels milestone milestones defaultBranchRef baseRef ref refs target object entries history branchProtectionRule
	autoMergeRequest mergeQueueEntry release releases latestRelease releaseAssets tag tagCommit licenseInfo primaryLanguage languages
	repositoryTopics issueTemplates pullRequestTemplates contactLinks fundingLinks codeOfConduct subIssuesSummary`)

// edgeFields are all that can be asked of people, teams, projects and other repositories.
var edgeFields = strings.Fields(`__typename id databaseId login name slug displayName url number title state description color totalCount nodes pageInfo
	hasNextPage endCursor owner organization repository parent nameWithOwner isPrivate sshUrl viewerPermission defaultBranchRef
	hasIssuesEnabled hasWikiEnabled mergeCommitAllowed rebaseMergeAllowed squashMergeAllowed project column fieldValueByName optionId aheadBy behindBy`)

// maxLookups bounds the requests of its own that one query makes hutch send.
const maxLookups = 5

// review is the judging of one query.
type review struct {
	*Access
	document
	variables map[string]any
	// kindOf returns the type of an object of the repository, or "" for any other id.
	kindOf  func(id string) (string, error)
	lookups int
	// visited holds each fragment with each place that it has been judged in.
	visited map[string]bool
}

// judgeGraphQL returns the body to send: spelt afresh, so that GitHub reads just what was judged.
func (a *Access) judgeGraphQL(call *gate.Call, body []byte) ([]byte, error) {
	var request struct {
		Query     string         `json:"query"`
		Variables map[string]any `json:"variables,omitempty"`
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	if decoder.UseNumber(); decoder.Decode(&request) != nil {
		return nil, errSyntax
	}
	if err := a.review(request.Query, request.Variables, func(id string) (string, error) { return a.kindOf(call, id) }); err != nil {
		return nil, err
	}
	return json.Marshal(request)
}

func (a *Access) review(query string, variables map[string]any, kindOf func(string) (string, error)) error {
	d, defaults, err := parse(query)
	if err != nil {
		return err
	}
	maps.Copy(defaults, variables)
	return (&review{Access: a, document: d, variables: defaults, kindOf: kindOf, visited: map[string]bool{}}).all(d.selections, atRoot)
}

func (a *Access) kindOf(call *gate.Call, id string) (string, error) {
	const query = `query($id:ID!){node(id:$id){__typename ...on Repository{nameWithOwner} ...on RepositoryNode{repository{nameWithOwner}}}}`
	_, path := a.prefixes()
	body, _ := json.Marshal(map[string]any{"query": query, "variables": map[string]string{"id": id}})
	body, err := a.ask(call, http.MethodPost, path, body)
	var reply struct {
		Data struct {
			Node struct {
				Kind          string `json:"__typename"`
				NameWithOwner string
				Repository    struct{ NameWithOwner string }
			}
		}
	}
	if err == nil {
		err = json.Unmarshal(body, &reply)
	}
	node := reply.Data.Node
	if owner, name, _ := strings.Cut(node.NameWithOwner+node.Repository.NameWithOwner, "/"); err != nil || !a.is(owner, name) {
		return "", err
	}
	return node.Kind, nil
}

func (r *review) all(selections []selection, at place) error {
	for _, s := range selections {
		children, next, err := s.children, at, error(nil)
		switch key := fmt.Sprint(s.spread, " ", at); {
		case s.spread != "" && !r.visited[key]:
			children, r.visited[key] = r.fragments[s.spread], true
		case s.field != "" && at == atRoot && strings.HasPrefix(s.field, "__"):
			continue // the schema is public
		case s.field != "":
			next, err = r.step(s, at)
		}
		if err == nil {
			err = r.all(children, next)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// step judges a field, and returns where its children are.
func (r *review) step(s selection, at place) (place, error) {
	switch {
	case at == atRoot && r.mutation:
		return within, r.change(s)
	case at == atRoot:
		return r.enter(s)
	case s.field == "tempCloneToken", s.arguments["repositoryId"] != nil, r.namesAFork(r.text(s, "headRef")):
	case at == within && slices.Contains(ownFields, s.field):
		return within, nil
	case at == within:
		return atEdge, nil
	case slices.Contains(edgeFields, s.field) && (s.field == "fieldValueByName" || len(s.arguments) == 0):
		return atEdge, nil
	}
	return at, fmt.Errorf("%w, and %.80s leads beyond it", r.errElsewhere(), s.field)
}

// text returns the string that a path of arguments and their fields leads to, or "".
func (r *review) text(s selection, path ...string) string {
	value := any(s.arguments)
	for _, name := range path {
		fields, _ := value.(map[string]any)
		if value = fields[name]; value != nil {
			if name, isVariable := value.(variable); isVariable {
				value = r.variables[string(name)]
			}
		}
	}
	if enum, isEnum := value.(json.Number); isEnum {
		return string(enum)
	}
	text, _ := value.(string)
	return text
}

func (r *review) enter(s selection) (place, error) {
	switch s.field {
	case "viewer":
		return atEdge, nil
	case "rateLimit":
		return within, nil
	case "repository":
		if r.is(r.text(s, "owner"), r.text(s, "name")) {
			return within, nil
		}
	case "search":
		if strings.HasPrefix(r.text(s, "type"), "ISSUE") && r.confines(r.text(s, "query")) {
			return within, nil
		}
	case "node":
		return within, r.require(r.text(s, "id"), "Repository", "PullRequest", "Issue")
	}
	return atRoot, r.errElsewhere()
}

func (r *review) change(s selection) error {
	switch {
	case s.field != "createPullRequest" && s.field != "addComment":
		return errNoChange
	case !r.PullRequests:
		return errNeedsPR
	case s.field == "addComment":
		return r.require(r.text(s, "input", "subjectId"), "PullRequest")
	}
	if r.namesAFork(r.text(s, "input", "headRefName")) {
		return r.errElsewhere()
	}
	if head := r.text(s, "input", "headRepositoryId"); head != "" {
		if err := r.require(head, "Repository"); err != nil {
			return err
		}
	}
	return r.require(r.text(s, "input", "repositoryId"), "Repository")
}

func (r *review) require(id string, kinds ...string) error {
	if r.lookups++; r.lookups > maxLookups {
		return fmt.Errorf("a query may name at most %d objects by id", maxLookups)
	}
	switch kind, err := r.kindOf(id); {
	case err != nil:
		return fmt.Errorf("ask GitHub what the request is about: %w", err)
	case kind == "":
		return r.errElsewhere()
	case !slices.Contains(kinds, kind):
		return errNoChange
	}
	return nil
}

// confines reports whether a search names the repository, where nothing negates it or adds another.
func (a *Access) confines(search string) bool {
	var outermost []rune
	depth, quoted := 0, false
	for _, c := range search {
		switch {
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '(':
			depth++
		case c == ')' && depth == 0, c == '\\', c == '\'':
			return false
		case c == ')':
			depth--
		case depth == 0:
			outermost = append(outermost, c)
			continue
		}
		outermost = append(outermost, '_')
	}
	lower, words := strings.ToLower(search), strings.Split(strings.ToLower(string(outermost)), " ")
	return depth == 0 && !quoted && strings.Count(lower, "repo:") == 1 && slices.Contains(words, strings.ToLower("repo:"+a.Owner+"/"+a.Name)) &&
		!slices.ContainsFunc([]string{"org:", "user:", "owner:", "enterprise:"}, func(scope string) bool { return strings.Contains(lower, scope) }) &&
		!slices.ContainsFunc(strings.FieldsFunc(strings.ToLower(string(outermost)), func(c rune) bool { return c < 'a' || c > 'z' }), func(word string) bool { return word == "or" || word == "not" })
}
