package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/server/team"
)

const (
	// MaxBody bounds a request's, unless its Route has another.
	MaxBody = 1 << 20
	// maxInFlight bounds the requests and streams that are being served.
	maxInFlight = 2048
	// maxFailures bounds the bad credentials from an address in a second, after which they get 429. A good one is never held up.
	maxFailures = 20
)

// How long a request's body may be silent, and how long a caller who has stopped reading may hold a response up.
var bodyPatience, stuckReader = 30 * time.Second, time.Minute

// Route is one pattern of http.ServeMux, with all that guards it.
type Route struct {
	Pattern string
	// Authenticate must be set. It may not write a response.
	Authenticate func(*http.Request) (Caller, bool)
	Handler      http.HandlerFunc
	// Refuse words an error. The default is WriteProblem.
	Refuse func(w http.ResponseWriter, r *http.Request, status int, err error)
	// MaxBody is 0 for the default.
	MaxBody int64
	// Patience is how long its body may be silent, or 0 for the default.
	Patience time.Duration
	// Scope is what a member's credential needs. With none, no member may use it, unless it is a desk's own: that needs Run.
	Scope team.Scope
	// AtDesk has a route of the front served where the caller's desk is, which In then returns.
	AtDesk bool
	// Match, if set, takes the place of Pattern and of the check of Host, and is asked before any pattern. Pattern then only names the route.
	Match func(*http.Request) bool
}

type router struct {
	mux    http.ServeMux
	routes []Route
}

// guard is what all routers share.
type guard struct {
	// hosts are the names that the server answers to.
	hosts    []string
	inFlight atomic.Int64
	requests *prometheus.HistogramVec

	failing  sync.Mutex
	second   int64
	failures map[string]int
}

func (r *guard) init(registry *prometheus.Registry) {
	r.failures = map[string]int{}
	r.requests = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "hutchd_request_seconds", Help: "How long requests took.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
	}, []string{"route", "status"})
	registry.MustRegister(r.requests, prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "hutchd_requests_in_flight", Help: "Requests and streams that are being served."},
		func() float64 { return float64(r.inFlight.Load()) }))
}

// AnswerTo adds a name that requests may have as their Host. Addresses and localhost always may.
func (h *Hub) AnswerTo(host string) { h.hosts = append(h.hosts, strings.ToLower(host)) }

// Handle must come before the server starts, or as a desk opens.
func (h *Hub) Handle(route Route) {
	if route.Authenticate == nil {
		panic("the route " + route.Pattern + " has no way to authenticate")
	}
	if route.Refuse == nil {
		route.Refuse = WriteProblem
	}
	if h != h.Front {
		route.Scope = team.Run
	}
	if h.routes = append(h.routes, route); route.Match == nil {
		h.mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) { h.serve(route, w.(*response), r) })
	}
}

// Routes lists them all.
func (h *Hub) Routes() []Route { return h.routes }

