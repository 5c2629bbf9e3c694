package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"
)

// cycleTarget is in multiples of `docker run --rm`, and commandTarget in those of a bare fork and exec.
const cycleTarget, commandTarget = 1.0 / 8, 3.0

// A daemon is a hutchd, with a client that keeps its connections.
type daemon struct {
	url, key string
	client   *http.Client
}

// serve starts a command that ends in hutchd's, in the project.
func (p project) serve(ctx context.Context, l lab, argv ...string) (d daemon, pid int, stop func(), err error) {
	log, err := os.Create(p.output + ".log")
	if err != nil {
		return d, 0, nil, err
	}
	defer log.Close()
	command := exec.Command(argv[0], append(argv[1:], "--listen", "127.0.0.1:0")...)
	command.Dir, command.Env, command.Stderr = p.dir, p.env, log
	stdout, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return d, 0, nil, err
	}
	stop = func() {
		_, _ = p.hutch(context.WithoutCancel(ctx), l, "stop", "--all")
		_ = command.Process.Signal(os.Interrupt)
		_ = command.Wait()
	}
	lines := bufio.NewReader(stdout)
	for _, field := range []*string{&d.url, new(string), &d.key} {
		line, err := lines.ReadString('\n')
		if err != nil {
			stop()
			said, _ := os.ReadFile(log.Name())
			return d, 0, nil, fmt.Errorf("hutchd did not start: %s", said)
		}
		*field = strings.TrimSpace(line[strings.LastIndexByte(line, ' '):])
	}
	d.client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: loadClients}, Timeout: runTimeout}
	return d, command.Process.Pid, stop, nil
}

// call fails unless the request succeeds.
func (d daemon) call(ctx context.Context, method, path, body string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, d.url+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header = http.Header{"X-Api-Key": {d.key}, "Content-Type": {"application/json"}}
	response, err := d.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, reply)
	}
	return string(reply), err
}

// create returns the path of a new sandbox.
func (d daemon) create(ctx context.Context, policy string) (string, error) {
	var made struct{ Name string }
	reply, err := d.call(ctx, "POST", "/v1/sandboxes", `{"policy": `+policy+`}`)
	err = cmp.Or(err, json.Unmarshal([]byte(reply), &made))
	return "/v1/sandboxes/" + made.Name, err
}

var errStatus = errors.New("the status is not 0")

func (d daemon) exec(ctx context.Context, sandbox string, args ...string) (stdout string, err error) {
	var ran struct {
		Status int
		Stdout string
	}
	body, _ := json.Marshal(map[string]any{"args": args})
	reply, err := d.call(ctx, "POST", sandbox+"/exec", string(body))
	if err = cmp.Or(err, json.Unmarshal([]byte(reply), &ran)); err == nil && ran.Status != 0 {
		err = fmt.Errorf("%s: %w: %s", args[0], errStatus, reply)
	}
	return ran.Stdout, err
}

// within makes a sandbox, uses it and deletes it.
func (d daemon) within(ctx context.Context, policy string, use func(sandbox string) error) error {
	sandbox, err := d.create(ctx, policy)
	if err != nil {
		return err
	}
	err = use(sandbox)
	_, left := d.call(ctx, "DELETE", sandbox, "")
	return errors.Join(err, left)
}

// callSeries prepares to time run with `true`.
func callSeries(name string, run func(program string) error) (*series, error) {
	if err := run("false"); !errors.Is(err, errStatus) {
		return nil, errors.Join(fmt.Errorf("%s does not pass on the status of `false`", name), err)
	}
	return &series{name: name, once: func() (time.Duration, error) {
		began := time.Now()
		err := run("true")
		return time.Since(began), err
	}}, nil
}

func benchServer(ctx context.Context, l lab) error {
	const image = "bench.test/small"
	p, remove, err := withImage(ctx, l, image, 0)
	if err != nil {
		return err
	}
	defer remove()
	d, _, stop, err := p.serve(ctx, l, l.program("hutchd"))
	if err != nil {
		return err
	}
	defer stop()
	cycle := func(policy string) func(string) error {
		return func(program string) error {
			return d.within(ctx, policy, func(sandbox string) error {
				_, err := d.exec(ctx, sandbox, program)
				return err
			})
		}
	}
	docker, dockerErr := p.series(ctx, "docker run", []string{"docker", "run", "--rm", "--network=none", image})
	hutch, imageErr := callSeries("create, run, delete", cycle(`{"backend": "native:`+image+`"}`))
	plain, err := callSeries("with the host's tools", cycle(`{}`))
	all := []*series{docker, hutch, plain}
	if err = cmp.Or(dockerErr, imageErr, err); err == nil {
		err = interleave(all, rounds, warmUps, blockRuns/2)
	}
	if err != nil {
		return err
	}
	return report(all, docker, hutch, cycleTarget)
}

func benchCommand(ctx context.Context, l lab) error {
	p, err := l.newProject(ctx)
	if err != nil {
		return err
	}
	d, _, stop, err := p.serve(ctx, l, l.program("hutchd"))
	if err != nil {
		return err
	}
	defer stop()
	return d.within(ctx, `{}`, func(sandbox string) error {
		bare, bareErr := p.series(ctx, "fork and exec", nil)
		hutch, err := callSeries("POST exec", func(program string) error {
			_, err := d.exec(ctx, sandbox, program)
			return err
		})
		all := []*series{bare, hutch}
		if err = cmp.Or(bareErr, err); err == nil {
			err = interleave(all, rounds, warmUps, 10*blockRuns)
		}
		if err != nil {
			return err
		}
		return report(all, bare, hutch, commandTarget)
	})
}
