// Package server joins the parts of hutchd, and listens.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/kubernetes"
	"github.com/hutch/hutch/internal/server/api"
	"github.com/hutch/hutch/internal/server/e2b"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/models"
	"github.com/hutch/hutch/internal/server/offboard"
	"github.com/hutch/hutch/internal/server/preview"
	"github.com/hutch/hutch/internal/server/signin"
	"github.com/hutch/hutch/internal/server/web"
)

// Listening says where and how.
type Listening struct {
	Address string
	// URL is how callers reach it, if not at Address. PreviewDomain has previews as its subdomains.
	URL, PreviewDomain string
	CertFile, KeyFile  string
	// Insecure allows a public Address without TLS.
	Insecure bool
	// ReplicaURL is how other replicas reach it. With PostgreSQL it defaults to Address.
	ReplicaURL string
	// TeamFile lists the providers that people sign in with.
	TeamFile string
}

const (
	maxConnections = 4096
	// shutdownGrace is how long requests that have begun may go on.
	shutdownGrace = 10 * time.Second
)

// Server is one that listens.
type Server struct {
	*hub.Hub
	listener net.Listener
	// peers is how it checks another replica's certificate.
	peers *tls.Config
}

// Listen adds every route to h.
func Listen(h *hub.Hub, l Listening) (*Server, error) {
	providers, err := signin.Load(l.TeamFile)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", l.Address)
	if err != nil {
		return nil, hint.Wrap(err, "if another hutchd has that address, use it; or choose another with --listen HOST:PORT")
	}
	s := &Server{Hub: h, listener: netutil.LimitListener(listener, maxConnections), peers: &tls.Config{MinVersion: tls.VersionTLS12}}
	if err = cmp.Or(s.secure(l), s.name(l)); err == nil {
		err = cmp.Or(e2b.Mount(h), signin.Mount(h, providers), s.replicate(l))
	}
	if err != nil {
		listener.Close()
		return nil, err
	}
	s.mountHealth()
	models.Mount(h)
	preview.Mount(h)
	api.Mount(h)
	web.Mount(h, providers.Links(h.URL, nil))
	return s, nil
}

func (s *Server) secure(l Listening) error {
	if l.CertFile+l.KeyFile != "" {
		pair, err := tls.LoadX509KeyPair(l.CertFile, l.KeyFile)
		if err != nil {
			return hint.Wrap(fmt.Errorf("read the certificate: %w", err), "give both --tls-cert and --tls-key, as PEM files")
		}
		// The replicas have one certificate, which may be of the company's own.
		if s.peers.RootCAs, err = x509.SystemCertPool(); err != nil {
			s.peers.RootCAs = x509.NewCertPool()
		}
		s.peers.RootCAs.AddCert(pair.Leaf)
		// HTTP/1.1 only, since streams upgrade their connections.
		s.listener = tls.NewListener(s.listener, &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12})
	} else if !s.listener.Addr().(*net.TCPAddr).IP.IsLoopback() && !l.Insecure {
		return hint.Wrap(fmt.Errorf("%s can be reached from other machines, and keys would go there in the clear", l.Address),
			"give --tls-cert and --tls-key; or --insecure, if a proxy before it has TLS")
	}
	return nil
}

func (s *Server) name(l Listening) (err error) {
	own := url.URL{Scheme: map[bool]string{false: "http", true: "https"}[l.CertFile != ""], Host: s.listener.Addr().String()}
	if s.listener.Addr().(*net.TCPAddr).IP.IsUnspecified() {
		own.Host = "127.0.0.1:" + own.Port()
	}
	if s.URL, err = url.Parse(strings.TrimSuffix(cmp.Or(l.URL, own.String()), "/")); err != nil || s.URL.Host == "" || s.URL.Path != "" || s.URL.Scheme != "http" && s.URL.Scheme != "https" {
		return hint.Wrap(fmt.Errorf("--url cannot be %.200q", l.URL), "write it like https://hutch.example.com, with no path")
	}
	host, _, _ := net.SplitHostPort(l.Address)
	s.AnswerTo(host)
	s.AnswerTo(s.URL.Hostname())
	s.PreviewDomain = strings.ToLower(cmp.Or(l.PreviewDomain, "localhost:"+own.Port()))
	return nil
}

func (s *Server) replicate(l Listening) error {
	if l.ReplicaURL == "" && !s.DB.IsPostgres {
		return nil
	}
	own := url.URL{Scheme: map[bool]string{false: "http", true: "https"}[l.CertFile != ""], Host: s.listener.Addr().String()}
	if l.ReplicaURL == "" && s.listener.Addr().(*net.TCPAddr).IP.IsUnspecified() {
		return hint.Wrap(errors.New("other replicas on this database would not know where to reach this one"), "give --replica-url, like http://10.0.0.5:"+own.Port())
	}
	s.peers.ServerName = s.URL.Hostname()
	return s.Replicate(strings.TrimSuffix(cmp.Or(l.ReplicaURL, own.String()), "/"), s.peers)
}

func (s *Server) mountHealth() {
	s.Handle(hub.Route{Pattern: "GET /livez", Authenticate: hub.Anybody, Handler: func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }})
	s.Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), sandboxes{s.Hub})
	for pattern, handler := range map[string]http.HandlerFunc{
		"GET /metrics": promhttp.HandlerFor(s.Registry, promhttp.HandlerOpts{}).ServeHTTP,
		"GET /healthz": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") },
		"GET /readyz": func(w http.ResponseWriter, r *http.Request) {
			_, _, err := s.Host.Auto()
			if err = cmp.Or(s.Closing.Err(), s.DB.Check(), err); err != nil {
				hub.WriteProblem(w, r, http.StatusServiceUnavailable, err)
				return
			}
			fmt.Fprintln(w, "ok")
		},
	} {
		s.Handle(hub.Route{Pattern: pattern, Authenticate: s.ByKeyOrSession, Handler: handler})
	}
}

// sandboxes counts those that this replica keeps, at each scrape.
type sandboxes struct{ front *hub.Hub }

var sandboxCount = prometheus.NewDesc("hutchd_sandboxes", "Sandboxes, by state.", []string{"state"}, nil)

func (sandboxes) Describe(into chan<- *prometheus.Desc) { into <- sandboxCount }

func (s sandboxes) Collect(into chan<- prometheus.Metric) {
	counts := map[string]float64{"running": 0, "asleep": 0, "stopped": 0}
	for _, desk := range s.front.Desks() {
		all, _ := desk.Client.List(context.Background()) // only one of a server can fail
		for _, sandbox := range all {
			counts[sandbox.State]++
		}
	}
	for state, count := range counts {
		into <- prometheus.MustNewConstMetric(sandboxCount, prometheus.GaugeValue, count, state)
	}
}

// Serve returns once ctx has ended, and the requests that had begun. Every sandbox goes on.
func (s *Server) Serve(ctx context.Context) error {
	server := &http.Server{
		Handler: s.Hub, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		DisableGeneralOptionsHandler: true, // it would answer without a credential
		ErrorLog:                     slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	if err := s.Start(); err != nil {
		return err
	}
	defer s.Resign()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(s.listener) }()
	go kubernetes.KeepWarm(ctx, s.Host, s.Rules().Base, s.Log)
	go offboard.Clerk{Hub: s.Hub}.Work()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	s.BeginClosing()
	grace, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		s.Log.Warn("requests were cut off by the shutdown")
	}
	return nil
}