// ServeHTTP implements http.Handler.
func (h *Hub) ServeHTTP(inner http.ResponseWriter, r *http.Request) {
	w, began := &response{ResponseWriter: inner, route: "none", forwarded: r.Header.Get(forwardedHeader) != ""}, time.Now()
	r.Header.Del(forwardedHeader)
	defer func() {
		status := cmp.Or(w.status, http.StatusOK)
		h.requests.WithLabelValues(w.route, strconv.Itoa(status)).Observe(time.Since(began).Seconds())
		// Neither the query nor a header, which may hold a credential.
		level := map[bool]slog.Level{false: slog.LevelInfo, true: slog.LevelDebug}[(r.Header.Get(SessionHeader) != "" || r.URL.Path == "/livez") && r.Method == http.MethodGet && status < 400]
		h.Log.Log(r.Context(), level, "request", "method", r.Method, "path", fmt.Sprintf("%.300s", r.URL.Path), "status", status,
			"ms", time.Since(began).Milliseconds(), "caller", w.caller.Name, "member", w.caller.Member, "from", r.RemoteAddr)
	}()
	if locate := h.desks.byHost; locate != nil {
		if member, found := locate(r); found {
			h.passToDesk(member, w, r)
			return
		}
	}
	w.patience = stuckReader
	defer w.setDeadline() // for what net/http has yet to flush
	if r.ContentLength != 0 {
		// net/http itself waits for a body that no handler reads.
		_ = http.NewResponseController(w).SetReadDeadline(began.Add(bodyPatience))
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'; sandbox")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("Cache-Control", "no-store")
	if !h.answersTo(r.Host) {
		WriteProblem(w, r, http.StatusMisdirectedRequest, hint.Wrap(fmt.Errorf("this server is not %.100q", r.Host), "start hutchd with --url, if that is its name"))
	} else if _, pattern := h.mux.Handler(r); pattern == "" {
		h.passToDesk(h.memberOf(r), w, r)
	} else {
		h.mux.ServeHTTP(w, r)
	}
}

// memberOf says whose desk a request is for, and trusts nothing by that: the desk authenticates it.
func (h *Hub) memberOf(r *http.Request) string {
	if locate := h.desks.byToken; locate != nil {
		if member, found := locate(r); found {
			return member
		}
	}
	if caller, known := h.ByKeyOrSession(r); known {
		return caller.Member
	}
	return ""
}

// passToDesk has the operator's answer for a member who is not there, which knows no credential of theirs.
func (h *Hub) passToDesk(member string, w *response, r *http.Request) {
	route := func(d *Hub, r *http.Request) { d.route(w, r) }
	err := h.atDesk(member, w, r, route)
	if errors.Is(err, errNoDesk) {
		err = h.atDesk("", w, r, route)
	}
	if err != nil {
		WriteProblem(w, r, StatusOf(err), err)
	}
}

// route serves a request with a desk's own routes.
func (h *Hub) route(w *response, r *http.Request) {
	for _, route := range h.routes {
		if route.Match != nil && route.Match(r) {
			h.serve(route, w, r)
			return
		}
	}
	if _, pattern := h.mux.Handler(r); pattern != "" {
		h.mux.ServeHTTP(w, r)
		return
	}
	h.serve(Route{Pattern: "none", Authenticate: h.ByKeyOrSession, Scope: team.Read, Refuse: WriteProblem, Handler: func(w http.ResponseWriter, r *http.Request) {
		WriteProblem(w, r, http.StatusNotFound, hint.Wrap(fmt.Errorf("there is no route %s %.200q", r.Method, r.URL.Path), "GET /v1/openapi.json lists them"))
	}}, w, r)
}

// answersTo keeps out a site that has made its own name lead here.
func (h *Hub) answersTo(host string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	return name == "localhost" || net.ParseIP(name) != nil || slices.Contains(h.hosts, name)
}

func (h *Hub) serve(route Route, w *response, r *http.Request) {
	w.route = route.Pattern
	control, limit := http.NewResponseController(w), cmp.Or(route.MaxBody, MaxBody)
	refuse := func(status int, err error) {
		if r.ContentLength != 0 {
			w.Header().Set("Connection", "close") // or it would wait for the body
			_ = control.SetReadDeadline(time.Now().Add(time.Second))
		}
		if status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "1")
		}
		route.Refuse(w, r, status, err)
	}
	caller, status, err := h.admit(route, r)
	if w.caller = caller; err != nil {
		refuse(status, err)
		return
	}
	defer h.inFlight.Add(-1)
	if h.inFlight.Add(1) > maxInFlight {
		refuse(http.StatusTooManyRequests, fmt.Errorf("over %d requests are being served", maxInFlight))
		return
	}
	if r.ContentLength > limit {
		refuse(http.StatusRequestEntityTooLarge, fmt.Errorf("the body is over %s", policy.FormatSize(limit)))
		return
	}
	if r.ContentLength != 0 && route.Match == nil {
		r.Body = patientBody{http.MaxBytesReader(w, r.Body, limit), control, cmp.Or(route.Patience, bodyPatience)}
	}
	ctx, stop := h.whileGood(context.WithValue(r.Context(), responseKey{}, w), caller)
	defer stop()
	handle := func(d *Hub, r *http.Request) {
		if d != h.Front && d.replica != nil && r.Method != http.MethodGet && route.Match == nil {
			w.settle = func() error { return d.mirrorAfter(r) }
		}
		route.Handler(w, r)
	}
	if r = r.WithContext(ctx); !route.AtDesk {
		handle(h, r)
	} else if err := h.atDesk(caller.Member, w, r, handle); err != nil {
		refuse(StatusOf(err), err)
	}
}

// patientBody ends a request whose body has stalled, however long a steady one takes.
type patientBody struct {
	io.ReadCloser
	control  *http.ResponseController
	patience time.Duration
}

func (b patientBody) Read(into []byte) (int, error) {
	_ = b.control.SetReadDeadline(time.Now().Add(b.patience))
	n, err := b.ReadCloser.Read(into)
	if errors.Is(err, io.EOF) {
		_ = b.control.SetReadDeadline(time.Time{})
	}
	return n, err
}
