package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hutch/hutch/internal/trust"
)

const (
	serverName  = "files.test"
	keyVariable = "BENCH_KEY"

	downloadBytes = 1_000_000_000
	downloadRuns  = 5
	// growthTarget bounds how much more memory the keeper takes than for a tenth of the bytes, as a share of the other nine tenths.
	growthTarget = 0.01
	crowd        = 1000
	// rulesTarget allows for noise.
	rulesTarget  = 1.1
	ruleRequests = 2000
)

// site is an HTTPS server on loopback, and a project from which to reach it.
type site struct {
	project
	lab     lab
	address string
	server  *http.Server
}

func (l lab) newSite(ctx context.Context) (s site, err error) {
	if s.project, err = l.newProject(ctx); err != nil {
		return s, err
	}
	authority, err := trust.NewAuthority()
	if err != nil {
		return s, err
	}
	leaf, err := authority.Leaf(serverName)
	if err != nil {
		return s, err
	}
	roots := filepath.Join(s.dir, "..", "roots.pem")
	if err := os.WriteFile(roots, trust.PEM(authority.Certificate()), 0o600); err != nil {
		return s, err
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{*leaf}})
	if err != nil {
		return s, err
	}
	s.lab, s.address, s.env = l, listener.Addr().String(), append(s.env, "SSL_CERT_FILE="+roots, keyVariable+"=sk-ant-api03-"+strings.Repeat(rand.Text(), 4)[:95])
	s.server = &http.Server{Handler: siteHandler(), ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = s.server.Serve(listener) }()
	return s, nil
}

func siteHandler() http.Handler {
	block, mux := make([]byte, 1<<20), http.NewServeMux()
	_, _ = rand.Read(block)
	mux.HandleFunc("/bytes/{count}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", r.PathValue("count"))
		for left, _ := strconv.Atoi(r.PathValue("count")); left > 0; left -= len(block) {
			_, _ = w.Write(block[:min(left, len(block))])
		}
	})
	// No request is answered until all are open.
	var arrived atomic.Int32
	together := make(chan struct{})
	mux.HandleFunc("/together", func(w http.ResponseWriter, _ *http.Request) {
		if arrived.Add(1) == crowd {
			close(together)
		}
		select {
		case <-together:
		case <-time.After(time.Minute):
			w.WriteHeader(http.StatusRequestTimeout)
		}
	})
	return mux
}

// way is how a client reaches a site: directly if it has no policy.
type way struct {
	policy   string
	streamed bool
}

const (
	tunnelled = "\n"
	opened    = "secret = '" + keyVariable + "@" + serverName + "'\n"
)

// visit returns the client's own time, and the most memory that the keeper had.
func (s site) visit(ctx context.Context, w way, path string, connections, requests int) (time.Duration, int64, error) {
	argv := []string{s.lab.program("bench"), "__client", s.address, path, strconv.Itoa(connections), strconv.Itoa(requests)}
	if file := filepath.Join(s.dir, "..", "policy.toml"); w.policy != "" {
		if err := os.WriteFile(file, fmt.Appendf(nil, "route = '%s:443=%s'\n%s", serverName, s.address, w.policy), 0o600); err != nil {
			return 0, 0, err
		}
		run := []string{s.lab.program("hutch"), "run", "--policy", file}
		if w.streamed {
			run = []string{s.lab.program("bench"), "__streamed", s.lab.program("hutch"), file}
		}
		argv[2] = serverName + ":443"
		argv = slices.Concat(run, argv)
	}
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.Dir, command.Env = s.dir, s.env
	out, err := command.CombinedOutput()
	if err != nil {
		return 0, 0, fmt.Errorf("%w: %.1000s", err, out)
	}
	took, err := strconv.ParseInt(strings.TrimSpace(string(out)), 10, 64)
	return time.Duration(took), peakMemory(command.ProcessState), err
}

