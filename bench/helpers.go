package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/backend/builtin"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

// helpers are the hidden commands that the benchmarks start.
var helpers = map[string]func(args []string) error{"__client": client, "__streamed": runStreamed, "__adopt": adopt}

// client takes an address, a path, and how many connections make how many requests each. It prints the nanoseconds that they took.
func client(args []string) error {
	address, path := args[0], args[1]
	connections, _ := strconv.Atoi(args[2])
	requests, _ := strconv.Atoi(args[3])
	failures := make([]error, connections)
	var all sync.WaitGroup
	// The roots are loaded, and the gate has made its certificate, before the clock starts.
	if err := get(newClient(address), "/bytes/1"); err != nil {
		return err
	}
	began := time.Now()
	for i := range connections {
		all.Go(func() {
			one := newClient(address)
			for n := 0; n < requests && failures[i] == nil; n++ {
				failures[i] = get(one, path)
			}
		})
	}
	all.Wait()
	fmt.Println(int64(time.Since(began)))
	return errors.Join(failures...)
}

func newClient(address string) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{}, DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}}}
}

func get(c *http.Client, path string) error {
	request, err := http.NewRequest(http.MethodGet, "https://"+serverName+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", os.Getenv(keyVariable))
	reply, err := c.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return errors.New(reply.Status)
	}
	_, err = io.Copy(io.Discard, reply.Body) // a short one is an error
	return err
}

// streamed is the native backend without descriptors, as a container or a VM has it.
type streamed struct{ backend.Backend }

type streamedWall struct{ backend.Wall }

func (s streamed) Start(ctx context.Context, plan backend.Plan) (backend.Wall, error) {
	wall, err := s.Backend.Start(ctx, plan)
	if err != nil {
		return nil, err
	}
	return streamedWall{wall}, nil
}

func (w streamedWall) Transport() link.Transport {
	return link.Transport{Stream: w.Wall.Transport().Stream}
}

// runStreamed is `hutch run` on that backend. It takes the hutch program, a policy file and the command.
func runStreamed(args []string) error {
	state, err := store.Open(os.Getenv("HUTCH_HOME"))
	if err != nil {
		return err
	}
	host := keeper.Host{Store: state, Program: args[0], Local: []string{"native"}, Backends: map[string]backend.Backend{"native": streamed{builtin.Backends()["native"]}}}
	result, err := keeper.Run(context.Background(), host, policy.Policy{File: args[1]}, keeper.Command{Args: args[2:], Stdout: os.Stdout, Stderr: os.Stderr, Notify: func(string) {}})
	if result.Status != 0 {
		err = cmp.Or(err, fmt.Errorf("status %d", result.Status))
	}
	return err
}
