package github

import (
	"strings"
	"testing"
)

const own = `repository(owner:"acme",name:"app")`

var queries = map[string]bool{
	`{` + own + `{pullRequest(number:1){title author{login} comments(last:1){nodes{body}}}} viewer{login} __type(name:"X"){fields{name}}}`: true,
	`query Q($owner:String!,$names:[String!]!){repository(owner:$owner,name:"APP"){...f}} fragment f on Repository{parent{name} ...f}`:     true,
	`{search(type:ISSUE,query:"( a OR b ) repo:acme/app is:pr"){nodes{...on PullRequest{body}}}}`:                                          true,
	`mutation($input:AddCommentInput!){addComment(input:$input){commentEdge{node{url}}}}`:                                                  true,
	`{node(id:"pull"){...on PullRequest{body}}}`:                                                                                           true,

	`{repository(owner:"acme",name:"other"){name}}`:                                                          false,
	`{repository:organization(login:"acme"){name}}`:                                                          false,
	`{` + own + `{name} x:repository(owner:"acme",name:"other"){name}}`:                                      false,
	`{repository(owner:"acme",name:"other",name:"app"){name}}`:                                               false,
	`query($other:String="evil"){repository(owner:$other,name:"app"){name}}`:                                 false,
	`{` + own + `{owner{repository(name:"other"){description}}}}`:                                            false,
	`{` + own + `{issues{nodes{author{...on User{pullRequests{nodes{body}}}}}}}}`:                            false,
	`{` + own + `{...f parent{...f}}} fragment f on Repository{issues{nodes{body}}}`:                         false,
	`{` + own + `{t:tempCloneToken}}`:                                                                        false,
	`{...{organization(login:"acme"){name}}}`:                                                                false,
	`query A{` + own + `{name}} query B{viewer{repositories{totalCount}}}`:                                   false,
	`{viewer{login} # }` + "\r" + `}`:                                                                        false,
	`{search(type:ISSUE,query:"secret"){issueCount}}`:                                                        false,
	`{search(type:ISSUE,query:"repo:acme/app OR secret"){issueCount}}`:                                       false,
	`{search(type:ISSUE,query:"\"a repo:acme/app b\""){issueCount}}`:                                         false,
	`{search(type:ISSUE,query:"-repo:acme/app"){issueCount}}`:                                                false,
	`{search(type:REPOSITORY,query:"repo:acme/app"){issueCount}}`:                                            false,
	`{node(id:"elsewhere"){id}}`:                                                                             false,
	`mutation{mergePullRequest(input:{pullRequestId:"pull"}){clientMutationId}}`:                             false,
	`mutation{addComment(input:{subjectId:"issue"}){clientMutationId}}`:                                      false,
	`mutation{createPullRequest(input:{repositoryId:"elsewhere"}){clientMutationId}}`:                        false,
	`{` + own + `{issueType(name:"Bug"){issues(repositoryId:"elsewhere"){nodes{body}}}}}`:                    false,
	`mutation{createPullRequest(input:{repositoryId:"own",headRepositoryId:"elsewhere"}){clientMutationId}}`: false,
	`mutation{createPullRequest(input:{repositoryId:"own",headRefName:"acme:fix"}){clientMutationId}}`:       true,
	`subscription{x}`:             false,
	strings.Repeat("{a", 100_000): false,
}

func judge(query string, pullRequests bool) error {
	variables := map[string]any{"owner": "acme", "input": map[string]any{"subjectId": "pull"}}
	return (&Access{Owner: "acme", Name: "app", PullRequests: pullRequests}).review(query, variables, func(id string) (string, error) {
		return map[string]string{"pull": "PullRequest", "issue": "Issue", "own": "Repository"}[id], nil
	})
}

func TestQueriesStayInTheRepository(t *testing.T) {
	for query, allowed := range queries {
		if err := judge(query, true); (err == nil) != allowed {
			t.Errorf("%.200s: got %v", query, err)
		}
	}
}

func FuzzQuery(f *testing.F) {
	for query := range queries {
		f.Add(query[:min(len(query), 500)])
	}
	f.Fuzz(func(t *testing.T, query string) {
		// Whatever surrounds it, a way to another repository stays shut unless it is only text, or a fragment.
		const escape = `x:repository(owner:"acme",name:"other"){name}`
		before, after, found := strings.Cut(query, "{")
		if d, _, err := parse(query); judge(query, false) == nil && d.mutation ||
			err == nil && found && !strings.ContainsAny(before, `"(`) && !strings.Contains(before, "fragment") && judge(before+"{"+escape+" "+after, true) == nil {
			t.Fatalf("%q gets past", query)
		}
	})
}
