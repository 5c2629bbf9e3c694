package preview

import (
	"errors"
	"html/template"
	"net/http"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/hub"
)

// A page is one of our own, in the place of the sandbox's.
type page struct {
	Title string
	Hints []string
	// Next is where it leads on to.
	Next string
}

// A hint has its commands between backquotes.
var pageTemplate = template.Must(template.New("").Funcs(template.FuncMap{
	"pieces": func(text string) []string { return strings.Split(text, "`") },
	"odd":    func(i int) bool { return i%2 == 1 },
}).Parse(`<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<title>hutch preview</title>
<style>
body { font: 1rem/1.6 system-ui, sans-serif; max-width: 40rem; margin: 15vh auto; padding: 0 1.5rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem }
h1::first-letter, p::first-letter { text-transform: uppercase }
code { display: inline-block; background: #8882; padding: 0 .3em; border-radius: .25em }
</style>
<h1>{{.Title}}</h1>
{{range .Hints}}<p>{{range $i, $piece := pieces .}}{{if odd $i}}<code>{{$piece}}</code>{{else}}{{$piece}}{{end}}{{end}}.</p>
{{end}}{{with .Next}}<p><a href="{{.}}">Continue to {{.}}</a></p>{{end}}
`))

func (content page) write(w http.ResponseWriter, status int) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_ = pageTemplate.Execute(w, content)
}

func setOwnHeaders(header http.Header) {
	header.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
}

// withoutLink is absolute, or a path like //example.com would lead away.
func (p *previews) withoutLink(r *http.Request) string {
	next := *r.URL
	next.Scheme, next.Host, next.User, next.Opaque = p.URL.Scheme, r.Host, nil, ""
	_, next.RawQuery = cutLink(next.RawQuery)
	return next.String()
}

// enter trades a link for a cookie, so that the page's scripts do not find it in their address.
func (p *previews) enter(w http.ResponseWriter, r *http.Request, cookie *http.Cookie) {
	setOwnHeaders(w.Header())
	http.SetCookie(w, cookie)
	next := p.withoutLink(r)
	if isFromItself(r) {
		http.Redirect(w, r, next, http.StatusSeeOther)
		return
	}
	// After a redirect it would still be the other site's request.
	w.Header().Set("Refresh", "0; url="+next)
	page{Title: "opening the preview", Next: next}.write(w, http.StatusOK)
}

// refuse answers a browser with a page, and a program with a problem.
func (p *previews) refuse(w http.ResponseWriter, r *http.Request, status int, err error) {
	setOwnHeaders(w.Header())
	var next string
	if status == http.StatusUnauthorized {
		err = hint.Wrap(errors.New("this preview needs a credential"), "open a preview link, or ask for a new one: a link expires, and ends with its sandbox",
			"a program can send an API key as `X-API-Key`")
		if r.Method == http.MethodGet && !isFromItself(r) && p.hasCookie(r, p.targetOf(r)) {
			err, next = hint.Wrap(errors.New("another site has sent you to this preview"), "go on only if you meant to"), p.withoutLink(r)
		}
	}
	if !strings.Contains(r.Header.Get("Accept"), "text/html") {
		hub.WriteProblem(w, r, status, err)
		return
	}
	page{Title: err.Error(), Hints: hint.Of(err), Next: next}.write(w, status)
}
