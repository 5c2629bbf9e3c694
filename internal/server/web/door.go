package web

import (
	"crypto/sha256"
	"encoding/base64"
	"html/template"
	"net/http"
	"strings"
	"sync"
)

// Door is a page for a browser that is not signed in. All that it is given stays text.
type Door struct {
	Title string
	Lines []string
	// Code is for copying.
	Code     string
	Links    []Link
	Question *Question
	Note     string

	script string
}

// Link is a way on from a Door.
type Link struct{ Label, URL string }

// Question posts its Fields to Action, with an "answer" of "yes" or "no".
type Question struct {
	Action, Yes string
	Fields      map[string]string
	// Onward is the origin, if any, that Action may redirect to.
	Onward string
}

var doorPage = sync.OnceValue(func() *template.Template { return template.Must(template.New("").Parse(read("pages/door.html"))) })

// Send puts the style and the script in the page, since it can fetch no file yet.
func (d Door) Send(w http.ResponseWriter, status int) {
	style, page := read("static/style.css")+read("pages/door.css"), strings.Builder{}
	_ = doorPage().Execute(&page, struct { // nothing in it can fail
		Door
		Style, Script template.HTML
	}{d, template.HTML("<style>" + style + "</style>"), template.HTML("<script>" + d.script + "</script>")})
	policy := strict + "; style-src " + digest(style) + "; script-src " + digest(d.script)
	if d.Question != nil {
		policy = strings.Replace(policy, "form-action 'none'", strings.TrimSpace("form-action 'self' "+d.Question.Onward), 1)
	}
	send(w, status, "text/html", policy, page.String())
}

func digest(inline string) string {
	// A browser hashes what it has parsed, and a checkout may have either kind of line end.
	sum := sha256.Sum256([]byte(strings.ReplaceAll(inline, "\r\n", "\n")))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// door offers the ways to sign in.
func (d *web) door() Door {
	if len(d.providers) > 0 {
		return Door{Title: "Sign in to hutch", Links: d.providers, Note: "If you run this server, “hutchd link” signs you in."}
	}
	return Door{
		Title: "Sign in to hutch", Lines: []string{"Run this where hutchd runs, and open the link that it prints."}, Code: "hutchd link",
		Note: "A link works once, within a day. If hutchd has another address than its usual one, add --url.",
	}
}

func (d *web) refusePage(w http.ResponseWriter, _ *http.Request, status int, err error) {
	door := d.door()
	if status != http.StatusUnauthorized {
		door.Lines = append([]string{"That did not work: " + err.Error() + "."}, door.Lines...)
	}
	door.Send(w, status)
}
