// Package web is the dashboard: its files, its sessions, and the settings that /v1 does not offer.
//
// The page builds no markup from text, and its policy has the browser refuse any attempt to. TestDashboard checks that.
package web

import (
	"embed"
	"encoding/json"
	"io/fs"
	"net/http"
	"path"
	"sync"

	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
)

//go:embed static pages
var files embed.FS

// strict is what every page's policy has. Images are data, so that nothing a sandbox wrote can name a URL.
const strict = "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// mediaTypes does not leave them to the machine's own table.
var mediaTypes = map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript"}

type web struct {
	*hub.Hub
	providers []Link
	// editing makes changes to config.toml take turns.
	editing sync.Mutex
}

// Mount adds its routes. A browser that is not signed in is offered the providers.
func Mount(h *hub.Hub, providers []Link) {
	d := &web{Hub: h, providers: providers}
	own := strict + "; script-src 'self'; style-src 'self'"
	h.Handle(hub.Route{Pattern: "GET /{$}", Authenticate: d.byCookie, Scope: team.Read, Refuse: d.refusePage, Handler: serve("pages/index.html", own)})
	names, _ := fs.Glob(files, "static/*")
	for _, name := range names {
		h.Handle(hub.Route{Pattern: "GET /" + name, Authenticate: d.byCookie, Scope: team.Read, Handler: serve(name, own)})
	}
	d.mountSessions()
	d.mountSettings()
}

func read(name string) string {
	data, err := files.ReadFile(name)
	if err != nil {
		panic(err)
	}
	return string(data)
}

func serve(name, policy string) http.HandlerFunc {
	content := read(name)
	return func(w http.ResponseWriter, _ *http.Request) {
		send(w, http.StatusOK, mediaTypes[path.Ext(name)], policy, content)
	}
}

func send(w http.ResponseWriter, status int, mediaType, policy, content string) {
	w.Header().Set("Content-Type", mediaType+"; charset=utf-8")
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("Cross-Origin-Opener-Policy", "same-origin")
	w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
	w.WriteHeader(status)
	_, _ = w.Write([]byte(content))
}

// answer makes a handler that replies with JSON, or with a problem.
func answer(do func(http.ResponseWriter, *http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		reply, err := do(w, r)
		if err != nil {
			hub.WriteProblem(w, r, hub.StatusOf(err), err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(reply)
	}
}