func benchDownload(ctx context.Context, l lab) (failures error) {
	s, err := l.newSite(ctx)
	if err != nil {
		return err
	}
	defer s.server.Close()
	ways := []struct {
		name string
		way
		target float64
		memory int64
	}{
		{name: "direct"}, {name: "tunnelled", way: way{tunnelled, false}, target: 0.75}, {name: "opened", way: way{opened, false}, target: 0.5},
		{name: "tunnelled, streamed link", way: way{tunnelled, true}, target: 0.45}, {name: "opened, streamed link", way: way{opened, true}, target: 0.3},
	}
	// A project's first run asks the package managers, whose memory would count.
	if _, _, err := s.visit(ctx, way{policy: tunnelled}, "/bytes/1", 1, 1); err != nil {
		return err
	}
	var all []*series
	for i, w := range ways {
		all = append(all, &series{name: w.name, once: func() (time.Duration, error) {
			took, memory, err := s.visit(ctx, w.way, fmt.Sprint("/bytes/", downloadBytes), 1, 1)
			ways[i].memory = max(ways[i].memory, memory)
			return took, err
		}})
	}
	if err := interleave(all, downloadRuns, 0, 1); err != nil {
		return err
	}
	fmt.Printf("%-26s %6.0f MB/s\n", "direct", downloadBytes/1e6/all[0].median().Seconds())
	for i, w := range ways[1:] {
		_, tenth, err := s.visit(ctx, w.way, fmt.Sprint("/bytes/", downloadBytes/10), 1, 1)
		if err != nil {
			return err
		}
		speed := float64(all[0].median()) / float64(all[i+1].median())
		fmt.Printf("%-26s %6.0f MB/s  %.2fx (target %gx)  keeper %.1f MB, and %.1f MB for a tenth\n",
			w.name, downloadBytes/1e6/all[i+1].median().Seconds(), speed, w.target, float64(w.memory)/1e6, float64(tenth)/1e6)
		if speed < w.target || float64(w.memory-tenth) > growthTarget*0.9*downloadBytes {
			failures = errors.Join(failures, fmt.Errorf("%s misses its target for speed, or grows in memory", w.name))
		}
	}
	fmt.Println()
	return failures
}

func benchCrowd(ctx context.Context, l lab) error {
	for _, name := range []string{"tunnelled", "opened", "tunnelled, streamed link", "opened, streamed link"} {
		s, err := l.newSite(ctx)
		if err != nil {
			return err
		}
		w := way{map[bool]string{false: tunnelled, true: opened}[strings.HasPrefix(name, "opened")], strings.Contains(name, "streamed")}
		took, memory, err := s.visit(ctx, w, "/together", crowd, 1)
		if s.server.Close(); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		fmt.Printf("%-26s all %d were open at once and succeeded, in %.1f s and %.0f MB\n", name, crowd, took.Seconds(), float64(memory)/1e6)
	}
	fmt.Println()
	return nil
}

func benchRules(ctx context.Context, l lab) error {
	s, err := l.newSite(ctx)
	if err != nil {
		return err
	}
	defer s.server.Close()
	var all []*series
	for _, count := range []int{10, 10_000} {
		// Half are other hosts, and half other paths of the same. The one that fits comes last.
		var rules strings.Builder
		for i := range count - 1 {
			fmt.Fprintf(&rules, []string{"'*.host%d.test',\n", "'GET " + serverName + "/bytes/other%d/**',\n"}[i%2], i)
		}
		w := way{policy: fmt.Sprintf("allow = [%s'GET %s/bytes/*']\n", &rules, serverName)}
		all = append(all, &series{name: fmt.Sprint(count, " rules"), once: func() (time.Duration, error) {
			took, _, err := s.visit(ctx, w, "/bytes/1", 1, ruleRequests)
			return took, err
		}})
	}
	if err := interleave(all, 15, 0, 1); err != nil {
		return err
	}
	fmt.Printf("each run is %d requests\n", ruleRequests)
	return report(all, all[0], all[1], rulesTarget)
}
