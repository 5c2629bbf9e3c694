// Package preview is a reverse proxy to the ports of sandboxes, each on an origin of its own.
//
// No credential of the server's reaches a sandbox, and a preview's cookie counts only for its own pages.
// It cannot stop a page's script from setting a cookie for a parent domain. e2e/preview_test.go checks the promises.
package preview

import (
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/server/hub"
)

// maxBody bounds a request's.
const maxBody = 1 << 30

type previews struct {
	*hub.Hub

	// crowd is shared by all desks, as the API's room is.
	crowd *crowd
}

// Mount gives each desk its route.
func Mount(front *hub.Hub) {
	front.LocateByHost(func(r *http.Request) (string, bool) {
		_, id, is := (&previews{Hub: front}).address(r)
		return hub.MemberIn(id), is
	})
	all := &crowd{open: map[place]int{}}
	front.AtEachDesk(func(desk *hub.Hub) error {
		mount(desk, all)
		return nil
	})
}

func mount(h *hub.Hub, all *crowd) {
	p := &previews{Hub: h, crowd: all}
	h.Handle(hub.Route{
		Pattern: "preview", MaxBody: maxBody, Handler: p.serve, Refuse: p.refuse,
		Match: func(r *http.Request) bool {
			_, _, is := p.address(r)
			return is
		},
		Authenticate: func(r *http.Request) (hub.Caller, bool) {
			v := p.admit(r)
			return hub.Caller{Name: v.caller}, v.caller != ""
		},
	})
}

var (
	label = regexp.MustCompile(`^([1-9][0-9]{0,4})-([a-z0-9-]{1,57})$`)
	// plainName leaves room for any port in a DNS label's 63 bytes.
	plainName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,55}[a-z0-9])?$`)
)

// hashedPrefix begins the ID of a name that is not plain. A name that begins so is hashed too, or it could pose as another.
const hashedPrefix = "x--"

func idOf(h *hub.Hub, name string) string {
	if plainName.MatchString(name) && !strings.HasPrefix(name, hashedPrefix) && strings.HasSuffix(name, h.Suffix()) {
		return name
	}
	return hashedPrefix + h.Host.Store.Folder(name).Key() + h.Suffix()
}

func hostname(host string) string { return strings.ToLower((&url.URL{Host: host}).Hostname()) }

// address reads PORT-ID from the Host. The port after the domain is ignored, since a tunnel may have changed it.
func (p *previews) address(r *http.Request) (port uint16, id string, is bool) {
	host := hostname(r.Host)
	first, beneath := strings.CutSuffix(host, "."+hostname(p.PreviewDomain))
	if !beneath || host == hostname(p.URL.Host) {
		return 0, "", false
	}
	parts := label.FindStringSubmatch(first)
	if parts == nil {
		return 0, "", false
	}
	number, err := strconv.ParseUint(parts[1], 10, 16)
	return uint16(number), parts[2], err == nil
}

// A target is one port of one sandbox. Its name is "" if there is no such sandbox.
type target struct {
	name string
	// born tells it from a later sandbox of the same name.
	born int64
	port uint16
}

func (p *previews) targetOf(r *http.Request) target {
	port, id, _ := p.address(r)
	folder := p.Host.Store.Folder(id)
	if key, hashed := strings.CutPrefix(id, hashedPrefix); hashed {
		folder = p.Host.Store.FolderByKey(strings.TrimSuffix(key, p.Suffix()))
	}
	spec, err := folder.Spec()
	if err != nil || idOf(p.Hub, spec.Name) != id {
		return target{}
	}
	return target{spec.Name, spec.Created.UnixNano(), port}
}
