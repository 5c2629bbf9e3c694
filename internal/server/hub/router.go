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
	// Match, if set, takes the place of Pattern and of the check of Host, and is asked before any pattern. Pattern then only names the route.
	Match func(*http.Request) bool
}

type router struct {
	mux    *http.ServeMux
	routes []Route
	// hosts are the names that the server answers to.
	hosts    []string
	inFlight atomic.Int64
	requests *prometheus.HistogramVec

	failing  sync.Mutex
	second   int64
	failures map[string]int
}

func (r *router) init(h *Hub) {
	r.mux, r.failures = http.NewServeMux(), map[string]int{}
	r.requests = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "hutchd_request_seconds", Help: "How long requests took.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
	}, []string{"route", "status"})
	h.Registry.MustRegister(r.requests, prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "hutchd_requests_in_flight", Help: "Requests and streams that are being served."},
		func() float64 { return float64(r.inFlight.Load()) }))
}

// AnswerTo adds a name that requests may have as their Host. Addresses and localhost always may.
func (h *Hub) AnswerTo(host string) { h.hosts = append(h.hosts, strings.ToLower(host)) }

// Handle must come before the server starts.
func (h *Hub) Handle(route Route) {
	if route.Authenticate == nil {
		panic("the route " + route.Pattern + " has no way to authenticate")
	}
	if route.Refuse == nil {
		route.Refuse = WriteProblem
	}
	if h.routes = append(h.routes, route); route.Match == nil {
		h.mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) { h.serve(route, w.(*response), r) })
	}
}

// Routes lists them all.
func (h *Hub) Routes() []Route { return h.routes }

// ServeHTTP implements http.Handler.
func (h *Hub) ServeHTTP(inner http.ResponseWriter, r *http.Request) {
	w, began := &response{ResponseWriter: inner, route: "none"}, time.Now()
	defer func() {
		status := cmp.Or(w.status, http.StatusOK)
		h.requests.WithLabelValues(w.route, strconv.Itoa(status)).Observe(time.Since(began).Seconds())
		// Neither the query nor a header, which may hold a credential.
		level := map[bool]slog.Level{false: slog.LevelInfo, true: slog.LevelDebug}[w.caller.Operator && r.Method == http.MethodGet && status < 400]
		h.Log.Log(r.Context(), level, "request", "method", r.Method, "path", fmt.Sprintf("%.300s", r.URL.Path), "status", status,
			"ms", time.Since(began).Milliseconds(), "caller", w.caller.Name, "from", r.RemoteAddr)
	}()
	for _, route := range h.routes {
		if route.Match != nil && route.Match(r) {
			h.serve(route, w, r)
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
		h.serve(Route{Pattern: "none", Authenticate: h.ByKeyOrSession, Refuse: WriteProblem, Handler: func(w http.ResponseWriter, r *http.Request) {
			WriteProblem(w, r, http.StatusNotFound, hint.Wrap(fmt.Errorf("there is no route %s %.200q", r.Method, r.URL.Path), "GET /v1/openapi.json lists them"))
		}}, w, r)
	} else {
		h.mux.ServeHTTP(w, r)
	}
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
	caller, known := route.Authenticate(r)
	if !known && h.floods(r) {
		refuse(http.StatusTooManyRequests, errors.New("too many requests without a good credential"))
		return
	} else if !known {
		refuse(http.StatusUnauthorized, hint.Wrap(errors.New("the credential is missing or wrong"), "send an API key as a bearer token; `hutchd key` makes one"))
		return
	}
	defer h.inFlight.Add(-1)
	if w.caller = caller; h.inFlight.Add(1) > maxInFlight {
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
	route.Handler(w, r.WithContext(context.WithValue(r.Context(), responseKey{}, w)))
}

func (h *Hub) floods(r *http.Request) bool {
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	h.failing.Lock()
	defer h.failing.Unlock()
	if now := time.Now().Unix(); now != h.second {
		h.second = now
		clear(h.failures)
	}
	h.failures[address]++
	return h.failures[address] > maxFailures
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
